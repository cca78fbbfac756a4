"""The map between a deviation d and its normal score u = Φ⁻¹(P(D ≤ d)), both ways.

One score holds both tail probabilities and their logs to full relative accuracy, and turns normal
draws into samples. It is an integral, so it is read from tables: a curve for one pair of shapes,
and a surface over log κ for many. Their coordinates are asinh(d / width) and asinh(u), in which the
map is nearly straight.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from semilog._validation.arrays import Floats
from semilog.stats import _law, _tables
from semilog.stats._numerics import in_blocks, increasing_root

Map = Callable[[Floats, Floats, Floats, Floats], Floats]


def _score_and_slope(
    d: Floats, c: Floats, kappa: Floats, log_mass: Floats
) -> tuple[Floats, Floats]:
    """Return u and du/dd."""
    right = d >= 0
    log_density = -_law.height(d, c, kappa) - log_mass
    span = _law.outward_rule(d, right, c, kappa)[1].sum(axis=0)
    log_tail = log_density + np.where(log_density < -1e300, 0, np.log(span))
    # For a small κc nearly all the mass is left of the mode, and 1 − cdf would cancel.
    if (flip := ~right & (log_tail > -0.01)).any():
        mass = sum(
            _law.outward_rule(0.0, side, c[flip], kappa[flip], limit)[1].sum(axis=0)
            for side, limit in [(True, np.inf), (False, -d[flip])]
        )
        log_tail[flip] = np.log(mass) - log_mass[flip]
        span[flip] = np.exp(log_tail - log_density)[flip]
    u = special.ndtri_exp(log_tail)
    mills_ratio = np.sqrt(np.pi / 2) * special.erfcx(-u / np.sqrt(2))
    return np.where(right | flip, -u, u), mills_ratio / span


def _forward(x: Floats, c: Floats, kappa: Floats, log_mass: Floats) -> Floats:
    """Map asinh(d / width) to asinh(u)."""
    d = _law.peak_width(c, kappa) * np.sinh(x)
    return np.arcsinh(_score_and_slope(d, c, kappa, log_mass)[0])


def _inverse(u: Floats, c: Floats, kappa: Floats, log_mass: Floats) -> Floats:
    """Map u to asinh(d / width)."""
    width, target = _law.peak_width(c, kappa), np.arcsinh(u)

    def equation(x: Floats, i: Any) -> tuple[Floats, Floats]:
        score, slope = _score_and_slope(width[i] * np.sinh(x), c[i], kappa[i], log_mass[i])
        return np.arcsinh(score) - target[i], slope * width[i] * np.cosh(x) / np.hypot(1, score)

    # The bracket follows from q ≥ c (|d| − 1) on the left and q ≥ z₀ eᵈ beyond d = 2.
    rate = kappa * c
    left = 2 + np.maximum(-special.log_ndtr(u) - np.log(rate) - log_mass, 0) / rate
    right = np.maximum(2, np.log(-special.log_ndtr(-u) / (kappa * _law.mode(c)[0])))
    low, high = -np.arcsinh(left / width), np.arcsinh(right / width)
    return increasing_root(equation, target, low, high)


def _directly(x: Floats, function: Map, c: Any, kappa: Any) -> Floats:
    return in_blocks(function, _tables.INTEGRALS, x, c, kappa, _law.log_mass(c, kappa))


def _over_log_kappa(x: Floats, log_kappa: Floats, function: Map, c: float) -> Floats:
    return _directly(x, function, c, np.exp(log_kappa))


def _evaluate(function: Map, x: Floats, c: Any, kappa: Any) -> Floats:
    if isinstance(c, float) and isinstance(kappa, float):
        out = _tables.curve(_directly, x, function, c, kappa)
    else:
        x, cs, kappas = np.broadcast_arrays(x, c, kappa)
        out, (points, cs, logs) = np.full(x.shape, np.nan), map(np.ravel, (x, cs, np.log(kappas)))
        alike = isinstance(c, float) and x.size
        for same in [slice(None)] if alike else _tables.groups(cs, _tables.PATCH_COST):
            out.reshape(-1)[same] = _tables.surface(
                _over_log_kappa, points[same], logs[same], function, cs[same][0]
            )
    if (rest := np.isnan(out)).any():
        x, c, kappa = (a[rest] for a in np.broadcast_arrays(x, c, kappa))
        out[rest] = _directly(x, function, c, kappa)
    return out


def score(d: Floats, c: Any, kappa: Any) -> Floats:
    """Return the normal scores of finite deviations. Each shape is a float or an array."""
    return np.sinh(_evaluate(_forward, np.arcsinh(d / _law.peak_width(c, kappa)), c, kappa))


def deviation(u: Floats, c: Any, kappa: Any) -> Floats:
    """Return the deviations of finite normal scores. Each shape is a float or an array."""
    d = _evaluate(_inverse, u, c, kappa)
    np.sinh(d, out=d)
    d *= _law.peak_width(c, kappa)
    return d


def draw(sign: int, c: Any, kappa: Any, size: Any, rng: Any) -> Floats:
    """Return random values of ζ ** sign."""
    d = deviation(np.asarray(rng.standard_normal(size)), c, kappa)
    d += np.log(_law.mode(c)[0])  # in place: fresh arrays would cost as much as the draws
    d *= sign
    return np.exp(d, out=d)
