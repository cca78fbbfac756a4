"""The numerical Bayes action, for all parameters at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import elementwise

from semilog.decision._beliefs import Belief, per_parameter
from semilog.losses._base import POSITIVE, Array, Interval, refuse

LEVELS = np.array([0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98])


def minimise(expected: Callable[[Array], Array], belief: Belief, domain: Interval) -> Array:
    """Descend from the best of some quantiles, so that a lesser mode does not trap the search."""
    starts, low, high = belief.quantile(LEVELS), domain.low, domain.high
    spare = (low + high) / 2 if np.isfinite(high - low) else np.clip(0, low + 1, high - 1)
    starts = np.where((low < starts) & (starts < high), starts, spare)
    best = np.argmin([expected(start) for start in starts], axis=0, keepdims=True)
    if by_ratio := domain == POSITIVE:
        starts, low = np.log(starts), -np.inf

    # The search runs on x, the distance from the best start in steps, so that it has no units.
    origin, step = np.take_along_axis(starts, best, 0)[0], np.ptp(starts, axis=0) / 8
    step = np.where(step > 0, step, np.where(origin, abs(origin) / 8, 1))
    step = np.minimum(step, np.minimum(origin - low, high - origin) / 2)

    def action(x: Array) -> Array:
        moved = origin + step * x
        return np.clip(np.exp(moved) if by_ratio else moved, *domain.extremes)

    zero = np.zeros(origin.shape)
    f = per_parameter(lambda x: expected(action(x)), zero)
    index = (np.arange(origin.size).reshape(origin.shape),)
    limits = {"xmin": (low - origin) / step, "xmax": (high - origin) / step}
    around: Any = elementwise.bracket_minimum(
        f, zero, xl0=zero - 1, xr0=zero + 1, args=index, maxiter=100, **limits
    )
    found = elementwise.find_minimum(
        f, around.bracket, args=index, tolerances={"xatol": 1e-8, "xrtol": 1e-9, "frtol": 4e-16}
    )
    # Without a bracket the search ran to an end of the domain, which serves only if it is closed.
    falling = around.bracket[1] < 0
    at_end = ~around.success & np.where(falling, domain.low_closed, domain.high_closed)
    lost = ~(at_end | (around.success & found.success))
    refuse("belief", lost, f"give the expected loss a minimum in {domain}")
    return np.where(at_end, np.where(falling, domain.low, domain.high), action(found.x))
