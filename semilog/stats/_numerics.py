"""Elementwise numerical tools: evaluation in blocks, root finding and interpolation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from semilog._arrays import Floats


def in_blocks(function: Callable[..., Any], size: int, *arrays: Any) -> Floats:
    """Apply `function` to the broadcast arrays, `size` elements at a time, to stay in cache.

    It gets 1-D blocks, and may stack several results along a first axis.
    """
    arrays = tuple(np.broadcast_arrays(*(np.asarray(a, float) for a in arrays)))
    flat = [a.reshape(-1) for a in arrays]
    starts = range(0, max(flat[0].size, 1), size)
    out = np.concatenate([function(*(a[i : i + size] for a in flat)) for i in starts], axis=-1)
    return out.reshape(out.shape[:-1] + arrays[0].shape)


def increasing_root(
    function: Callable[[Floats, NDArray[np.intp]], tuple[Floats, Floats]],
    start: Floats,
    low: Floats,
    high: Floats,
) -> Floats:
    """Solve many equations by Newton's method, bisecting where it misbehaves.

    ``function(x, which)`` returns the values and slopes of the equations numbered `which`.
    The unknowns must vary on a scale of about 1.
    """
    root = x = np.clip(start, low, high)
    which: NDArray[np.intp] = np.arange(x.size)
    previous = 2 * (high - low)
    for _ in range(200):  # bisection alone needs fewer than 70
        if not which.size:
            break
        value, slope = function(x, which)
        low, high = np.where(value < 0, x, low), np.where(value > 0, x, high)
        newton = x - value / slope
        # Convergence is quadratic, so the error after a step this small is rounding.
        done = (abs(newton - x) < 1e-9) & (abs(value) < 1e-7)
        trusted = done | ((low < newton) & (newton < high) & (abs(newton - x) < 0.7 * previous))
        new = np.where(trusted, newton, (low + high) / 2)
        previous = abs(new - x)
        root[which] = new
        going = ~done & (high - low > 1e-15 * (1 + abs(new)))
        which = which[going]
        x, low, high, previous = (a[going] for a in (new, low, high, previous))
    return root


_DEGREE = 10
_HALVINGS = 6
_POINTS = chebyshev.chebpts1(_DEGREE + 1)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_POINTS, _DEGREE)).T
_TO_POWERS = np.array(
    [np.pad(chebyshev.cheb2poly([0] * n + [1]), (0, _DEGREE - n)) for n in range(_DEGREE + 1)]
)


class Interpolant:
    """A smooth function on [low, high) as polynomial pieces, good to about 1e-14.

    Pieces start with width 1 and are halved until their last Chebyshev coefficients vanish.
    All are unions of cells of one fine grid, so a point finds its piece without a search.
    A piece that never gets accurate evaluates to NaN.
    """

    def __init__(self, function: Callable[[Floats], Floats], low: int, high: int) -> None:
        centres, pieces = np.arange(low, high) + 0.5, []
        for level in range(_HALVINGS + 1):
            radius = 0.5 ** (level + 1)
            values = function(centres[:, None] + radius * _POINTS)
            middle = values[:, _DEGREE // 2]  # taken out, so that it adds no rounding error
            series = (values - middle[:, None]) @ _TO_CHEBYSHEV
            good = abs(series[:, -2:]).max(axis=1) < 2e-13 * np.maximum(1, abs(middle))
            powers = series @ _TO_POWERS / radius ** np.arange(_DEGREE + 1)
            powers[:, 0] += np.where(good, middle, np.nan)
            final = good | (level == _HALVINGS) | ~np.isfinite(values).any(axis=1)
            pieces.append(np.column_stack([centres, np.full(good.size, radius), powers])[final])
            centres = (centres[~final, None] + [-radius / 2, radius / 2]).ravel()
            if not centres.size:
                break
        table = np.concatenate(pieces)
        table = table[np.argsort(table[:, 0])]
        table = np.repeat(table, (table[:, 1] * 2 ** (_HALVINGS + 1)).astype(int), axis=0)
        self._low = low
        self._centres, _, *self._powers = np.ascontiguousarray(table.T)

    def __call__(self, x: Floats) -> Floats:
        cell = ((x - self._low) * 2**_HALVINGS).astype(np.intp)
        offset = x - self._centres.take(cell, mode="clip")
        value = self._powers[-1].take(cell, mode="clip")
        for coefficients in self._powers[-2::-1]:
            value *= offset
            value += coefficients.take(cell, mode="clip")
        return value
