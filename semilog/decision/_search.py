"""The numerical Bayes action, for many parameters at once."""

from functools import partial

import numpy as np

from semilog.decision._beliefs import Belief, Distribution, per_parameter
from semilog.decision._draws import Draws
from semilog.decision._minimum import INTEGRATED, SUMMED, minimise
from semilog.losses._base import BLOCK, Array, Function, Loss
from semilog.losses._integrated import Integrated
from semilog.losses._scalar import Invariant

# The extreme draws are starts too, because a loss may be infinite short of them.
LEVELS = np.array([0, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98, 1])
SKETCH = np.linspace(0, 1, 201)  # the quantiles that stand in for many draws, in a first search


def numerical_action(
    loss: Loss, belief: Belief, expected: Function, shape: tuple[int, ...]
) -> Array:
    """Minimise `expected`, the loss's mean under the belief, over actions of the given shape."""
    domain = loss.action_domain
    if 0 in shape:
        return np.empty(shape)
    known = loss if loss._built_in else None
    if isinstance(known, Integrated) and isinstance(belief, Draws | Distribution):
        # Fixed nodes make each step cheap. They serve if adaptive quadrature confirms their value.
        for panels in 1, 4:
            action, value = belief.by_parameter(partial(_search_nodes, known, panels), 2**12)
            allowed = 1e-9 * abs(value) + 1e-13 * np.sqrt(abs(value))
            if np.isfinite(value).all() and (abs(expected(action) - value) <= allowed).all():
                return action
    if isinstance(known, Invariant) and isinstance(belief, Draws):
        action = belief.by_parameter(partial(_search_draws, known), 2**22, belief.threads)
    else:
        levels = LEVELS if isinstance(belief, Draws) else LEVELS.clip(0.02, 0.98)
        starts = np.array([np.broadcast_to(belief.quantile(level), shape) for level in levels])
        summed = isinstance(belief, Draws) and not isinstance(loss, Integrated)
        action = minimise(
            per_parameter(expected, np.clip(starts[6], *domain._interior)),
            starts.reshape(len(LEVELS), -1),
            domain,
            SUMMED if summed else INTEGRATED,
        ).reshape(shape)
    if np.isnan(action).any():
        place = np.argwhere(np.isnan(action))[0].tolist() or ""
        raise ValueError(
            f"There is no Bayes action under belief{place}: the expected loss does not reach a "
            f"minimum in {domain}, or rounding or NaN hides it. Check that the loss rises on both "
            "sides of the truth, or compare given actions with expected_loss."
        )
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
    search, near = (starts, loss.action_domain, SUMMED), None
    if len(weights) > 2 * len(SKETCH) and rows.size > 2 * BLOCK:
        near = minimise(partial(mean, sketch, np.ones(len(SKETCH))), *search)
        near = near if np.isfinite(near).all() else None
    return minimise(partial(mean, rows, weights), *search, near)


def _search_nodes(loss: Integrated, panels: int, rows: Array, weights: Array) -> Array:
    """The actions and their expected losses by a fixed rule, or NaN if it would be too large."""
    if (losses := loss._by_fixed_rule(rows, panels)) is None:
        return np.full((2, len(rows)), np.nan)

    def expected(actions: Array, index: Array) -> Array:
        own = np.broadcast_to(weights, rows.shape)[index]
        return np.fmin((own * losses(actions[:, None], index)).sum(-1), np.inf)

    action = minimise(expected, _quantiles(rows, weights, LEVELS), loss.action_domain, INTEGRATED)
    lost = np.isnan(action).any()
    return np.array([action, action if lost else expected(action, np.arange(len(rows)))])
