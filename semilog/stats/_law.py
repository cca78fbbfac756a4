"""The law of log ζ, and integrals over it, elementwise in the shapes c and κ.

The loss h(z) = (z − c) log z is least at z₀ = c / w, with w = ω(1 + log c). In terms of the
*deviation* d = log(ζ / z₀), the density is exp(−κ q(d)) / mass, where

    q(d) = h(z₀ eᵈ) − h(z₀) = z₀ (w A(d) + B(d)),   A = eᵈ − 1 − d,   B = (d − 1) eᵈ + 1.

A and B are never negative, so nothing cancels however large κ is. Every integral runs from a point
away from the mode, relative to the density at that point, so far tails keep all their digits.
To the right the density dies doubly exponentially. To the left it ends as exp(κ c d) times a
constant, which is integrated in closed form.
"""

from functools import partial
from math import factorial
from typing import Any

import numpy as np
from scipy import special

from semilog._validation.arrays import Floats
from semilog.losses import ReverseEntropy, Semilog
from semilog.stats._numerics import remembered
from semilog.stats._tables import tabulated

_NEGLIGIBLE = 45.0  # a fall in log density beyond which the mass is below rounding
_NODES, _WEIGHTS = special.roots_sh_legendre(32)
_A_SERIES = [1 / factorial(n) for n in range(12, 1, -1)]  # exact to rounding for |d| < 0.3


def _combine(a: Any, b: Any, d: Any) -> Floats:
    """Return a A(d) + b B(d)."""
    growth, square, small = np.exp(d), d * d, abs(d) < 0.3
    series = _A_SERIES[0] * d
    for coefficient in _A_SERIES[1:-1]:
        series += coefficient
        series *= d
    series = (series + _A_SERIES[-1]) * square
    first = np.where(small, series, growth - 1 - d)
    second = np.where(small, square + (d - 1) * series, (d - 1) * growth + 1)
    return a * first + b * second


@remembered
def mode(c: Any) -> tuple[Floats, Floats]:
    """Return z₀, where the loss is least, and w = 1 + log z₀."""
    w = special.wrightomega(1 + np.log(c))
    return c / w, w


def least_loss(c: Any) -> Floats:
    """Return h(z₀)."""
    z0, w = mode(c)
    return -z0 * (w - 1) ** 2


def height(d: Any, c: Any, kappa: Any) -> Floats:
    """Return κ q(d), by which the log density lies below its peak."""
    return _combine(kappa * c, kappa * mode(c)[0], d)


def excess(x: Any, centre: Any, c: Any, sign: int) -> Floats:
    """Return q for eᵈ = (x / centre) ** sign, both positive and finite, by the compiled losses."""
    truth, action = (centre, x)[::sign]
    z0, w = mode(c)
    values = Semilog()(truth, action)  # A + B
    if isinstance(c, float) and c == 1:
        return values
    # If the ratio overflows, the difference of infinities stands for infinity.
    return z0 * np.fmin(values + (w - 1) * ReverseEntropy()(truth, action), np.inf)


def peak_width(c: Any, kappa: Any) -> Floats:
    """Return the standard deviation of the normal approximation to d, at most about 1."""
    return 1 / np.sqrt(1 + kappa * (c + mode(c)[0]))


def reach(fall: Any, slope: Any, curvature: Any) -> Floats:
    """Return the step s > 0 with slope s + curvature s² / 2 = fall."""
    return 2 * fall / (slope + np.hypot(slope, np.sqrt(2 * fall * curvature)))


