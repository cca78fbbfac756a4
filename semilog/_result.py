"""What a solve returns."""

import warnings
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from semilog._core.methods.method import Algorithm
from semilog._core.solver import outcome
from semilog._core.solver.outcome import OUTCOME, RECORD, Phase, Remark, Uniqueness
from semilog._result_version1 import migrate
from semilog._saved import State, public, stamped, unstamped
from semilog._validation.arrays import Floats, first_few


@public("semilog")
class Status(IntEnum):
    """Why a solve ended."""

    CONVERGED = outcome.Status["CONVERGED"].value
    MAX_ITER = outcome.Status["MAX_ITER"].value
    MAX_TIME = outcome.Status["MAX_TIME"].value
    STOPPED = outcome.Status["STOPPED"].value
    STALLED = outcome.Status["STALLED"].value
    NO_DATA = outcome.Status["NO_DATA"].value

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return getattr, (Status, self.name)


@public("semilog")
class ConvergenceWarning(UserWarning):
    """A solve ended before it converged, and the user had not stopped it."""


REMARKS: dict[int, str] = {
    Remark[
        "NO_START"
    ]: "No theta with a finite loss was found, though one may exist. Pass it as theta0.",
    Remark["NO_ROWS"]: "No usable row is left: every row is invalid or has weight 0.",
    Remark[
        "INFEASIBLE"
    ]: "No theta was found that keeps every prediction inside prediction_bounds.",
    Remark["OUT_OF_RANGE"]: "y has values whose size is outside 1e-140 to 1e140. Change the units.",
    Remark[
        "ROWS_FITTED"
    ]: "Converged: every row is fitted to within tol of its size, so theta solves a "
    "problem that near to this one.",
    Remark[
        "IMPRECISE_OPERATOR"
    ]: "Converged as far as the operator allows: its products are less precise than "
    "float64, and hide more of the loss than tol.",
}
_MESSAGES = {
    Status.CONVERGED: "Converged: the loss is within tol of its minimum.",
    Status.MAX_ITER: "Reached max_iter before converging. Raise it, or go on from "
    "theta0=result.theta.",
    Status.MAX_TIME: "Reached max_time before converging. Raise it, or go on from "
    "theta0=result.theta.",
    Status.STOPPED: "Stopped by the callback.",
    Status.STALLED: "Stalled: no step lowers the loss, yet it could not be shown to be within tol "
    "of its minimum. See gap for how close it is; a prior or an l2 penalty may help.",
}
_NOT_UNIQUE = (
    "The data do not pin theta down: others fit equally well. A prior would choose among them."
)
_UNIQUENESS = {
    Uniqueness[name].value: unique
    for name, unique in {"NOT_UNIQUE": False, "UNIQUE": True, "UNKNOWN": None}.items()
}
_STATUSES = tuple(Status)
_fields_of = itemgetter(*OUTCOME.names or ())

# The core's codes may change, so files hold these words. Other fields are stored as they are.
# A field that an older file lacks loads as None, and a column of the history as "" or NaN. So a
# new coded field needs only a line here, in which some code has the word None (or "").
_WORDS: dict[str, dict[int, Any]] = {
    "status": {status.value: status.name for status in Status},
    "unique": _UNIQUENESS,
    "remark": {remark.value: remark.name.lower() if remark else None for remark in Remark},
}
_HISTORY_WORDS: dict[str, tuple[str, ...]] = {
    "phase": tuple(phase.name.removesuffix("_PHASE").lower() for phase in Phase),
    "method": tuple(algorithm.name.lower() if algorithm else "" for algorithm in Algorithm),
}


