"""The map between a deviation d and its normal score u = Φ⁻¹(P(D ≤ d)), both ways.

One score holds both tail probabilities and their logs to full relative accuracy, and turns normal
draws into samples. A few points are integrated directly. Many points with the same shapes share
an interpolant of those integrals, in the coordinates asinh(d / width) and asinh(u), in which the
map is nearly straight.
"""

from collections.abc import Callable
from functools import lru_cache
from math import floor
from typing import Any

import numpy as np
from scipy import special

from semilog.stats import _law
from semilog.stats._numerics import Floats, Interpolant, in_blocks, increasing_root

Map = Callable[[Floats, Floats, Floats, Floats], Floats]

_WORTH_INTERPOLATING = 500  # about the number of points that building an interpolant takes
_BLOCK = 16384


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


def _directly(function: Map, x: Floats, c: Any, kappa: Any) -> Floats:
    return in_blocks(function, _law.BLOCK, x, c, kappa, _law.log_mass(c, kappa))


@lru_cache(maxsize=32)
def _interpolant(function: Map, c: float, kappa: float, low: int, high: int) -> Interpolant:
    log_mass = _law.log_mass(c, kappa)
    return Interpolant(lambda x: in_blocks(function, _law.BLOCK, x, c, kappa, log_mass), low, high)


def _evaluate(function: Map, x: Floats, c: Any, kappa: Any) -> Floats:
    """Apply `function`, through an interpolant for each pair of shapes that has many points."""

    def interpolate(x: Floats, c: float, kappa: float) -> Floats:
        ends = floor(x.min()), floor(x.max()) + 1
        return in_blocks(_interpolant(function, c, kappa, *ends), _BLOCK, x)

    x = np.broadcast_arrays(x, c, kappa)[0]  # SciPy leaves x a scalar if some shapes are invalid
    out = np.full(x.shape, np.nan)
    if x.size >= _WORTH_INTERPOLATING:
        cs, kappas, index = _law.distinct(c, kappa)
        if cs.size == 1:
            out = interpolate(x, cs[0], kappas[0])
        else:
            index = np.broadcast_to(index, x.shape).ravel()
            order, counts = np.argsort(index), np.bincount(index)
            stops = np.cumsum(counts)
            for i in np.flatnonzero(counts >= _WORTH_INTERPOLATING):
                group = order[stops[i] - counts[i] : stops[i]]
                out.flat[group] = interpolate(x.flat[group], cs[i], kappas[i])
    if (rest := np.isnan(out)).any():
        out[rest] = _directly(function, *(a[rest] for a in np.broadcast_arrays(x, c, kappa)))
    return out


def score(d: Floats, c: Any, kappa: Any) -> Floats:
    """Return the normal scores of finite deviations. The shapes broadcast to `d`."""
    return np.sinh(_evaluate(_forward, np.arcsinh(d / _law.peak_width(c, kappa)), c, kappa))


def deviation(u: Floats, c: Any, kappa: Any) -> Floats:
    """Return the deviations of finite normal scores. The shapes broadcast to `u`."""
    d = _evaluate(_inverse, u, c, kappa)
    np.sinh(d, out=d)
    d *= _law.peak_width(c, kappa)
    return d
