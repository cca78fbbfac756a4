"""A batch whose X is in memory and whose y is a Dask array, taken as blocks of whole columns."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from semilog._arguments import Arguments
from semilog._backends.base import Backend
from semilog._backends.dask.graphs import (
    Scheduler,
    cut,
    cut_each,
    row_fields,
    spans,
    with_known_chunks,
)
from semilog._backends.memory import InMemory
from semilog._controls import Controls
from semilog._core.bindings import driver
from semilog._core.objective.model import Model
from semilog._result import Result, batch_result
from semilog._validation.arrays import Floats
from semilog._validation.diagnosis import shape_error
from semilog._validation.matrices import as_matrix
from semilog._validation.options import Shape, column_options

#: Between updates of a progress bar. With four for each core, few cores idle at the end.
_WATCHED_TASKS = 4 * CPU_COUNT


class ColumnBlocks(Backend):
    """Each block is an ordinary batch, read afresh for each call: y need not fit in memory."""

    def __init__(self, arguments: Arguments) -> None:
        X, given, loss, threads = arguments.X, arguments.given, arguments.loss, arguments.threads
        matrix, y = as_matrix("X", X, threads, loss.signed_matrix), with_known_chunks(arguments.y)
        if len(y) != matrix.n_rows:
            raise shape_error(matrix.n_rows, y.shape)
        self.arguments, self.y, self.batched = arguments, y, True
        shape = Shape(matrix.n_rows, matrix.n_cols, y.shape[1])
        fields = row_fields(given, shape)
        self.options = column_options(given, shape, threads)
        sized = SimpleNamespace(n_cols=shape.n_cols)  # the blocks have their own models
        self.model = Model(sized, None, arguments.row_loss, y.shape[1], 1, {})
        # An operator's Python code is only ever called from one thread.
        self._scheduler = Scheduler(1 if hasattr(X, "matvec") else arguments.n_threads)

        if y.numblocks[0] > 1 and y.size:  # whole columns would make its chunks that much larger
            y = y.rechunk((-1, max(1, max(y.chunks[1]) // y.numblocks[0])))
        self._sizes = sizes = tuple(filter(None, y.chunks[1])) or (0,)
        fields |= {name: self.options[name] for name in self.options.keys() & given.keys()}
        shared = delayed((X, given.get("l2_operator")), traverse=False)
        self._blocks = [
            delayed(_Recipe)(shared, part, loss, arguments.invalid, options, start)
            for part, options, (start, _) in zip(
                cut(y, 1, sizes), cut_each(fields, 1, sizes), spans(sizes), strict=True
            )
        ]

    def check(self) -> None:
        """Read every block, and raise the first error."""
        _raise_first(self._scheduler.compute(self._tasks(partial(_or_error, _Recipe.check))))

    def _tasks(self, function: Callable[..., Any], *arrays: Any) -> list[Delayed]:
        """Call `function` on each block, and on its columns of each of the arrays."""
        pieces = (cut(array, 1, self._sizes) for array in arrays)
        return [delayed(function)(*each) for each in zip(self._blocks, *pieces, strict=True)]

    def solve(self, controls: Controls, start: NDArray[Any] | None, bar: Any) -> Result:
        max_time, observer = controls.max_time, controls.observer
        deadline = None if max_time is None else time.time() + max_time
        solve = partial(_Recipe.solve, controls=controls, deadline=deadline)
        finished: Iterator[tuple[int, Any]]
        if observer is not None:  # a callback runs in the caller's thread, so the solver must too
            finished = (
                (k, solve(self._scheduler.compute([self._blocks[k]])[0], piece))
                for k, piece in enumerate(cut(start, 1, self._sizes))
            )
        else:
            finished = self._as_finished(
                self._tasks(partial(_or_error, solve), start), bar is not None
            )
        parts: list[Any] = [None] * len(self._sizes)
        for k, parts[k] in finished:
            if bar is not None:
                bar.update(self._sizes[k])
        _raise_first(parts)
        thetas, outcomes = zip(*parts, strict=True)
        return batch_result(np.hstack(thetas), np.concatenate(outcomes), self.arguments.names, None)

    def _as_finished(self, tasks: list[Delayed], watched: bool) -> Iterator[tuple[int, Any]]:
        client = self._scheduler.client
        if watched and client is not None:
            from distributed import as_completed

            places = {future: k for k, future in enumerate(client.compute(tasks))}
            yield from ((places[future], future.result()) for future in as_completed(places))
            return
        step = _WATCHED_TASKS if watched else len(tasks)
        for first in range(0, len(tasks), step):
            yield from enumerate(self._scheduler.compute(tasks[first : first + step]), first)

    def _gather(self, name: str, log: bool, *arrays: Floats) -> tuple[Any, ...]:
        call = partial(_Recipe.call, name=name, log=log)
        return self._scheduler.compute(self._tasks(call, *arrays))

    def loss(self, theta: Floats, log: bool) -> Floats:
        return np.concatenate(self._gather("loss", log, theta))

    def loss_and_gradient(self, theta: Floats, log: bool) -> tuple[Floats, Floats]:
        values, gradients = zip(*self._gather("loss_and_gradient", log, theta), strict=True)
        return np.concatenate(values), np.hstack(gradients)

    def hessian(self, theta: Floats, log: bool) -> Floats:
        return np.concatenate(self._gather("hessian", log, theta), axis=-1)

    def hessp(self, theta: Floats, v: Floats, log: bool) -> Floats:
        return np.hstack(self._gather("hessp", log, theta, v))

    def predict(self, theta: Floats) -> da.Array:
        return self._by_row("predict", theta)

    def row_losses(self, theta: Floats) -> da.Array:
        return self._by_row("row_losses", theta)

    def _by_row(self, name: str, theta: Floats) -> da.Array:
        tasks = self._tasks(partial(_Recipe.call, name=name), theta.copy())
        return da.hstack([
            da.from_delayed(task, (len(self.y), size), float)
            for task, size in zip(tasks, self._sizes, strict=True)
        ])  # fmt: skip


def _or_error(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return bad input's error, so that the first block's is raised whichever ends first."""
    try:
        return function(*arguments)
    except (TypeError, ValueError) as error:
        return error.with_traceback(None)  # which would keep the block alive


def _raise_first(outcomes: Iterable[Any]) -> None:
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


class _Recipe:
    """The arguments of one block's batch, on a worker."""

    def __init__(
        self, shared: Any, y: Any, loss: Any, invalid: Any, options: dict[str, Any], first: int
    ) -> None:
        X, l2_operator = shared
        options = {
            name: value[0] if name in ("total", "l2") and value.ndim else value
            for name, value in options.items()
        }
        self.first = first
        self._arguments = partial(
            Arguments, X, y, loss, invalid, n_threads=1, l2_operator=l2_operator, **options
        )

    def make(self) -> InMemory:
        return InMemory(self._arguments(), exposed=True, first_problem=self.first)

    def check(self) -> None:
        self.make()

    def call(self, *arrays: Any, name: str, **keywords: Any) -> Any:
        return getattr(self.make(), name)(*arrays, **keywords)

    def solve(self, start: Any, controls: Controls, deadline: float | None) -> tuple[Any, Any]:
        observer = controls.observer

        def observe(*progress: Any) -> bool:
            assert observer is not None
            return observer(*progress[:-1], self.first + progress[-1])

        model = self.make().model
        left = None if deadline is None else max(0.0, deadline - time.time())
        own = controls._replace(max_time=left, observer=observer and observe)
        return driver.solve_batch(model, own, start, None)
