"""Checking the options of a problem, alone and against one another."""

from dataclasses import dataclass
from sys import float_info
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from semilog._core.csr import CsrMatrix
from semilog._core.elementwise import all_between
from semilog._validation.arrays import FLOAT64, real_array, refuse_entries
from semilog._validation.matrices import as_matrix, check_entries
from semilog.losses import SmoothLoss
from semilog.losses._smooth import BY_NAME

ROW_OPTIONS = ("weights", "noise_floor", "offset", "prediction_bounds")
NON_NEGATIVE_RULE = "be finite and non-negative"
_COMPILED = frozenset(map(type, BY_NAME.values()))


@dataclass(frozen=True)
class Shape:
    """The size of a problem. `n_problems` is None unless it is a batch."""

    n_rows: int
    n_cols: int
    n_problems: int | None
    #: For a block of a larger problem, its first row and problem, by which errors number theirs.
    origin: tuple[int, int] = (0, 0)

    def field(self, name: str, value: Any, length: int) -> NDArray[Any]:
        """An option with a value for each of `length` rows or columns. It is not broadcast."""

        array = real_array(name, value, keep_float32=True)
        allowed = [(length,)] + ([(length, self.n_problems)] if self.n_problems is not None else [])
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


def as_loss(loss: Any) -> SmoothLoss:
    if type(loss) in _COMPILED:
        return cast(SmoothLoss, loss)
    if isinstance(loss, SmoothLoss):
        raise TypeError(
            f"loss is a {type(loss).__name__}, a subclass of one of semilog's losses. solve runs "
            f"compiled formulas and would ignore its methods. Use {', '.join(map(repr, BY_NAME))}, "
            "or minimise your own loss with scipy.optimize.minimize."
        )
    if isinstance(loss, str) and loss in BY_NAME:
        return BY_NAME[loss]
    hint = " Call the class to make one." if isinstance(loss, type) else ""
    raise (ValueError if isinstance(loss, str) else TypeError)(
        f"loss must be one of {', '.join(map(repr, BY_NAME))}, or the matching object from "
        f"semilog.losses; solve cannot minimise {loss!r}.{hint}"
    )


def check_options(
    given: dict[str, Any], loss: SmoothLoss, shape: Shape, threads: int
) -> dict[str, Any]:
    """Return the options that were given, in the form that a compiled Model reads."""
    return row_options(given, loss, shape) | column_options(given, shape, threads)


def row_options(given: dict[str, Any], loss: SmoothLoss, shape: Shape) -> dict[str, Any]:
    """Check all but their values, which matter only in the rows that count: see `screen_rows`."""
    options: dict[str, Any] = {
        name: shape.field(name, given[name], shape.n_rows)
        for name in ("weights", "noise_floor", "offset")
        if name in given
    }
    if "noise_floor" in options and not loss.of_ratio:
        ratios = ", ".join(repr(name) for name, other in BY_NAME.items() if other.of_ratio)
        raise ValueError(
            f"noise_floor has no meaning with loss={loss.name!r}; it goes with the losses of a "
            f"ratio: {ratios}. For a known background, use offset."
        )
    if "prediction_bounds" in given:
        if loss.name != "semilog":
            raise ValueError(f"prediction_bounds needs loss='semilog', not loss={loss.name!r}.")
        if "noise_floor" in options:
            raise ValueError(
                "prediction_bounds and noise_floor cannot be combined. A lower bound of -s has "
                "the effect of a noise floor s."
            )
        options["low"], options["high"] = _box(given["prediction_bounds"], shape)
    return options


def out_of_range(values: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Mark what is not finite and non-negative, or return None after one quick pass if all is."""
    if values.dtype is FLOAT64 and values.flags.forc:
        valid = all_between(values.ravel("K"), 0, float_info.max)
    else:
        valid = not values.size or (values.min() >= 0 and values.max() < np.inf)
    return None if valid else ~((values >= 0) & (values < np.inf))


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
        for name in ("lower", "upper", "prior", "prior_weight", "l1")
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
        if name == "upper":
            refuse_entries(name, values, ~(values >= 0), "be non-negative")
        elif (bad := out_of_range(values)) is not None:
            if name == "prior" and bad.ndim:  # one of weight 0 may hold anything
                weighted = by_problem(options["prior_weight"]) > 0
                bad = bad & (weighted if bad.ndim == 2 else weighted.any(axis=1))
            refuse_entries(name, values, bad, NON_NEGATIVE_RULE)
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
    lower = by_problem(options.get("lower", np.zeros(())))
    upper = by_problem(options.get("upper", np.full((), np.inf)))

    def refuse(bad: NDArray[np.bool_], message: str) -> None:
        if bad.any():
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
    # Ten bounds of 0.1 allow a total of 1, whichever way their sum rounds.
    outside = (total < least * (1 - 1e-14)) | (total > most * (1 + 1e-14))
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
