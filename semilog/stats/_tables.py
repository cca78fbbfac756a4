"""Costly smooth functions, evaluated from polynomial pieces that are built once and kept.

Pieces are good to about 1e-14, relative to the greater of 1 and the value. Where one cannot be made
that accurate, or would not repay its cost, the answer is NaN and the caller evaluates directly.
That choice depends only on the arguments, so a result does not depend on earlier calls.

The tables show in whole calls of ``semilog_error`` (one core of an AMD EPYC). For 100,000 points,
``cdf`` takes 17 ms with them and 680 ms without. With SciPy's ``PPoly`` reading the same pieces,
``rvs`` takes 14 ms and not 7.9. With NumPy's ``polyval2d``, ``cdf`` with a κ for each point takes
61 ms and not 30.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from math import floor, isfinite
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from semilog._validation.arrays import Floats
from semilog.stats._numerics import collapse, in_blocks, remembered

Function = Callable[..., Floats]


class _Basis:
    """Chebyshev points, and the matrices that take values there to a series, and that to powers."""

    def __init__(self, degree: int) -> None:
        self.points, self.orders = chebyshev.chebpts1(degree + 1), np.arange(degree + 1)
        self.to_series = np.linalg.inv(chebyshev.chebvander(self.points, degree)).T
        self.to_powers = np.array(
            [np.pad(chebyshev.cheb2poly([0] * n + [1]), (0, degree - n)) for n in range(degree + 1)]
        )


# A curve's pieces are cheap to halve. A surface's are not, so its degrees let most stay whole.
_CURVE, _X, _T = _Basis(10), _Basis(20), _Basis(14)
_HALVINGS = 6  # the finest piece has width 1/64; a function that needs less is evaluated directly
_TOLERANCE = 2e-13  # for the last two Chebyshev coefficients; the rest of the series is far smaller
_BLOCK = 8192  # points whose coefficients fit the second-level cache
_SURFACE_BLOCK = 4096  # likewise, for the powers of a surface
#: Integrals per block: their nodes then fit that cache.
INTEGRALS = 128
#: The evaluations that a piece of a surface takes.
PATCH_COST = _X.points.size * _T.points.size


def _horner(powers: Floats, x: Any) -> Floats:
    """Unlike `polyval` this works in place, and so is twice as quick. It overwrites `powers`."""
    value = powers[-1]
    for coefficient in powers[-2::-1]:
        value *= x
        value += coefficient
    return value


class Interpolant:
    """A function of one variable on [low, high).

    Pieces start with width 1/4 and are halved until their last Chebyshev coefficients vanish.
    All are unions of cells of one fine grid, so a point finds its piece without a search.
    """

    def __init__(self, function: Function, low: int, high: int) -> None:
        centres, pieces = np.arange(low, high, 0.25) + 0.125, []
        for level in range(2, _HALVINGS + 1):
            radius = 0.5 ** (level + 1)
            values = function(centres[:, None] + radius * _CURVE.points)
            middle = values[:, _CURVE.points.size // 2]  # taken out, so it adds no rounding error
            series = (values - middle[:, None]) @ _CURVE.to_series
            good = abs(series[:, -2:]).max(axis=1) < _TOLERANCE * np.maximum(1, abs(middle))
            powers = series @ _CURVE.to_powers / radius**_CURVE.orders
            powers[:, 0] += np.where(good, middle, np.nan)
            final = good | (level == _HALVINGS) | ~np.isfinite(values).any(axis=1)
            pieces.append(np.column_stack([np.full(good.size, radius), centres, powers])[final])
            centres = (centres[~final, None] + [-radius / 2, radius / 2]).ravel()
            if not centres.size:
                break
        table = np.concatenate(pieces)
        table = table[np.argsort(table[:, 1])]
        cells = (table[:, 0] * 2 ** (_HALVINGS + 1)).astype(int)
        self._low, self._table = low, np.repeat(table.T[1:], cells, axis=1)

    def __call__(self, x: Any) -> Floats:
        cell = np.intp((x - self._low) * 2**_HALVINGS)
        pieces = self._table.take(cell, axis=1, mode="clip")
        return _horner(pieces[1:], x - pieces[0])


@lru_cache(maxsize=128)
def _interpolant(function: Function, constants: Any, low: int, high: int) -> Interpolant:
    return Interpolant(lambda x: function(x, *constants), low, high)


def curve(function: Function, x: Floats, *constants: Any) -> Floats:
    """Return ``function(x, *constants)``, or NaN."""
    single = x.size == 1  # NumPy's scalars are ten times quicker than its smallest arrays
    least, most = (x.item(),) * 2 if single else (x.min(initial=np.inf), x.max(initial=-np.inf))
    if not isfinite(most - least):
        out, finite = np.full(x.shape, np.nan), np.isfinite(x)
        if finite.any():
            out[finite] = curve(function, x[finite], *constants)
        return out
    if most - least > 10 + x.size / 16:  # a unit of width takes 44 evaluations, but is kept
        return np.full(x.shape, np.nan)
    table = _interpolant(function, constants, floor(least), floor(most) + 1)
    return np.array(table(least), ndmin=x.ndim) if single else in_blocks(table, _BLOCK, x)


def _at_logs(log_b: Floats, function: Function, a: float) -> Floats:
    return in_blocks(function, INTEGRALS, a, np.exp(log_b))


@remembered
def _tabulated(function: Function, a: Any, b: Any) -> Any:
    if isinstance(a, float):
        out = curve(_at_logs, np.log(b), function, a)
    else:
        out = np.full(np.broadcast(a, b).shape, np.nan)
    if (rest := np.isnan(out)).any():
        pairs, index = np.unique((a + 1j * np.asarray(b))[rest], return_inverse=True)
        out[rest] = in_blocks(function, INTEGRALS, pairs.real, pairs.imag)[index]
    return out[()]


def tabulated(function: Function, a: Any, b: Any) -> Floats:
    """Return ``function(a, b)``, which takes vectors and is smooth in log b. Broadcasts.

    With a single `a` it is read from a curve. Otherwise each distinct pair is evaluated once.
    """
    out = _tabulated(function, collapse(a), collapse(b))
    shape = np.broadcast(a, b).shape
    return out if out.shape == shape else np.full(shape, out)


def groups(keys: Any, least: int) -> Iterator[Any]:
    """Yield the positions of each value that a vector holds at least `least` times."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    edges = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1], True])
    return (order[edges[i] : edges[i + 1]] for i in np.flatnonzero(np.diff(edges) >= least))


