"""The numerical Bayes action, for many parameters at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import elementwise

from semilog.decision._beliefs import Belief, Distribution, per_parameter
from semilog.decision._draws import Draws
from semilog.losses._base import BLOCK, POSITIVE, Array, Function, Interval, Loss, refuse
from semilog.losses._integrated import Integrated
from semilog.losses._scalar import Invariant

# The extreme draws are starts too, because a loss may be infinite short of them.
LEVELS = np.array([0, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98, 1])
HUGE = 1e307  # stands for an infinite loss, at which SciPy would give up
SKETCH = np.linspace(0, 1, 201)  # the quantiles that stand in for many draws, in a first search

#: Maps actions, and the flat indices of the parameters that take them, to expected losses.
Expected = Callable[[Array, Array], Array]


def numerical_action(loss: Loss, belief: Belief, expected: Function) -> Array:
    """Minimise `expected`, which is the loss's mean under the belief."""
    domain, shape = loss.action_domain, belief.typical.shape
    if not belief.typical.size:
        return belief.typical
    if isinstance(loss, Integrated) and isinstance(belief, Draws | Distribution):
        # Fixed nodes make each step cheap. They serve if adaptive quadrature confirms their value.
        for panels in 1, 4:
            action, value = belief.by_parameter(partial(_search_nodes, loss, panels), 2**12)
            allowed = 1e-9 * abs(value) + 1e-13 * np.sqrt(abs(value))
            if np.isfinite(value).all() and (abs(expected(action) - value) <= allowed).all():
                return action
    if isinstance(loss, Invariant) and isinstance(belief, Draws):
        action = belief.by_parameter(partial(_search_draws, loss), 2**22, belief.threads)
    else:
        levels = LEVELS if isinstance(belief, Draws) else LEVELS.clip(0.02, 0.98)
        starts = np.array([belief.quantile(level) for level in levels])
        f = per_parameter(expected, starts[6])
        action = minimise(f, starts.reshape(len(LEVELS), -1), domain).reshape(shape)
    refuse("belief", np.isnan(action), f"give the expected loss a minimum in {domain}")
    return action


def _quantiles(rows: Array, weights: Array, levels: Array) -> Array:
    """One row for each level. They are only starts, so ties and rounding do not matter."""
    if weights.ndim == 1 and np.ptp(weights) == 0:
        return np.sort(rows).T[np.rint(levels * (len(weights) - 1)).astype(int)]
    order, offsets = rows.argsort(), 2 * np.arange(len(rows))
    reached = np.take_along_axis(np.broadcast_to(weights, rows.shape), order, -1).cumsum(-1)
    reached = reached / reached[:, -1:] + offsets[:, None]  # so one search serves every row
    places = np.searchsorted(reached.ravel(), levels[:, None] + offsets)
    return rows[np.arange(len(rows)), order.ravel()[places]]


def _search_draws(loss: Invariant, rows: Array, weights: Array) -> Array:
    def mean(rows: Array, weights: Array, actions: Array, index: Array) -> Array:
        step = max(BLOCK // rows.shape[1], 1)
        blocks = (slice(i, i + step) for i in range(0, len(index), step))
        values = (loss._values(rows[index[b]], actions[b, None]) for b in blocks)
        return np.concatenate([np.einsum("ij,j->i", block, weights) for block in values])

    quantiles = _quantiles(rows, weights, np.concatenate([LEVELS, SKETCH]))
    starts, sketch = quantiles[: len(LEVELS)], quantiles[len(LEVELS) :].T.copy()
    near = None
    if len(weights) > 2 * len(SKETCH) and rows.size > 2 * BLOCK:
        near = minimise(partial(mean, sketch, np.ones(len(SKETCH))), starts, loss.action_domain)
        near = near if np.isfinite(near).all() else None
    return minimise(partial(mean, rows, weights), starts, loss.action_domain, near)


def _search_nodes(loss: Integrated, panels: int, rows: Array, weights: Array) -> Array:
    """The actions and their expected losses by a fixed rule, or NaN if it would be too large."""
    if (losses := loss._by_fixed_rule(rows, panels)) is None:
        return np.full((2, len(rows)), np.nan)

    def expected(actions: Array, index: Array) -> Array:
        own = np.broadcast_to(weights, rows.shape)[index]
        return np.fmin((own * losses(actions[:, None], index)).sum(-1), np.inf)

    action = minimise(expected, _quantiles(rows, weights, LEVELS), loss.action_domain)
    lost = np.isnan(action).any()
    return np.array([action, action if lost else expected(action, np.arange(len(rows)))])


def minimise(
    expected: Expected, starts: Array, domain: Interval, near: Array | None = None
) -> Array:
    """Descend from the best of some starts, so that a lesser mode does not trap the search.

    `starts` has a column for each parameter, and `near` holds a rough answer if there is one.
    Where there is no minimum, the result is NaN.
    """
    low, high, index = domain.low, domain.high, np.arange(starts.shape[1])
    spare = (low + high) / 2 if np.isfinite(high - low) else np.clip(0, low + 1, high - 1)
    starts = np.where((low < starts) & (starts < high), starts, spare)
    if near is None:
        values = np.fmin([expected(start, index) for start in starts], np.inf)  # NaN comes last
        origin = starts[values.argmin(0), index]
    else:
        origin = near

    # The search runs on x, the distance from the origin in steps, so that it has no units.
    by_ratio, stride = domain == POSITIVE, 1 if near is None else 1 / 32
    step = np.ptp(np.log(starts[1:-1]) if by_ratio else starts[1:-1], axis=0) / 8
    step = np.where(step > 0, step, np.where(by_ratio | (origin == 0), 1, abs(origin)) / 8)
    limits = {}
    if not by_ratio:
        step = np.minimum(step, np.minimum(origin - low, high - origin) / 2)
        limits = {"xmin": (low - origin) / step, "xmax": (high - origin) / step}

    def action(x: Array, index: Array) -> Array:
        move = step[index] * x
        moved = origin[index] * np.exp(move) if by_ratio else origin[index] + move
        return np.clip(moved, *domain.extremes)

    def f(x: Array, index: Array) -> Array:
        values = expected(action(x, index), index)
        return np.where(values == np.inf, HUGE, values)

    zero = np.zeros(len(index))
    around: Any = elementwise.bracket_minimum(
        f, zero, xl0=zero - stride, xr0=zero + stride, args=(index,), maxiter=100, **limits
    )

    def remembered(x: Array, index: Array) -> Array:  # SciPy starts by asking for these again
        for point, value in zip(around.bracket, around.f_bracket, strict=True):
            if np.array_equal(x, point):
                return value
        return f(x, index)

    tolerances: Any = {"xatol": 1e-8, "xrtol": 1e-9, "frtol": 4e-16}
    found = elementwise.find_minimum(
        remembered, around.bracket, args=(index,), tolerances=tolerances
    )
    # Without a bracket the search ran to an end of the domain, which serves only if it is closed.
    falling = around.bracket[1] < 0
    at_end = ~around.success & np.where(falling, domain.low_closed, domain.high_closed)
    inside = np.where(
        around.success & found.success & (found.f_x != HUGE), action(found.x, index), np.nan
    )
    return np.where(at_end, np.where(falling, domain.low, domain.high), inside)
