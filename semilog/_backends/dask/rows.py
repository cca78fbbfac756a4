"""A problem whose X is a Dask array, taken as blocks of whole rows."""

import dask.array as da
import numpy as np
from dask import delayed

from semilog._arguments import Arguments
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
from semilog._backends.local import Local
from semilog._core.bindings import evaluation
from semilog._core.objective.model import Model
from semilog._core.objective.objective import Objective
from semilog._validation.arrays import SHOWN, Floats
from semilog._validation.diagnosis import Rows, shape_error
from semilog._validation.matrices import check_shape
from semilog._validation.options import Shape, column_options

_SAMPLE = 100_000  # faulty rows that the driver looks at to word an error


class RowBlocks(Local):
    """The solver runs on the driver, and the data term on the blocks."""

    def __init__(self, arguments: Arguments) -> None:
        given, loss, threads = arguments.given, arguments.loss, arguments.threads
        X, y = with_known_chunks(arguments.X), as_array("y", arguments.y)
        check_shape("X", X.shape)
        n_rows, n_cols = X.shape
        if not 0 < y.ndim < 3 or len(y) != n_rows:
            raise shape_error(n_rows, y.shape)
        self.arguments, self.y, self.batched = arguments, y, y.ndim == 2
        shape = Shape(n_rows, n_cols, y.shape[1] if self.batched else None)
        fields = row_fields(given, shape)
        self.options = column_options(given, shape, threads)

        grid = X.to_delayed(optimize_graph=False)[np.ix_(*map(np.flatnonzero, X.chunks))]
        self._sizes = sizes = tuple(filter(None, X.chunks[0]))
        tasks = [
            delayed(make_block)(
                list(chunks), part, options, loss, arguments.invalid == "omit",
                shape._replace(n_rows=stop - start), start,
            )
            for chunks, part, options, (start, stop) in zip(
                grid, cut(y, 0, sizes), cut_each(fields, 0, sizes), spans(sizes), strict=True
            )
        ]  # fmt: skip
        blocks = Resident(tasks, Scheduler(arguments.n_threads))
        self.rows = RemoteRows(blocks, shape, loss, "upper" in given or "prior" in given)
        n_problems = y.shape[1] if self.batched else 1
        # Of the row options, the solver needs to know only whether there is a box.
        box = {"low": np.zeros(())} if "prediction_bounds" in fields else {}
        self.model = Model(
            self.rows, None, arguments.row_loss, n_problems, threads, self.options | box
        )
        self._screen()

    def predict(self, theta: Floats) -> da.Array:
        return self._by_row("predict", theta)

    def row_losses(self, theta: Floats) -> da.Array:
        return self._by_row("row_losses", theta)

    def _by_row(self, name: str, theta: Floats) -> da.Array:
        def column(points: Points, k: int) -> da.Array:
            evaluation.load(points.objective, k)
            state, theta = _state(points.objective, k), points.theta[k]
            return da.concatenate([
                da.from_delayed(delayed(_rows_of)(block, state, name, theta), (size,), float)
                for block, size in zip(self.rows.blocks.items, self._sizes, strict=True)
            ])  # fmt: skip

        def columns(points: Points) -> da.Array:
            return da.stack([column(points, k) for k in range(len(points.theta))])

        return self._answer(theta, False, columns)

    def _suspect_rows(self, objective: Objective, problem: int, theta: Floats | None) -> Rows:
        most = max(_SAMPLE // len(self._sizes), SHOWN + 1)
        sample = self.rows.ask(_state(objective, problem), faulty_rows=(theta, most))
        return {name: np.concatenate(parts) for name, parts in sample.items()}


def _state(objective: Objective, problem: int) -> State:
    return State(problem, held_columns(evaluation.bounds(objective)[1]))


def _rows_of(block: Block, state: State, name: str, theta: Floats) -> Floats:
    return block.answer(state, {name: (theta,)})["rows"]
