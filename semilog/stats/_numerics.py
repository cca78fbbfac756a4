"""Elementwise numerical tools: evaluation in blocks, and root finding.

Overflow and underflow stand for their limits in this package. Entry points silence them with
`quietly`.

The root finder is our own because SciPy's ``find_root`` uses neither slopes nor a start. With that
one, a first ``semilog_error.ppf`` takes 18 ms and not 4.1, and the κ of a weighted fit of 200 rows
6.7 ms and not 2.1 (whole calls, on one core of an AMD EPYC).
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from semilog._validation.arrays import Floats

P = ParamSpec("P")
R = TypeVar("R")

#: Numbers that fit the second-level cache.
CACHE = 2**17
_MOST_STEPS = 200  # of root finding; bisection alone needs fewer than 70
#: Convergence is quadratic, so after a step and at a value this small the error is rounding.
_LAST_STEP, _LAST_VALUE = 1e-9, 1e-7
_SHRINKAGE = 0.7  # Newton's steps must shrink by this, or they do little better than bisection
_NARROWEST = 1e-15  # a bracket of a few units in the last place


def quietly(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` without floating-point warnings."""
    return np.errstate(all="ignore")(function)


def remembered(function: Callable[..., R]) -> Callable[..., R]:
    """Keep the results of calls that have no array among their arguments."""
    cached = lru_cache(maxsize=256)(function)

    @wraps(function)
    def wrapper(*arguments: Any) -> R:
        return (function if np.ndarray in map(type, arguments) else cached)(*arguments)

    return wrapper


def collapse(values: Any) -> Any:
    """Return one number for an array of equal ones, such as SciPy makes of a scalar shape."""
    array = np.asarray(values, float)
    same = array.size == 1 or (array.size and (array == array.flat[0]).all())
    return array.flat[0] if same else array


def blocks(count: int, size_of_each: int, numbers: int = 2**21) -> Iterator[slice]:
    """Split a range so that each part's temporary arrays hold about so many numbers."""
    step = max(1, numbers // max(size_of_each, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def in_blocks(function: Callable[..., Any], size: int, *arrays: Any) -> Floats:
    """Apply `function` to the broadcast arrays, as vectors of `size` elements, to stay in cache."""
    arrays = np.broadcast_arrays(*arrays) if len(arrays) > 1 else arrays
    flat, out = [a.reshape(-1) for a in arrays], np.empty(arrays[0].size)
    for i in range(0, out.size, size):
        out[i : i + size] = function(*(a[i : i + size] for a in flat))
    return out.reshape(arrays[0].shape)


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
    for _ in range(_MOST_STEPS):
        if not which.size:
            break
        value, slope = function(x, which)
        low, high = np.where(value < 0, x, low), np.where(value > 0, x, high)
        newton = x - value / slope
        step = abs(newton - x)
        done = (step < _LAST_STEP) & (abs(value) < _LAST_VALUE)
        trusted = done | ((low < newton) & (newton < high) & (step < _SHRINKAGE * previous))
        new = np.where(trusted, newton, (low + high) / 2)
        previous = abs(new - x)
        root[which] = new
        going = ~done & (high - low > _NARROWEST * (1 + abs(new)))
        which = which[going]
        x, low, high, previous = (a[going] for a in (new, low, high, previous))
    return root
