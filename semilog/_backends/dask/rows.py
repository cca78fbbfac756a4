"""A problem whose X is a Dask array, taken as blocks of whole rows."""

from typing import Any

import dask.array as da
import numpy as np
from dask import delayed
from numpy.typing import ArrayLike

from semilog._backends.dask.block import Block, State, make_block
from semilog._backends.dask.graphs import (
    Resident,
    Scheduler,
    as_array,
    cut,
    cut_each,
    row_fields,
    spans,
    with_known_chunks,
)
from semilog._backends.dask.session import RemoteRows, held_columns
from semilog._backends.derivatives import Points
from semilog._core import evaluation
from semilog._core.model import Model, RowLoss
from semilog._core.objective import Objective
from semilog._problem import Problem, _shape_error
from semilog._validation.arrays import Floats
from semilog._validation.diagnosis import Sample, conflict_error, invalid_rows_error
from semilog._validation.matrices import _check_shape
from semilog._validation.options import Shape, column_options

_SAMPLE = 100_000  # faulty rows that the driver looks at to word an error


class RowBlockProblem(Problem):
    """The solver runs on the driver, and the data term on the blocks."""

    def _take(
        self, X: Any, y: Any, given: dict[str, Any], row_loss: RowLoss, threads: int, invalid: str
    ) -> None:
        n_threads = self._arguments[4]
        X, y = with_known_chunks(X), as_array("y", y)
        _check_shape("X", X.shape)
        n_rows, n_cols = X.shape
        if not 0 < y.ndim < 3 or len(y) != n_rows:
            raise _shape_error(n_rows, y.shape)
        self._y, self._batched = y, y.ndim == 2
        shape = Shape(n_rows, n_cols, y.shape[1] if self._batched else None)
        fields = row_fields(given, shape)
        self._options = column_options(given, shape, threads)

        grid = X.to_delayed(optimize_graph=False)[np.ix_(*map(np.flatnonzero, X.chunks))]
        self._sizes = sizes = tuple(filter(None, X.chunks[0]))
        tasks = [
            delayed(make_block)(
                list(chunks), part, options, self._loss, invalid == "omit",
                Shape(stop - start, n_cols, shape.n_problems, (start, 0)),
            )
            for chunks, part, options, (start, stop) in zip(
                grid, cut(y, 0, sizes), cut_each(fields, 0, sizes), spans(sizes), strict=True
            )
        ]  # fmt: skip
        blocks = Resident(tasks, Scheduler(n_threads))
        self._rows = RemoteRows(blocks, shape, self._loss, "upper" in given or "prior" in given)
        n_problems = y.shape[1] if self._batched else 1
        # Of the row options, the solver needs to know only whether there is a box.
        box = {"low": np.zeros(())} if "prediction_bounds" in fields else {}
        self._model = Model(self._rows, None, row_loss, n_problems, threads, self._options | box)
        self._workspaces = []
        if not self._batched or (invalid == "raise" and n_problems):
            self._screen(invalid == "raise")

    def predict(self, theta: ArrayLike) -> Any:
        return self._by_row("predict", theta)

    def row_losses(self, theta: ArrayLike) -> Any:
        return self._by_row("row_losses", theta)

    def _by_row(self, name: str, theta: ArrayLike) -> da.Array:
        def column(points: Points, k: int) -> da.Array:
            evaluation.load(points.objective, k)
            state, theta = _state(points.objective, k), points.theta[k]
            return da.concatenate([
                da.from_delayed(delayed(_rows_of)(block, state, name, theta), (size,), float)
                for block, size in zip(self._rows.blocks.items, self._sizes, strict=True)
            ])  # fmt: skip

        def columns(points: Points) -> da.Array:
            return da.stack([column(points, k) for k in range(len(points.theta))])

        return self._join(self._at(theta, "theta", columns))

    def _faulty_rows(self, state: State, theta: Floats | None) -> dict[str, Any]:
        most = max(_SAMPLE // len(self._sizes), 6)
        sample = self._rows.ask(state, faulty_rows=(theta, most))
        return {name: np.concatenate(parts) for name, parts in sample.items()}

    def _invalid(self, objective: Objective, problem: int) -> ValueError:
        count, _ = evaluation.load(objective, problem)
        sample = self._faulty_rows(_state(objective, problem), None)
        return invalid_rows_error(
            sample["y"][:, None] if self._batched else sample["y"], 0, sample["kept"], self._loss,
            sample, self._labels, self._targets, first_problem=problem,
            sample=Sample(sample["row"], count, len(self._y)),
        )  # fmt: skip

    def _conflict(self, theta: Floats) -> ValueError:
        objective = self._workspace()
        evaluation.load(objective, 0)
        sample = self._faulty_rows(_state(objective, 0), theta)
        return conflict_error(
            sample["prediction"], sample["y"], sample["kept"], sample, self._labels, sample["row"]
        )


def _state(objective: Objective, problem: int) -> State:
    return State(problem, held_columns(evaluation.bounds(objective)[1]))


def _rows_of(block: Block, state: State, name: str, theta: Floats) -> Floats:
    return block.answer(state, {name: (theta,)})["rows"]
