"""One block of rows, on the worker that holds it."""

from collections.abc import Sequence
from threading import Lock
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse as sp

from semilog._backends.dask.graphs import Answer, pool
from semilog._core.bindings import evaluation
from semilog._core.bindings.block import BlockTerm
from semilog._core.bindings.sharing import protect
from semilog._core.matrix.base import Matrix
from semilog._core.matrix.csr import CsrMatrix
from semilog._core.matrix.dense import DenseMatrix
from semilog._core.objective.model import Model, RowLoss
from semilog._validation.arrays import Floats, real_array, unwrapped
from semilog._validation.diagnosis import dropped, rows_of
from semilog._validation.matrices import (
    LARGEST,
    Unusable,
    as_matrix,
    check_entries,
    find_unusable,
    to_scipy,
    wild_rows,
)
from semilog._validation.options import Shape, row_options
from semilog._validation.screening import ignored_rows, screen_rows
from semilog.losses import SmoothLoss

#: In place of theta: the quadratic model about a perfect fit.
LINEARISED = b""
_WORK_BYTES = 24  # for each row: two predictions and a curvature


class State(NamedTuple):
    """All that an answer depends on besides the block. Vectors are bytes, which compare simply."""

    problem: int = 0
    held: bytes = b""  # the columns whose upper bound is 0
    stage: int = 0  # of relaxation
    accepted: bytes | None = None  # the theta from which changes are measured
    latest: bytes | None = None  # the theta of the second derivatives


class Refusal(NamedTuple):
    """What stands in for a block that holds bad input, so that the driver can report the first."""

    fault: Exception | Unusable

    def answer(self, *_: Any) -> Answer:
        return {"refusals": [self]}


def first_error(refusals: list[Refusal]) -> Exception:
    """As in memory, options come before the entries of X, which are counted over all blocks."""
    entries = []
    for (fault,) in refusals:
        if isinstance(fault, Exception):
            return fault
        entries.append(fault)
    return entries[0]._replace(n_entries=sum(each.n_entries for each in entries)).error("X")


def make_block(
    chunks: Sequence[Any],
    y: Any,
    given: dict[str, Any],
    loss: SmoothLoss,
    omit: bool,
    shape: Shape,
    first_row: int,
) -> "Block | Refusal":
    """Check a block as a problem in memory is checked. `chunks` lie side by side in X."""
    signed = loss.signed_matrix
    try:
        matrix, y = _side_by_side(chunks), real_array("y", y, keep_float32=True)
        declared = (shape.n_rows,) if shape.n_problems is None else (shape.n_rows, shape.n_problems)
        found = (matrix.n_rows, matrix.n_cols), y.shape
        if found != ((shape.n_rows, shape.n_cols), declared):
            raise ValueError(
                f"The chunks of X and y that begin in row {first_row} have shapes {found}, which "
                "is not what the arrays declare. Call compute_chunk_sizes() on them."
            )
        options = row_options(given, shape)
        y = screen_rows(matrix, y, options, loss, omit, (first_row, 0))
    except (TypeError, ValueError) as error:
        return Refusal(error.with_traceback(None))  # which would keep the chunks alive
    wild = None
    # Entries that are all tiny are no fault in one block; the driver judges X as a whole.
    if not matrix.finite or matrix.largest > LARGEST or (matrix.has_negatives and not signed):
        wild, ignored = wild_rows(matrix, signed), ignored_rows(y, options, loss)
        if unusable := find_unusable(matrix, signed, ignored)[2]:
            return Refusal(unusable._replace(row=first_row + unusable.row))
        matrix = check_entries("X", matrix, 1, signed=signed, ignored=ignored)
    return Block(matrix, y, options, loss, first_row, wild)


def _side_by_side(chunks: Sequence[Any]) -> Matrix:
    if len(chunks) == 1:
        return as_matrix("X", chunks[0], 1)
    if any(map(sp.issparse, chunks)):
        parts = [sp.csr_array(unwrapped("X", chunk)) for chunk in chunks]
        return as_matrix("X", sp.hstack(parts, "csr"), 1)
    return as_matrix("X", np.hstack([real_array("X", chunk) for chunk in chunks]), 1)


def _restore(X: Any, y: Any, options: dict[str, Any], *others: Any) -> "Block":
    # Arrays that have been through a socket or a file need not be aligned.
    aligned = {name: np.require(values, requirements="A") for name, values in options.items()}
    return Block(as_matrix("X", X, 1), np.require(y, requirements="A"), aligned, *others)


