"""Checking the options of a problem, and putting them in the form that a compiled Model reads."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from semilog._core.bindings.elementwise import all_between
from semilog._core.matrix.csr import CsrMatrix
from semilog._validation.arrays import FLOAT64, Flags, real_array, refuse_entries
from semilog._validation.matrices import as_matrix, check_entries

ROW_OPTIONS = ("weights", "noise_floor", "offset", "prediction_bounds")
_COLUMN_OPTIONS = ("lower", "upper", "prior", "prior_weight", "l1")
OPTIONS = (*ROW_OPTIONS, *_COLUMN_OPTIONS, "total", "l2", "l2_operator")
NON_NEGATIVE_RULE = "be finite and non-negative"
#: Relative. Ten bounds of 0.1 allow a total of 1, whichever way their sum rounds.
_SUM_ROUNDING = 1e-14
_LARGEST_FLOAT = np.finfo(float).max  # a NumPy scalar, which is not cast down to meet float32


class Shape(NamedTuple):
    """The size of a problem. `n_problems` is None unless it is a batch."""

    n_rows: int
    n_cols: int
    n_problems: int | None

    def field(self, name: str, value: Any, length: int) -> NDArray[Any]:
        """An option with a value for each of `length` rows or columns. It is not broadcast."""
        array = real_array(name, value, keep_float32=True)
        allowed = [(length,)] if self.n_problems is None else [(length,), (length, self.n_problems)]
        if array.ndim and array.shape not in allowed:
            raise ValueError(
                f"{name} must be a scalar or have shape {' or '.join(map(str, allowed))}, but its "
                f"shape is {array.shape}."
            )
        return array

    def per_problem(self, name: str, value: Any) -> NDArray[Any]:
        """An option with one value for each problem, as a scalar or a row."""
        array = real_array(name, value)
        if array.ndim and array.shape != (self.n_problems,):
            batch = "" if self.n_problems is None else f" or have shape ({self.n_problems},)"
            raise ValueError(f"{name} must be a scalar{batch}, but its shape is {array.shape}.")
        return array[None] if array.ndim else array


def by_problem(array: NDArray[Any]) -> NDArray[Any]:
    """View a field with problems along its second axis, so that fields broadcast together."""
    return array.reshape(-1, 1) if array.ndim < 2 else array


def row_options(given: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Check all but their values, which matter only in the rows that count: see `screen_rows`."""
    options: dict[str, Any] = {
        name: shape.field(name, given[name], shape.n_rows)
        for name in ("weights", "noise_floor", "offset")
        if name in given
    }
    if "prediction_bounds" in given:
        options["low"], options["high"] = _box(given["prediction_bounds"], shape)
    return options


def out_of_range(values: NDArray[Any], may_be_infinite: bool = False) -> Flags | None:
    """Mark what is not finite and non-negative, or return None after one quick pass if all is."""
    most = np.inf if may_be_infinite else _LARGEST_FLOAT
    if values.dtype is FLOAT64 and values.flags.forc:
        valid = all_between(values.ravel("K"), 0, most)
    else:
        valid = not values.size or (values.min() >= 0 and values.max() <= most)
    return None if valid else ~((values >= 0) & (values <= most))


def as_pair(bounds: Any) -> tuple[Any, Any]:
    """Indexing rules out a set, which has no order, and an iterator, whose labels were not seen."""
    try:
        if len(bounds) == 2:
            return bounds[0], bounds[1]
    except (TypeError, KeyError):
        pass
    raise ValueError("prediction_bounds must be a pair (a, b), such as a tuple.")


def _box(bounds: Any, shape: Shape) -> tuple[Any, Any]:
    low, high = as_pair(bounds)
    low = shape.field("prediction_bounds[0]", -np.inf if low is None else low, shape.n_rows)
    high = shape.field("prediction_bounds[1]", np.inf if high is None else high, shape.n_rows)
    return low, high


