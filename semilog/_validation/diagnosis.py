"""Errors that name the rows at fault. The core only counts them, so these look again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from semilog._validation.arrays import Floats, first_few
from semilog.losses import SmoothLoss

_STUCK = (
    "Add a column to X, or raise an upper bound of 0, so that something explains those rows; or "
    "give a known background as offset. Pass invalid='omit' if they do not belong to the model."
)
_INFINITE = "Look for a division by 0 or an overflow, or pass invalid='omit' to leave those out."


class Sample(NamedTuple):
    """Says that the rows given are only some of the faulty rows of a larger problem."""

    rows: NDArray[np.intp]  # their numbers there
    n_faulty: int
    n_rows: int


def column_of(field: NDArray[Any] | None, problem: int, n_rows: int, default: float) -> Floats:
    """One problem's values of a row option."""
    if field is None:
        return np.full(n_rows, default)
    return np.broadcast_to(field[:, problem] if field.ndim == 2 else field, n_rows).astype(float)


def invalid_rows_error(
    y: NDArray[Any],
    problem: int,
    kept: Floats,
    loss: SmoothLoss,
    options: dict[str, Any],
    labels: Sequence[Any] | None,
    targets: Sequence[Any] | None = None,
    *,
    sample: Sample | None = None,
    first_problem: int = 0,
) -> ValueError:
    """`kept` is each row's weight once the core has dropped the invalid ones."""

    def column(name: str, default: float) -> Floats:
        return column_of(options.get(name), problem, len(y), default)

    invalid = (column("weights", 1) > 0) & (kept == 0)
    sample = sample or Sample(np.arange(len(y)), int(invalid.sum()), len(y))
    truth = column_of(y, problem, len(y), np.nan) + column("noise_floor", 0)
    if "low" in options:
        outside = ~((column("low", 0) < truth) & (truth < column("high", 0)))
        domain = "y is not strictly between its prediction_bounds"
        stuck = "X is zero in every column that may be positive, so the prediction is out of bounds"
    else:
        outside = ~loss.truth_domain.contains(truth)
        shifted = "y + noise_floor" if "noise_floor" in options else "y"
        domain = f"{shifted} is outside {loss.truth_domain}, the domain of the {loss.name} loss"
        stuck = "X is zero in every column that may be positive, so no theta can fit y"
    outside &= np.isfinite(truth)
    causes = [
        (domain, outside, _outside_remedy(truth[invalid & outside], loss, options)),
        (stuck, np.isfinite(truth) & ~outside, _STUCK),
        ("y is infinite", np.isinf(truth), _INFINITE),
        ("y is missing", np.isnan(truth), "Pass invalid='omit' to leave out the missing readings."),
    ]
    found = {
        f"in row{'s' * (len(rows) > 1)} {first_few(rows, labels)}, {cause}": remedy
        for cause, where, remedy in causes
        if len(rows := sample.rows[invalid & where])
    }
    number = np.array([first_problem + problem])
    which = f" of column {first_few(number, targets)} of y" if y.ndim == 2 else ""
    return ValueError(
        f"{sample.n_faulty} of the {sample.n_rows} rows{which} cannot be fitted: "
        f"{'; '.join(found)}. {' '.join(found.values())}"
    )


def _outside_remedy(values: Floats, loss: SmoothLoss, options: dict[str, Any]) -> str:
    """Omission comes last: leaving out a low reading that was really taken biases theta upwards."""
    if "low" in options:
        remedy = "Widen those bounds until they enclose y."
    elif not loss.of_ratio:
        remedy = (
            "Counts cannot be negative. If a background was subtracted, fit the raw counts and "
            "give it as offset. For signed data, use loss='squared'."
        )
    else:
        floor = (
            "Raise noise_floor above -y in those rows"
            if "noise_floor" in options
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


def conflict_error(
    prediction: Floats,
    y: Floats,
    kept: Floats,
    options: dict[str, Any],
    labels: Sequence[Any] | None,
    numbers: NDArray[np.intp] | None = None,
) -> ValueError:
    """`prediction` breaks the box as little as possible, so the rows it breaks are in conflict.

    If the rows given are part of a larger problem, `numbers` are theirs there.
    """
    low, high = (column_of(options[name], 0, len(y), 0) for name in ("low", "high"))
    with np.errstate(invalid="ignore", divide="ignore"):
        breach = np.fmax((low - prediction) / (y - low), (prediction - high) / (high - y))
    breach = np.where((kept > 0) & ~np.isnan(breach), breach, -np.inf)
    worst = np.argsort(-breach)[: max(1, np.count_nonzero(breach >= 1e-6 * breach.max()))]
    rows = np.r_[np.sort(worst[:5]), worst[5:]]
    rows = rows if numbers is None else numbers[rows]
    return ValueError(
        "No theta was found that keeps every prediction strictly inside prediction_bounds. "
        f"The conflict is in row{'s' * (len(rows) > 1)} {first_few(rows, labels)} "
        f"({len(rows)} in all). Widen their bounds, or loosen lower, upper or total."
    )
