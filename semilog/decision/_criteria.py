"""Gelfand and Ghosh's criteria for choosing a model, from posterior predictive draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semilog.decision._actions import as_belief, best_action, mean_loss, take_labels
from semilog.decision._labelled import Axes
from semilog.losses import Deviance, DevianceCriterion, ExponentialFamily


@dataclass(frozen=True, eq=False)
class Criterion:
    """A model's least expected loss. Smaller is better.

    For replicates in a DataArray, each attribute is a DataArray.

    Attributes
    ----------
    value : float or ndarray
        ``fit + penalty``.
    fit : float or ndarray
        What the distance between the predictions and the data adds.
    penalty : float or ndarray
        The least expected deviance of the replicates alone: their spread.
    action : ndarray
        The compromise between predictions and data that attains `value`.
    """

    value: Any
    fit: Any
    penalty: Any
    action: Any


def deviance_criterion(
    replicates: Any,
    data: ArrayLike,
    deviance: Deviance | str | ExponentialFamily,
    *,
    k: float = 1.0,
    weights: ArrayLike | None = None,
    axis: Axes = None,
) -> Criterion:
    """Minimise ``Σ E D(Z, a) + k D(data, a)`` over a, for replicates Z of the data.

    Parameters
    ----------
    replicates : array_like of shape (n_draws, n), xarray.DataArray or scipy.stats distribution
        The posterior predictive distribution.
    data : array_like of shape (n,)
        The observations.
    deviance : Deviance, str or ExponentialFamily
        D, or its family.
    k : float, default: 1
        The positive weight of the observations.
    weights, axis
        As in `bayes_action`.

    Returns
    -------
    Criterion
    """
    named, replicates, weights, axis = take_labels(replicates, weights, axis)
    data = named.pair("data", data)
    loss = DevianceCriterion(data, deviance, k)
    unit = loss.deviance
    with np.errstate(all="ignore"):
        belief = as_belief(loss, replicates, weights, axis, data=data)
        centre, action = best_action(unit, belief), best_action(loss, belief)
        penalty = mean_loss(unit, belief, centre)
        if unit.shift == "zeros" or not unit._built_in:
            moved = mean_loss(unit, belief.broadcast(action.shape), action) - penalty
        else:  # E D(Z, a) = E D(Z, E Z) + D(E Z, a), so nothing need cancel
            moved = unit(centre, action)
    fit, penalty = (moved + k * unit(loss.data, action)).sum(-1), penalty.sum(-1)
    value, fit, penalty = (named.put_on(part, 1) for part in (fit + penalty, fit, penalty))
    return Criterion(value, fit, penalty, named.put_on(action))


def l_measure(
    replicates: Any,
    data: ArrayLike,
    *,
    k: float = 1.0,
    weights: ArrayLike | None = None,
    axis: Axes = None,
) -> Criterion:
    """Return the L-measure: the penalty ``Σ Var Z`` plus the fit ``k/(1 + k) Σ (E Z - data)²``.

    Parameters
    ----------
    replicates, data, k, weights, axis
        As in `deviance_criterion`, of which this is the normal case.

    Returns
    -------
    Criterion

    Examples
    --------
    >>> from semilog import decision
    >>> result = decision.l_measure([[1, 4], [3, 8]], [2, 2])
    >>> print(result.value, result.fit, result.penalty)
    13.0 8.0 5.0
    """
    return deviance_criterion(replicates, data, "normal", k=k, weights=weights, axis=axis)