@public("semilog")
class Result:
    """The outcome of :func:`semilog.solve`.

    For y of shape (N, k), `theta` has shape (p, k) and each scalar below is an array of shape (k,).

    Attributes
    ----------
    theta : ndarray
        The best feasible point found. A coefficient held by a bound equals it exactly. It is NaN
        if the status is ``NO_DATA``.
    loss : float
        The whole objective at `theta`, priors and penalties included.
    optimality : float
        The largest component of the projected gradient, in units that do not depend on those of
        X or y.
    gap : float
        A proved upper bound on `loss` minus its minimum; ``inf`` where none can be proved.
    n_iter : int
        Iterations taken.
    n_passes : int
        Passes over X: each loss with its gradient, Hessian, or product with the Hessian is one.
    n_factorisations : int
        Cholesky and QR factors computed afresh, not counting their updates.
    n_omitted : int
        Rows dropped under ``invalid="omit"``.
    names : list or None
        The column names of X, if it had any.
    targets : list or None
        The column names of y, if it had any.
    """

    __slots__ = (
        "_records",
        "_remark",
        "_status",
        "_unique",
        "gap",
        "loss",
        "n_factorisations",
        "n_iter",
        "n_omitted",
        "n_passes",
        "names",
        "optimality",
        "targets",
        "theta",
    )  # fmt: skip

    theta: Floats
    loss: Any
    optimality: Any
    gap: Any
    n_iter: Any
    n_passes: Any
    n_factorisations: Any
    n_omitted: Any

    def __init__(self, fields: Sequence[Any], names: list[Any] | None = None) -> None:
        (
            self.theta, self.loss, self.optimality, self.gap, self.n_iter, self.n_passes,
            self.n_factorisations, self.n_omitted, self._status, self._unique, self._remark,
            self._records,
        ) = fields  # fmt: skip
        self.names = names
        self.targets: list[Any] | None = None

    @property
    def status(self) -> Any:
        """A :class:`Status`; for a batch, an integer array of their values."""
        return self._status if self._records is None else _STATUSES[self._status]

    @property
    def converged(self) -> Any:
        """Whether the loss is within `tol` of its minimum."""
        return self._status == Status.CONVERGED.value

    @property
    def unique(self) -> Any:
        """Whether the data pin theta down; None where finding out would be costly.

        It is False only if another feasible theta has the same loss.
        """
        if self._records is None:
            return _translate(self._unique, _UNIQUENESS, object)
        return _UNIQUENESS[self._unique]

    @property
    def message(self) -> Any:
        """The status in words, with what to do next."""
        if self._records is not None:
            return _message(self._status, self._remark, self._unique)
        codes = np.stack([self._status, self._remark, self._unique], axis=1)
        kinds, which = np.unique(codes, axis=0, return_inverse=True)
        return np.array([_message(*kind) for kind in kinds.tolist()], object)[which.ravel()]

    @property
    def history(self) -> NDArray[np.void] | None:
        """A row for the start and for each iteration, or None for a batch.

        Its fields are ``phase`` ("start", "descent" or "newton"), ``method`` (what took the
        step: "descent", "active_set", "qr", "interior", "lbfgs" or "conjugate_gradients", and ""
        for the start), ``loss``, ``optimality`` and ``time`` (seconds since the solve began).
        Steps that search for a start with a finite loss have the phase "start" and a loss of inf.
        """
        if self._records is None:
            return None
        columns = _history_columns(self._records)
        history = np.empty(len(columns["loss"]), [(name, c.dtype) for name, c in columns.items()])
        for name, column in columns.items():
            history[name] = column
        return history

    def __getstate__(self) -> State:
        state = {name: getattr(self, name) for name in _PLAIN}
        for name, words in _WORDS.items():
            state[name] = _translate(getattr(self, f"_{name}"), words, object)
        state["history"] = None if self._records is None else _history_columns(self._records)
        return stamped(state)

    def __setstate__(self, stored: Any) -> None:
        version, state = unstamped(self, stored)
        if version == 1:
            state = migrate(state)
        for name in _PLAIN:
            setattr(self, name, state.get(name))
        missing = np.full(np.shape(self.loss), None)[()]
        for name, words in _WORDS.items():
            codes = {word: code for code, word in words.items()}
            setattr(self, f"_{name}", _translate(state.get(name, missing), codes, np.int8))
        self._records = None if state["history"] is None else _history_records(state["history"])

    def __repr__(self) -> str:
        lines: dict[str, Any] = {}
        if self._records is None:
            lines["status"] = _tally(self._status)
            if count := np.count_nonzero(self._unique == Uniqueness["NOT_UNIQUE"]):
                lines["message"] = f"In {count} of them: {_NOT_UNIQUE}"
            fields = ["theta", "loss", "gap", "n_iter"]
        else:
            lines = {"status": self.status.name, "message": self.message, "unique": self.unique}
            fields = ["theta", "loss", "gap", "optimality", "n_iter"]
        for title, names in ("names", self.names), ("targets", self.targets):
            if names is not None:
                lines[title] = np.fromiter(names, object) if len(names) > 8 else names
        lines |= {name: getattr(self, name) for name in fields}
        if np.any(self.n_omitted):
            lines["n_omitted"] = self.n_omitted
        with np.printoptions(threshold=12, edgeitems=3, precision=6, linewidth=86):
            shown = {
                name: f"{value:.{10 if name == 'loss' else 2}g}"
                if isinstance(value, float)
                else str(value)
                for name, value in lines.items()
            }
        indent = "\n" + " " * 12
        return "\n".join(
            f"{name:>10}: {text.replace(chr(10), indent)}" for name, text in shown.items()
        )


