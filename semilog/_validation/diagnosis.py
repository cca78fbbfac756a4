"""Errors about y and its rows. The core says which rows are at fault, and these say why."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from semilog._validation.arrays import SHOWN, Flags, Floats, first_few
from semilog._validation.screening import ROW_FIELDS, LossTraits, y_is_valid

#: Some or all rows of one problem: "y", each row option that was given, "row" (their numbers),
#: "kept" (their weights once the core has dropped the invalid ones) and perhaps "prediction".
Rows = dict[str, NDArray[Any]]

#: Of the worst breach of a bound. A smaller one is the search's own error, and no conflict.
_LEAST_BREACH = 1e-6
_STUCK = (
    "Add a column to X, or raise an upper bound of 0, so that something explains those rows; or "
    "give a known background as offset. Pass invalid='omit' if they do not belong to the model."
)
_INFINITE = "Look for a division by 0 or an overflow, or pass invalid='omit' to leave those out."


def shape_error(n_rows: int, shape: tuple[int, ...]) -> ValueError:
    transposed = len(shape) == 2 and shape[1] == n_rows
    remedy = " Each problem is a column of y, so pass y.T." if transposed else ""
    return ValueError(
        f"y must have shape ({n_rows},) or ({n_rows}, k), as X has {n_rows} rows, but its shape "
        f"is {shape}.{remedy}"
    )


def rows_of(
    y: NDArray[Any], options: dict[str, Any], problem: int, kept: Floats, first_row: int = 0
) -> Rows:
    fields = {name: options[name] for name in ROW_FIELDS if name in options} | {"y": y}
    return {"row": first_row + np.arange(len(y)), "kept": kept} | {
        name: np.broadcast_to(field[:, problem] if field.ndim == 2 else field, len(y)).astype(float)
        for name, field in fields.items()
    }


def dropped(rows: Rows) -> Flags:
    """The rows that the core found invalid."""
    return (rows.get("weights", 1) > 0) & (rows["kept"] == 0)


def invalid_rows_error(
    rows: Rows,
    n_invalid: int,
    n_rows: int,
    loss: LossTraits,
    labels: Sequence[Any] | None,
    targets: Sequence[Any] | None,
    problem: int | None,
) -> ValueError:
    """`problem` is the column of y, in a batch."""
    invalid, truth = dropped(rows), rows["y"] + rows.get("noise_floor", 0)
    outside = np.isfinite(truth) & ~y_is_valid(rows["y"], rows, loss)[:, 0]
    if "low" in rows:
        domain = "y is not strictly between its prediction_bounds"
        stuck = "X is zero in every column that may be positive, so the prediction is out of bounds"
    else:
        shifted = "y + noise_floor" if "noise_floor" in rows else "y"
        domain = f"{shifted} is outside {loss.truth_domain}, the domain of the {loss.name} loss"
        stuck = "X is zero in every column that may be positive, so no theta can fit y"
    causes = [
        (domain, outside, _outside_remedy(truth[invalid & outside], loss, rows)),
        (stuck, np.isfinite(truth) & ~outside, _STUCK),
        ("y is infinite", np.isinf(truth), _INFINITE),
        ("y is missing", np.isnan(truth), "Pass invalid='omit' to leave out the missing readings."),
    ]
    found = {
        f"in {_naming(numbers, labels)}, {cause}": remedy
        for cause, where, remedy in causes
        if len(numbers := rows["row"][invalid & where])
    }
    which = "" if problem is None else f" of column {first_few(np.array([problem]), targets)} of y"
    return ValueError(
        f"{n_invalid} of the {n_rows} rows{which} cannot be fitted: "
        f"{'; '.join(found)}. {' '.join(found.values())}"
    )


def _naming(numbers: NDArray[np.intp], labels: Sequence[Any] | None) -> str:
    return f"{'rows' if len(numbers) > 1 else 'row'} {first_few(numbers, labels)}"


def _outside_remedy(values: Floats, loss: LossTraits, rows: Rows) -> str:
    """Omission comes last: leaving out a low reading that was really taken biases theta upwards."""
    if "low" in rows:
        remedy = "Widen those bounds until they enclose y."
    elif not loss.of_ratio:
        remedy = (
            "Counts cannot be negative. If a background was subtracted, fit the raw counts and "
            "give it as offset. For signed data, use loss='squared'."
        )
    else:
        floor = (
            "Raise noise_floor above -y in those rows"
            if "noise_floor" in rows
            else "If the signal is lost in the noise there, set noise_floor"
        )
        other = (
            "signed data, use loss='squared'"
            if (values < 0).any()
            else "counts, use loss='poisson'"
        )
        remedy = (
            f"{floor}: a good value is the additive noise divided by the relative noise, and any "
            f"y > -noise_floor is valid. For {other}."
        )
    return f"{remedy} Pass invalid='omit' only if these values stand for readings never taken."


def conflict_error(rows: Rows, labels: Sequence[Any] | None) -> ValueError:
    """The prediction breaks the box as little as it can, so the rows it breaks are in conflict."""
    y, prediction, low, high = rows["y"], rows["prediction"], rows["low"], rows["high"]
    with np.errstate(invalid="ignore", divide="ignore"):
        breach = np.fmax((low - prediction) / (y - low), (prediction - high) / (high - y))
    breach = np.where((rows["kept"] > 0) & ~np.isnan(breach), breach, -np.inf)
    count = max(1, np.count_nonzero(breach >= _LEAST_BREACH * breach.max()))
    worst = np.argsort(-breach)[:count]
    numbers = rows["row"][np.r_[np.sort(worst[:SHOWN]), worst[SHOWN:]]]
    return ValueError(
        "No theta was found that keeps every prediction strictly inside prediction_bounds. "
        f"The conflict is in {_naming(numbers, labels)} ({count} in all). Widen their bounds, or "
        "loosen lower, upper or total."
    )