@lru_cache(maxsize=1024)
def _patch(function: Function, constants: Any, x: float, t: float, radius: float) -> Floats | None:
    """Return the coefficients of a polynomial on the square about (x, t), if one is accurate."""
    values = function(x + radius * _X.points[:, None], t + radius * _T.points, *constants)
    middle = values.flat[values.size // 2]
    series = _X.to_series.T @ (values - middle) @ _T.to_series
    if not abs(np.append(series[-2:], series[:, -2:])).max() < _TOLERANCE * max(1, abs(middle)):
        return None
    powers = _X.to_powers.T @ series @ _T.to_powers
    powers[0, 0] += middle
    return powers


def _polynomial(powers: Floats, x: Floats, t: Floats) -> Floats:
    monomials = np.ones((powers.shape[1], len(t)))
    for lower, higher in pairwise(monomials):
        np.multiply(lower, t, out=higher)
    return _horner(powers @ monomials, x)


def surface(function: Function, x: Floats, t: Floats, *constants: Any, width: float = 1) -> Floats:
    """Return ``function(x, t, *constants)`` for two finite vectors, or NaN."""
    out, radius = np.full(x.shape, np.nan), width / 2
    column, row = np.floor(x / width), np.floor(t / width)
    square = (column - column.min()) * (np.ptp(row) + 1) + (row - row.min())
    # Short integers are sorted in linear time.
    for inside in groups(square.astype(np.min_scalar_type(int(square.max()))), PATCH_COST):
        centre = column[inside[0]] * width + radius, row[inside[0]] * width + radius
        if (powers := _patch(function, constants, *centre, radius)) is not None:
            for part in np.array_split(inside, 1 + len(inside) // _SURFACE_BLOCK):
                offsets = (x[part] - centre[0]) / radius, (t[part] - centre[1]) / radius
                out[part] = _polynomial(powers, *offsets)
        elif width > 0.5**_HALVINGS:
            out[inside] = surface(function, x[inside], t[inside], *constants, width=radius)
    return out
