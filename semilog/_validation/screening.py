"""Which rows count, and what the others may hold.

A row does not count in a problem if its weight is 0, if its y is invalid or, under
``invalid="omit"``, if X or a row option holds NaN there. The core drops and counts the rows whose y
is invalid, so the last kind is handed to it as a missing y.

The core cannot be built on NaN or on a negative weight. Only then, to see whether that row counts,
and to word an error, does Python judge y for itself, in `y_is_valid`.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from semilog._core.matrix.base import Matrix
from semilog._validation.arrays import Flags, refuse_entries
from semilog._validation.matrices import rows_with_nan
from semilog._validation.options import NON_NEGATIVE_RULE, by_problem, out_of_range

_FIELDS = ("weights", "noise_floor", "offset")
ROW_FIELDS = (*_FIELDS, "low", "high")  # the row options, once checked
_IF_MISSING = "If that marks a missing value, pass invalid='omit' to leave its row out."


class LossTraits(Protocol):
    """What checking needs to know of a loss."""

    @property
    def name(self) -> str: ...
    @property
    def of_ratio(self) -> bool: ...
    @property
    def truth_domain(self) -> Any: ...


def screen_rows(
    matrix: Matrix,
    y: NDArray[Any],
    options: dict[str, Any],
    loss: LossTraits,
    omit: bool,
    origin: tuple[int, int],
) -> NDArray[Any]:
    """Judge the row options in the rows that count. Return y, with NaN in any more rows to omit.

    Entries of `options` are replaced if the core could not read them. No array is changed.
    Errors count rows and problems from `origin`, for a block of a larger problem.
    """
    faults = {
        name: bad
        for name in _FIELDS
        if name in options and (bad := out_of_range(options[name])) is not None
    }
    empty_box = "low" in options and not np.all(np.less(*_box(options)))
    if faults or empty_box or (omit and not matrix.finite):
        counted = _counted(y, options, loss)
        if omit and (dropped := counted & _missing(matrix, options)).any():
            y, counted = np.where(dropped.reshape(y.shape), np.nan, y), counted & ~dropped
        for name, bad in faults.items():
            _refuse_field(name, options[name], bad, counted, origin)
        if empty_box:
            _refuse_empty_box(options, counted, origin[0])
        for name, harmless in ("weights", 1), ("noise_floor", 0):
            if name in faults:  # so that y alone decides, and the row is counted as omitted
                options[name] = np.where(faults[name], harmless, options[name])
    if "low" in options and "weights" in options and not options["weights"].all():
        _refuse_lifted_bounds(y, options, origin[0])
    return y


def ignored_rows(y: NDArray[Any], options: dict[str, Any], loss: LossTraits) -> Flags:
    """The rows that count in no problem, whatever X holds there, once `screen_rows` has run."""
    return np.count_nonzero(_counted(y, options, loss), axis=1) == 0


def _box(options: dict[str, Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    return by_problem(options["low"]), by_problem(options["high"])


def y_is_valid(y: NDArray[Any], options: dict[str, Any], loss: LossTraits) -> Flags:
    """By row and problem. A floor or a box that makes no sense does not decide whether y does."""
    y = by_problem(y)
    floor = by_problem(options.get("noise_floor", np.zeros(())))
    valid = loss.truth_domain.contains(y + np.where((floor > 0) & (floor < np.inf), floor, 0))
    if "low" in options:
        low, high = _box(options)
        valid = np.where(low < high, (low < y) & (y < high), valid)
    return valid


def _counted(y: NDArray[Any], options: dict[str, Any], loss: LossTraits) -> Flags:
    return y_is_valid(y, options, loss) & (by_problem(options.get("weights", np.ones(()))) != 0)


def _missing(matrix: Matrix, options: dict[str, Any]) -> Flags:
    """A scalar that is NaN belongs to no one row, and stays an error."""
    missing = by_problem(np.zeros((), bool) if matrix.finite else rows_with_nan(matrix))
    for name in options.keys() & ROW_FIELDS:
        if options[name].ndim:
            missing = missing | np.isnan(by_problem(options[name]))
    return missing


def _refuse_field(
    name: str, values: NDArray[Any], bad: Flags, counted: Flags, origin: tuple[int, int]
) -> None:
    if bad.ndim:
        bad = bad & (counted if bad.ndim == 2 else counted.any(axis=1))
    remedy = _IF_MISSING if bad.ndim and np.isnan(values[bad][:1]).any() else ""
    refuse_entries(name, values, bad, NON_NEGATIVE_RULE, origin, remedy)


def _refuse_empty_box(options: dict[str, Any], counted: Flags, first_row: int) -> None:
    low, high = _box(options)
    by_row = options["low"].ndim or options["high"].ndim
    if (empty := ~(low < high) & (counted if by_row else True)).any():
        place = tuple(np.argwhere(empty)[0])
        a, b = (np.broadcast_to(side, empty.shape)[place] for side in (low, high))
        where = f"in row {first_row + place[0]} " if by_row else ""
        message = f"prediction_bounds=(a, b) needs a < b, but {where}a is {a:g} and b is {b:g}."
        if np.isnan(a) or np.isnan(b):
            message += " For no bound, give -inf or inf." + (f" {_IF_MISSING}" if by_row else "")
        raise ValueError(message)


def _refuse_lifted_bounds(y: NDArray[Any], options: dict[str, Any], first_row: int) -> None:
    """A bound is kept by its row's loss, which weight 0 removes. One of 0 or less keeps itself."""
    y, (low, high) = by_problem(y), _box(options)
    binding = (low < y) & (y < high) & ((low > 0) | (high < np.inf))
    if (lifted := binding & (by_problem(options["weights"]) == 0)).any():
        raise ValueError(
            f"Row {first_row + np.argmax(lifted.any(axis=1))} has weight 0, which would lift its "
            "prediction_bounds too. To keep them, give it a small positive weight. To delete the "
            "row, set its bounds to (0, inf) or its y to NaN."
        )
