"""Maximum likelihood for a sample of ζ (sign 1) or ε (sign −1), by nested profiles.

Given c, the best scale has a closed form and the best κ solves one monotone equation. That leaves
a root search in c and, only if the location is free, a search around it.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from semilog._validation.arrays import Floats
from semilog.stats import _law
from semilog.stats._kappa import estimate_kappa
from semilog.stats._numerics import quietly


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
    logs = np.log(shifted := data - loc)
    mean_log, top = sign * logs.mean(), logs.max() if sign > 0 else -logs.min()
    if scale is None:  # these sums are taken relative to the largest ratio, so none overflows
        below_top = sign * logs - top
        ratios = np.exp(below_top)
        total = ratios.sum()
        log_mean, tilted = np.log(total / data.size), np.einsum("i,i", below_top, ratios) / total

    def profile(c: float) -> tuple[float, Estimate]:
        """Return the sample's mean deviation, and the best fit."""
        if scale is None:  # least rectangles with one coefficient
            level = np.log(c) - log_mean
            log_scale = top - level + np.log(special.wrightomega(1 + tilted + level))
        else:
            log_scale = sign * np.log(scale)
        log_mode = log_scale + np.log(_law.mode(c)[0])
        if 0 < (centre := np.exp(sign * log_mode)) < np.inf:
            excess = _law.excess(shifted, centre, c, sign).mean()
        else:
            excess = _law.height(sign * logs - log_mode, c, 1.0).mean()
        k = float(estimate_kappa(excess, c)) if kappa is None else kappa
        cost = k * excess + _law.log_mass(c, k) + sign * mean_log
        best_scale = np.exp(sign * log_scale) if scale is None else scale
        return mean_log - log_mode, Estimate(float(cost), c, k, loc, float(best_scale))

    def slope(log_c: float) -> float:
        """Return the likelihood's slope in c, up to a positive factor."""
        found, fit = profile(np.exp(log_c))
        return found - float(_law.mean_deviation(fit.c, fit.kappa))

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


@quietly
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