_PLAIN = [name for name in Result.__slots__ if not name.startswith("_")]


def _translate(values: Any, table: dict[Any, Any], dtype: Any) -> Any:
    """Look up one problem's value, or each of a batch's."""
    if not isinstance(values, np.ndarray):
        return table[values]
    return np.fromiter(map(table.__getitem__, values.tolist()), dtype, len(values))


def _history_columns(buffer: bytes) -> dict[str, NDArray[Any]]:
    records = np.frombuffer(buffer, RECORD)
    columns = {name: records[name] for name in RECORD.names or ()}
    return columns | {
        name: np.array(words)[records[name]] for name, words in _HISTORY_WORDS.items()
    }


def _history_records(columns: dict[str, NDArray[Any]]) -> bytes:
    records = np.zeros(len(columns["loss"]), RECORD)
    for name in RECORD.names or ():
        if name in _HISTORY_WORDS:
            records[name] = [_HISTORY_WORDS[name].index(word) for word in columns.get(name, [""])]
        else:
            records[name] = columns.get(name, np.nan)
    return records.tobytes()


def _message(status: int, remark: int, unique: int) -> str:
    message = REMARKS[remark] if remark else _MESSAGES[_STATUSES[status]]
    if remark == Remark["NO_START"] and status != Status.STALLED:
        message = f"{_MESSAGES[_STATUSES[status]]} No theta with a finite loss had been found yet."
    return f"{message} {_NOT_UNIQUE}" if _UNIQUENESS[unique] is False else message


def _tally(statuses: NDArray[np.integer]) -> str:
    counts = Counter(statuses.tolist())
    return ", ".join(f"{counts[status]} {status.name}" for status in Status if counts[status])


def batch_result(
    theta: Floats, outcomes: NDArray[np.void], names: list[Any] | None, targets: list[Any] | None
) -> Result:
    result = Result([theta, *_fields_of(outcomes), None], names)
    result.targets = targets
    return result


def warn_if_unfinished(results: Result | Sequence[Result], stacklevel: int) -> None:
    """Emit one warning for all the problems that neither converged nor were stopped."""
    if isinstance(results, Result):
        statuses = np.atleast_1d(results._status)
    else:
        statuses = np.concatenate([np.zeros(0, int), *(np.ravel(each._status) for each in results)])
    unfinished = np.flatnonzero((statuses != Status.CONVERGED) & (statuses != Status.STOPPED))
    if not unfinished.size:
        return
    if isinstance(results, Result) and results._records is not None:
        message = results.message
    else:
        message = (
            f"{unfinished.size} of {statuses.size} problems did not converge "
            f"({_tally(statuses[unfinished])}): numbers {first_few(unfinished)}. "
            "See each one's status and message."
        )
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)