def column_options(given: dict[str, Any], shape: Shape, threads: int) -> dict[str, Any]:
    options: dict[str, Any] = {
        name: shape.field(name, given[name], shape.n_cols)
        for name in _COLUMN_OPTIONS
        if name in given
    }
    options |= {
        name: shape.per_problem(name, given[name]) for name in ("total", "l2") if name in given
    }
    if ("prior" in options) != ("prior_weight" in options):
        raise ValueError(
            "prior and prior_weight must be given together. The weight is the data's relative "
            "variance over the prior's."
        )
    for name, values in options.items():
        if (bad := out_of_range(values, may_be_infinite=name == "upper")) is None:
            continue
        if name == "prior" and bad.ndim:  # one of weight 0 may hold anything
            weighted = by_problem(options["prior_weight"]) > 0
            bad = bad & (weighted if bad.ndim == 2 else weighted.any(axis=1))
        refuse_entries(
            name, values, bad, "be non-negative" if name == "upper" else NON_NEGATIVE_RULE
        )
    if len(options.keys() & {"lower", "upper", "total", "prior"}) > 1:  # it takes two to conflict
        _check_region(options, shape)
    if "prior" in options:
        options["identity"] = _identity(shape.n_cols, threads)
    if "l2_operator" in given and "l2" not in given:
        raise ValueError("l2_operator has no effect without l2, the weight of its penalty.")
    if "l2" in options:
        penalty = _penalty(given.get("l2_operator"), shape, threads)
        if penalty is not None and options["l2"].any():
            options["penalty"] = penalty
    return options


def _check_region(options: dict[str, Any], shape: Shape) -> None:
    lower = by_problem(options["lower"] if "lower" in options else np.array(0.0))
    upper = by_problem(options["upper"] if "upper" in options else np.array(np.inf))

    def refuse(bad: Flags, message: str) -> None:
        if np.count_nonzero(bad):
            column, problem = np.argwhere(bad)[0]
            raise ValueError(
                message.format(column) + (f" (problem {problem})." if bad.shape[1] > 1 else ".")
            )

    refuse(lower > upper, "lower must not exceed upper, but it does in column {}")
    weighted = np.zeros((1, 1), bool)
    if "prior" in options:
        weighted = by_problem(options["prior_weight"]) > 0
        held = weighted & (by_problem(options["prior"]) == 0)
        refuse(
            held & (lower > 0), "A prior of 0 holds theta at 0, but lower is positive in column {}"
        )
        weighted = weighted & ~held
        refuse(
            weighted & (upper == 0),
            "A positive prior rules out theta = 0, so give it prior_weight 0 where upper is 0: "
            "in column {}",
        )
        upper = np.where(held, 0.0, upper)
    if "total" not in options:
        return
    total = by_problem(options["total"])
    least, most = (
        np.broadcast_to(bound, (shape.n_cols, bound.shape[1])).sum(
            axis=0, dtype=float, keepdims=True
        )
        for bound in (lower, upper)
    )
    outside = (total < least * (1 - _SUM_ROUNDING)) | (total > most * (1 + _SUM_ROUNDING))
    if outside.any():
        total, least, most = (x[outside][0] for x in np.broadcast_arrays(total, least, most))
        raise ValueError(
            f"total={total:g} is ruled out by lower and upper (and any prior of 0), which allow "
            f"totals from {least:g} to {most:g}."
        )
    refuse(
        (total <= least) & weighted & (lower == 0),
        "total leaves theta = 0, which a positive prior rules out, in column {}",
    )


def _identity(p: int, threads: int) -> CsrMatrix:
    starts = np.arange(p + 1, dtype=np.int32 if p < 2**31 else np.int64)
    return CsrMatrix(np.ones(p), starts[:p], starts, p, threads)


def _penalty(operator: Any, shape: Shape, threads: int) -> Any:
    if operator is None:
        return _identity(shape.n_cols, threads)
    if hasattr(operator, "matvec"):
        raise TypeError("l2_operator must be a dense or sparse matrix, not a LinearOperator.")
    if not sp.issparse(operator):
        operator = real_array("l2_operator", operator)
    if operator.ndim != 2 or operator.shape[1] != shape.n_cols:
        raise ValueError(
            f"l2_operator must be a matrix with {shape.n_cols} columns, as X has, but its shape "
            f"is {operator.shape}."
        )
    if operator.shape[0] == 0:
        return None
    matrix = as_matrix(
        "l2_operator", operator if sp.issparse(operator) else sp.csr_array(operator), threads
    )
    return check_entries("l2_operator", matrix, threads, signed=True)
