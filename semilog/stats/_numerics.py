"""Elementwise numerical tools: evaluation in blocks, and root finding.

Overflow and underflow stand for their limits in this package. Entry points silence them with
`quietly`.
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