class Block:
    """Its answers depend only on the question and the `State` that comes with it.

    It remembers which points its buffers hold, and works out again whatever they lack. So a block
    that was rebuilt after its worker died, or was spilled to disk, answers with the same bits.
    Each task uses one thread, since Dask runs one task on each core.
    """

    def __init__(
        self, matrix: Matrix, y: Any, options: dict[str, Any], loss: SmoothLoss, first_row: int,
        wild_rows: Any,
    ) -> None:  # fmt: skip
        self.matrix = cast(CsrMatrix | DenseMatrix, matrix)  # a block is never an operator
        self.y, self.options = y, options
        self.loss, self.first_row, self.wild_rows = loss, first_row, wild_rows
        n_problems = y.shape[1] if y.ndim == 2 else 1
        model = Model(matrix, y, RowLoss(loss), n_problems, 1, options)
        self.pins = protect(model)  # under a local scheduler, a chunk can be the caller's own array
        self.term = BlockTerm(model)
        self.lock = Lock()
        self.loaded: tuple[int, bytes] | None = None
        self.accepted: bytes | None = None
        self.latest: bytes | None = None
        self.curved: tuple[bytes, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        X = to_scipy(self.matrix) if isinstance(self.matrix, CsrMatrix) else self.matrix.array
        return _restore, (X, self.y, self.options, self.loss, self.first_row, self.wild_rows)

    def __sizeof__(self) -> int:
        """Dask reads this to keep tasks with their blocks."""
        X = self.matrix
        parts = [X.data, X.indices, X.indptr] if isinstance(X, CsrMatrix) else [X.array]
        return (
            sum(a.nbytes for a in (*parts, self.y, *self.options.values())) + _WORK_BYTES * X.n_rows
        )

    def answer(self, state: State, questions: dict[str, tuple[Any, ...]]) -> Answer:
        """Call some of the methods below, each with its arguments, and join what they return."""
        with self.lock:
            return pool([getattr(self, name)(state, *given) for name, given in questions.items()])

    def describe(self, state: State) -> Answer:
        return self.term.describe()

    def load(self, state: State) -> Answer:
        if self.loaded != (state.problem, state.held):
            self.loaded = self.accepted = self.latest = self.curved = None
            upper = np.ones(self.matrix.n_cols)
            upper[np.frombuffer(state.held, np.int64)] = 0
            self.findings = self.term.load(state.problem, upper)
            self.loaded = state.problem, state.held
            self.stage = 0
        if self.stage != state.stage:
            self.term.relax(state.stage)
            self.stage = state.stage
        return self.findings

    def measure(self, state: State) -> Answer:
        self.load(state)
        return self.term.measure()

    def survey(self, state: State, size: float) -> Answer:
        self.load(state)
        self.accepted = None
        return self.term.survey(size)

    def evaluate(self, state: State, with_gradient: bool) -> Answer:
        self._accept(state)
        sums = self._visit(state.latest, state.stage, with_gradient)
        return sums | {"rise": 0.0, "fall": 0.0} if state.accepted is None else sums

    def falls(self, state: State) -> Answer:
        self._accept(state)
        if self.latest != state.latest:
            self._visit(state.latest, state.stage)
        return self.term.falls()

    def diagonal(self, state: State) -> Answer:
        self._curve(state)
        return self.term.diagonal()

    def product(self, state: State, v: Floats) -> Answer:
        self._curve(state)
        return {"product": evaluation.product(self.term.objective, v)}

    def hessian(self, state: State, bandwidth: int) -> Answer:
        self._curve(state)
        return self.term.hessian(bandwidth)

    def separable(self, state: State) -> Answer:
        self._accept(state)
        self._curve(state)
        return self.term.separable()

    def root(self, state: State) -> Answer:
        self._accept(state)
        self._curve(state)
        return self.term.root()

    def rounding(self, state: State) -> Answer:
        self._accept(state)
        self._curve(state)
        return self.term.rounding(np.frombuffer(cast(bytes, state.accepted)).copy())

    def flatness(self, state: State, direction: Floats, sizes: Floats) -> Answer:
        self._accept(state)
        self._curve(state)
        return self.term.flatness(direction, sizes)

    def predict(self, state: State, theta: Floats) -> Answer:
        answer = self._by_row(state, theta, "prediction")
        if self.wild_rows is not None:
            answer["rows"][self.wild_rows] = np.nan
        return answer

    def row_losses(self, state: State, theta: Floats) -> Answer:
        return self._by_row(state, theta, "losses")

    def _by_row(self, state: State, theta: Floats, name: str) -> Answer:
        self.load(state)
        self.latest = None
        out: dict[str, Any] = {name: np.empty((1, len(self.y)))}
        evaluation.by_row(self.term.objective, theta[None], loaded=True, **out)
        return {"rows": out[name][0]}

    def faulty_rows(self, state: State, theta: Floats | None, most: int) -> Answer:
        """The first rows that are invalid or, given theta, are outside their prediction bounds."""
        self.load(state)
        kept = evaluation.row_weights(self.term.objective)
        rows = rows_of(self.y, self.options, state.problem, kept, self.first_row)
        if theta is None:
            faulty = dropped(rows)
        else:
            mu = rows["prediction"] = self.predict(state, theta)["rows"]
            faulty = (kept > 0) & ~((rows["low"] < mu) & (mu < rows["high"]))
        return {name: [values[faulty][:most]] for name, values in rows.items()}

    def _visit(self, point: Any, stage: int, with_gradient: bool = False) -> Answer:
        theta = None if point == LINEARISED else np.frombuffer(point).copy()
        self.latest, self.curved = point, (point, stage)
        return self.term.evaluate(theta, with_gradient)

    def _accept(self, state: State) -> None:
        """Have the predictions at the accepted point in their buffer."""
        self.load(state)
        if state.accepted is not None and self.accepted != state.accepted:
            if self.latest != state.accepted:
                self._visit(state.accepted, state.stage)
            self.term.accept()
            self.accepted, self.latest = state.accepted, None

    def _curve(self, state: State) -> None:
        """Have the curvatures at the latest point in theirs."""
        self.load(state)
        if self.curved != (state.latest, state.stage):
            self._visit(state.latest, state.stage)