def outward_rule(
    d: Any, right: Any, c: Floats, kappa: Floats, limit: Any = np.inf
) -> tuple[Floats, Floats]:
    """Return steps from d and their masses, relative to the density at d, with nodes first.

    They cover a distance `limit` to the right or left, whichever leads away from the mode.
    The last node is the start of the exponential tail and carries that tail's whole mass.
    """
    z0, w = mode(c)
    b = kappa * z0 * np.exp(d)
    a = b * (w + d)
    slope = abs(kappa * c * np.expm1(d) + b * d)
    quadratic = reach(_NEGLIGIBLE, slope, np.maximum(a + b, 0))
    # Right: both the quadratic and b eˢ underestimate the fall. Left: one panel holds the peak,
    # and two span the shelf that leads to the tail, where κ ζ log ζ has vanished.
    end = np.minimum(quadratic, np.maximum(2, np.log(_NEGLIGIBLE / b)))
    tail = np.maximum(_NEGLIGIBLE + d + np.log1p(kappa * z0 * w + kappa * z0), 0)
    peak = np.minimum(1.3 * quadratic, tail / 8)
    edges = np.where(
        right,
        [0 * end, 0.5 * end, 0.8 * end, end],
        [0 * peak, peak, 0.75 * peak + 0.25 * tail, tail],
    )
    edges = np.minimum(edges, limit)
    widths = np.diff(edges, axis=0)[:, None]
    steps = np.concatenate([*(edges[:-1, None] + widths * _NODES[:, None]), edges[-1:]])
    beyond = -np.expm1(-kappa * c * (limit - edges[-1:])) / (kappa * c)
    weights = np.concatenate([*(widths * _WEIGHTS[:, None]), np.where(right, 0, beyond)])
    signed = np.where(right, 1.0, -1.0) * steps
    return signed, weights * np.exp(-_combine(a, b, signed) - slope * steps)


def whole_rule(c: Floats, kappa: Floats) -> tuple[Floats, Floats, Floats]:
    """Return deviations, their probabilities and the mass. The last node is the tail's."""
    d, masses = np.concatenate([outward_rule(0.0, side, c, kappa) for side in (True, False)], 1)
    mass = masses.sum(axis=0)
    return d, masses / mass, mass


def _log_mass(c: Floats, kappa: Floats) -> Floats:
    return np.log(whole_rule(c, kappa)[2])


def _mean_deviation(c: Floats, kappa: Floats) -> Floats:
    d, p, _ = whole_rule(c, kappa)
    return (p * d).sum(axis=0) - p[-1] / (kappa * c)


def _heights(c: Floats, kappa: Floats) -> tuple[Floats, Floats]:
    d, p, _ = whole_rule(c, kappa)
    d[-1] -= 1 / (kappa * c)  # in the tail, κq exceeds its start by a unit exponential
    return height(d, c, kappa), p


def _mean_height(c: Floats, kappa: Floats) -> Floats:
    return np.multiply(*_heights(c, kappa)).sum(axis=0)


def _height_variance(c: Floats, kappa: Floats) -> Floats:
    heights, p = _heights(c, kappa)
    return (p * (heights - (p * heights).sum(axis=0)) ** 2).sum(axis=0) + p[-1]


#: Of (c, κ): the log of the integral of exp(−κ q), then E d, E κq and Var κq.
log_mass = partial(tabulated, _log_mass)
mean_deviation = partial(tabulated, _mean_deviation)
mean_height = partial(tabulated, _mean_height)
height_variance = partial(tabulated, _height_variance)


def _moment(sign: int, order: int, c: Floats, kappa: Floats) -> Floats:
    """Return the log mean, log variance, skewness or excess kurtosis of exp(sign d).

    Central moments are integrated as such: from raw ones they would cancel for a large κ.
    """
    (d, p, _), rate = whole_rule(c, kappa), kappa * c
    if sign > 0:
        d[-1] = -np.inf  # ζ is as good as 0 all along the tail

    def average(values: Floats, n: int) -> Floats:
        growth = rate / (rate - n) if sign < 0 else 1  # of ε ** n along the tail
        return (p[:-1] * values[:-1] ** n).sum(axis=0) + p[-1] * values[-1] ** n * growth

    powers, offsets = np.exp(sign * d), np.expm1(sign * d)
    mean = average(powers, 1)
    centred = np.where(mean > 0.5, offsets - average(offsets, 1), powers - mean)
    moment = average(centred, order) if order > 1 else mean
    if order > 2:
        standardised = moment / average(centred, 2) ** (order / 2)
        return standardised - 3 if order == 4 else standardised  # the excess over a normal law's
    return np.log(moment)


_MOMENTS = {(sign, n): partial(_moment, sign, n) for sign in (1, -1) for n in range(1, 5)}


@remembered
def moment(sign: int, order: int, c: Any, kappa: Any) -> Floats:
    """Return the mean, variance, skewness or excess kurtosis of ζ ** sign, by `order`."""
    finite = kappa * c + sign * order > 0
    value = tabulated(_MOMENTS[sign, order], c, np.where(finite, kappa, 2 * order / c))
    if order <= 2:
        value = np.exp(value) * mode(c)[0] ** (sign * order)
    return np.where(finite, value, np.inf)[()]
