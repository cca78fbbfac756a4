"""The law of log ζ, and integrals over it, elementwise in the shapes c and κ.

The loss h(z) = (z − c) log z is least at z₀ = c / w, with w = ω(1 + log c). In terms of the
*deviation* d = log(ζ / z₀), the density is exp(−κ q(d)) / mass, where

    q(d) = h(z₀ eᵈ) − h(z₀) = z₀ (w A(d) + B(d)),   A = eᵈ − 1 − d,   B = (d − 1) eᵈ + 1.

A and B are never negative, so nothing cancels however large κ is. Every integral runs from a point
away from the mode, relative to the density at that point, so far tails keep all their digits.
To the right the density dies doubly exponentially. To the left it ends as exp(κ c d) times a
constant, which is integrated in closed form.

Overflow and underflow stand for their limits here. Entry points silence them with `quietly`.
"""

from collections.abc import Callable
from functools import wraps
from math import factorial
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from semilog.stats._numerics import Floats, in_blocks, increasing_root

P = ParamSpec("P")
R = TypeVar("R")

#: Integrals per block: their nodes then fit the second-level cache.
BLOCK = 128
_NEGLIGIBLE = 45.0  # a fall in log density beyond which the mass is below rounding
_NODES, _WEIGHTS = special.roots_sh_legendre(32)
_A_SERIES = [1 / factorial(n) for n in range(12, 1, -1)]  # exact to rounding for |d| < 0.3


def quietly(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` without floating-point warnings."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return wrapper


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


def distinct(c: Any, kappa: Any) -> tuple[Floats, Floats, Any]:
    """Return the distinct pairs of shapes, and each element's index among them."""
    c, kappa = np.broadcast_arrays(np.asarray(c, float), np.asarray(kappa, float))
    if c.size and (c == c.flat[0]).all() and (kappa == kappa.flat[0]).all():
        return c.flat[:1], kappa.flat[:1], np.broadcast_to(0, c.shape)
    pairs, index = np.unique(c + 1j * kappa, return_inverse=True)
    return pairs.real, pairs.imag, index.reshape(c.shape)


def per_shape(function: Callable[[Floats, Floats], Any], c: Any, kappa: Any) -> Floats:
    """Evaluate an integral once for each distinct pair of shapes."""
    c, kappa, index = distinct(c, kappa)
    return in_blocks(function, BLOCK, c, kappa)[..., index]


def log_mass(c: Any, kappa: Any) -> Floats:
    """Return the log of the integral of exp(−κ q)."""
    return per_shape(lambda c, kappa: np.log(whole_rule(c, kappa)[2]), c, kappa)


def averages(c: Any, kappa: Any) -> Floats:
    """Return E d, E κq and Var κq, stacked."""

    def integrate(c: Floats, kappa: Floats) -> list[Floats]:
        d, p, _ = whole_rule(c, kappa)
        d[-1] -= 1 / (kappa * c)  # in the tail, κq exceeds its start by a unit exponential
        heights = height(d, c, kappa)
        mean = (p * heights).sum(axis=0)
        return [(p * d).sum(axis=0), mean, (p * (heights - mean) ** 2).sum(axis=0) + p[-1]]

    return per_shape(integrate, c, kappa)


@quietly
def log_normaliser(c: ArrayLike, kappa: ArrayLike) -> Floats:
    """Return log C(c, κ), where C is the integral of exp(−κ h(ζ)) / ζ. Broadcasts."""
    c, kappa = np.asarray(c, float), np.asarray(kappa, float)
    return log_mass(c, kappa) - kappa * least_loss(c)


def kappa_from_excess(excess: ArrayLike, c: ArrayLike, weights: ArrayLike = 1.0) -> Floats:
    """Solve mean(w E q) = `excess` for κ, where row i has concentration κ w_i > 0.

    Rows lie along the first axis of `weights`. The other axes broadcast with `excess` and `c`.
    """
    rows = np.moveaxis(np.atleast_1d(np.asarray(weights, float)), 0, -1)
    excess, c, _ = np.broadcast_arrays(np.asarray(excess, float), c, rows[..., 0])
    kappa = np.where(excess <= 0, np.inf, np.where(excess == np.inf, 0.0, np.nan))
    solvable = (excess > 0) & (excess < np.inf)
    rows = np.broadcast_to(rows, (*excess.shape, rows.shape[-1]))[solvable]
    target, shape = excess[solvable], c[solvable]

    def equation(log_height: Floats, which: Any) -> tuple[Floats, Floats]:
        trial = np.exp(log_height) / target[which]
        _, mean, variance = averages(shape[which, None], trial[:, None] * rows[which])
        mean = np.mean(mean, axis=-1, where=rows[which] > 0)
        return log_height - np.log(mean), np.mean(variance, axis=-1, where=rows[which] > 0) / mean

    # The unknown is log E κq, which runs from log 1/2 (normal) to 0 (exponential), or up to
    # log log 1/c for a small c.
    start = np.full(target.size, np.log(0.5))
    kappa[solvable] = np.exp(increasing_root(equation, start, start - 3, start + 8)) / target
    return kappa[()]


@quietly
def estimate_kappa(mean_loss: ArrayLike, c: ArrayLike, weights: ArrayLike | None = None) -> Floats:
    """Return the maximum-likelihood κ, given the mean of w h(z) over the rows with w > 0.

    `mean_loss` and `c` broadcast. `weights`, of shape (N,) or (N, k), are precisions. A loss at
    its floor gives infinity.
    """
    w = np.atleast_1d(np.asarray(1.0 if weights is None else weights, float))
    floor = least_loss(np.asarray(c, float)) * w.sum(axis=0) / np.count_nonzero(w, axis=0)
    return kappa_from_excess(np.asarray(mean_loss, float) - floor, c, w)
