"""Maximum likelihood for a sample of ζ (sign 1) or ε (sign −1), by nested profiles.

Given c, the best scale has a closed form and the best κ solves one monotone equation. That leaves
a root search in c and, only if the location is free, a search around it.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from semilog.stats import _law
from semilog.stats._numerics import Floats


class Estimate(NamedTuple):
    """Ordered so that the least is the likeliest."""

    mean_negative_log_likelihood: float
    c: float
    kappa: float
    loc: float
    scale: float


def _fit_at_location(
    data: Floats, sign: int, c: float | None, kappa: float | None, loc: float, scale: float | None
) -> Estimate:
    logs = sign * np.log(data - loc)
    top = logs.max()
    below_top = logs - top
    ratios = np.exp(below_top)
    log_mean, tilted = np.log(ratios.mean()), np.average(below_top, weights=ratios)

    def profile(c: float) -> tuple[float, Estimate]:
        """Return the likelihood's slope in c, up to a positive factor, and the best fit."""
        if scale is None:  # least rectangles with one coefficient
            level = np.log(c) - log_mean
            shift = level - np.log(special.wrightomega(1 + tilted + level))
        else:
            shift = top - sign * np.log(scale)
        d = below_top + (shift - np.log(_law.mode(c)[0]))
        excess = _law.height(d, c, 1.0).mean()
        k = float(_law.kappa_from_excess(excess, c)) if kappa is None else kappa
        cost = k * excess + _law.log_mass(c, k) + sign * logs.mean()
        best_scale = np.exp(sign * (top - shift)) if scale is None else scale
        slope = d.mean() - _law.averages(c, k)[0]
        return slope, Estimate(float(cost), c, k, loc, float(best_scale))

    def slope(log_c: float) -> float:
        return profile(np.exp(log_c))[0]

    if c is None:
        # With a free scale only skewness tells c, and the likelihood may rise for ever towards
        # the family's limits. By e^±16 it has levelled out.
        direction, inner = np.copysign(1, slope(0.0)), 0.0
        for outer in direction * 2.0 ** np.arange(5 if scale is None else 10):
            if direction * slope(outer) <= 0:
                inner = optimize.brentq(slope, inner, outer, xtol=1e-12)
                break
            inner = outer
        c = float(np.exp(inner))
    return profile(c)[1]


@_law.quietly
def maximise_likelihood(
    data: Floats,
    sign: int,
    c: float | None,
    kappa: float | None,
    loc: float | None,
    scale: float | None,
) -> tuple[float, float, float, float]:
    """Return (c, kappa, loc, scale), with those that are None estimated."""
    if None not in (c, kappa, loc, scale):
        raise ValueError("All parameters are fixed, so there is nothing to fit.")
    for name, value in {"c": c, "kappa": kappa, "scale": scale}.items():
        if value is not None and not 0 < value < np.inf:
            raise ValueError(f"A fixed {name} must be positive and finite, got {value!r}.")
    if not data.size or not np.isfinite(data).all():
        raise ValueError("data must hold at least one value, and only finite ones.")
    least = data.min()
    if least == data.max() and (kappa is None or loc is None):
        raise ValueError("data needs two different values, unless fkappa and floc are given.")
    if loc is not None:
        if not -np.inf < loc < least:
            raise ValueError(f"floc must be finite and below all data, got {loc} and {least}.")
        return _fit_at_location(data, sign, c, kappa, loc, scale)[1:]

    fits = [_fit_at_location(data, sign, c, kappa, 0.0, scale)] if least > 0 else []
    spread = np.median(data[data > least]) - least

    def cost(log_gap: float) -> float:
        loc = min(least - spread * np.exp(log_gap), np.nextafter(least, -np.inf))
        fits.append(_fit_at_location(data, sign, c, kappa, float(loc), scale))
        return fits[-1].mean_negative_log_likelihood

    optimize.minimize_scalar(cost, bounds=(-16, 12), method="bounded", options={"xatol": 1e-6})
    return min(fits)[1:]
