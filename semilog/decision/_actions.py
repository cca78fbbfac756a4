"""Bayes actions and expected losses: closed forms where they exist, numerical ones elsewhere."""

from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import wrightomega

from semilog import losses
from semilog._validation.frames import axes_of
from semilog._validation.labels import check_labels
from semilog.decision._beliefs import (
    Belief,
    Distribution,
    Future,
    Joint,
    LogRatio,
    RatioLog,
)
from semilog.decision._draws import Draws, as_draws
from semilog.decision._labelled import Axes, Labels, Unlabelled, is_xarray
from semilog.decision._search import numerical_action
from semilog.losses._base import (
    REAL,
    Array,
    Loss,
    common_shape,
    operand,
    refuse,
)
from semilog.losses._deviance import _Anchored
from semilog.losses._integrated import Integrated
from semilog.losses._multivariate import whiten
from semilog.losses._scalar import Invariant, cost_at
from semilog.losses._variables import as_frozen


def bayes_action(
    loss: Loss, belief: Any, *, weights: ArrayLike | None = None, axis: Axes = None
) -> Any:
    """Return the action with the least expected loss.

    Parameters
    ----------
    loss : Loss
        A loss from `semilog.losses`.
    belief : array_like, xarray.DataArray or scipy.stats distribution
        Draws of the truth, or its distribution. Other axes, or a distribution's arrays of
        parameters, are separate truths, except for those that a vector or matrix loss takes.
    weights : array_like, optional
        The draws' weights, on any scale, with the axes in `axis`. A draw of weight 0 is ignored,
        whatever it holds.
    axis : int, str or tuple of them, optional
        The axes, or a DataArray's dimensions, that run over the draws. By default the first, but
        "chain" and "draw" (or "sample") if a DataArray has them.

    Returns
    -------
    float, ndarray or DataArray
        One action for each truth. A DataArray keeps its other dimensions and their labels.

    Raises
    ------
    InfiniteMomentError
        If the action needs a moment that the distribution lacks.
    ValueError
        If the expected loss has no minimum, or the belief lies outside its domain.

    Examples
    --------
    >>> from semilog import decision, losses
    >>> print(decision.bayes_action(losses.Semilog(), [1, 2, 4]).round(6))
    1.598078
    """
    named, belief, weights, axis = take_labels(belief, weights, axis)
    with np.errstate(all="ignore"):
        action = best_action(loss, as_belief(loss, belief, weights, axis))
    refuse("belief", ~np.isfinite(action), "have moments within the range of floating point")
    return named.put_on(np.array(action)[()])


def expected_loss(
    loss: Loss,
    belief: Any,
    action: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    axis: Axes = None,
) -> Any:
    """Return the loss of an action, averaged over a belief about the truth.

    Parameters
    ----------
    loss, belief, weights, axis
        As in `bayes_action`.
    action : array_like
        It broadcasts against one draw, so a grid of actions gives a curve. Between DataArrays it
        does so by the names of the dimensions.

    Returns
    -------
    float, ndarray or DataArray
        The expected loss of each action.

    Raises
    ------
    InfiniteMomentError
        If the expectation under a distribution is infinite.

    Examples
    --------
    >>> from scipy import stats
    >>> from semilog import decision, losses
    >>> decision.expected_loss(losses.Squared(), stats.norm(1, 2), [0, 1, 2])
    array([5., 4., 5.])
    """
    named, belief, weights, axis = take_labels(belief, weights, axis)
    action = named.pair("action", action, own_axes=isinstance(loss, losses.ConfidenceSet))
    with np.errstate(all="ignore"):
        checked = as_belief(loss, belief, weights, axis, action=action)
        losses_shape = np.shape(loss(checked.typical, action))  # this also checks the action
        if isinstance(loss, losses.ConfidenceSet) and loss.contains:
            losses_shape = ()  # only the user's function knows how truths and sets line up
        else:
            action = np.asarray(action, float)
        one_truth = checked.typical.shape[checked.typical.ndim - loss.truth_ndim :]
        value = mean_loss(loss, checked.broadcast(losses_shape + one_truth), action)
    refuse("the expected loss", np.isnan(value), "be a number")
    return named.put_on(np.asarray(value)[()], loss.truth_ndim)


def take_labels(belief: Any, weights: Any, axis: Axes) -> tuple[Unlabelled, Any, Any, Any]:
    """Split a DataArray into its labels and the draws, weights and axis of a plain array."""
    if not is_xarray(belief):
        return Unlabelled(belief), belief, weights, axis
    named = Labels(belief, axis)
    return named, belief.data, named.weights(weights), named.axis


def as_belief(
    loss: Loss, belief: Any, weights: ArrayLike | None, axis: Any, **paired: Any
) -> Belief:
    """Check a user's belief against the loss's domain, and the labels of what it is paired with."""
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be an object from semilog.losses, such as Squared(): {loss!r}.")
    if not (callable(getattr(belief, "rvs", None)) or callable(getattr(belief, "icdf", None))):
        draws = as_draws(loss, np.asarray(operand("belief", belief)), weights, axis)
        if axes := axes_of(belief)[0]:
            drawn = np.atleast_1d(axis or 0) % len(axes)
            check_labels("belief", [axes[i] for i in drawn], "weights", axes_of(weights)[0])
            axes = [own for i, own in enumerate(axes) if i not in drawn]
            for name, other in paired.items():
                check_labels("belief", axes, name, axes_of(other)[0])
        return draws
    if weights is not None or axis not in (None, 0):
        raise ValueError("weights and axis describe draws. Leave them out for a distribution.")
    univariate = hasattr(as_frozen(belief), "ppf")
    if callable(belief):
        if not univariate or belief.numargs:
            raise TypeError("belief must be frozen: call the distribution with its parameters.")
        belief = belief()
    if hasattr(getattr(belief, "dist", None), "xk"):  # rv_discrete(values=...)
        table = belief.dist
        return as_draws(loss, table.xk + (belief.support()[0] - table.xk[0]), table.pk, 0)
    result: Belief
    if univariate:
        result = Distribution(belief)
        result.quadrature.check_support("belief", loss.truth_domain)
    else:
        result = Joint(belief)
        if result.unbounded and loss.truth_domain != REAL:
            raise ValueError(f"belief must have its support in {loss.truth_domain}.")
    if loss.truth_ndim == 2 and not getattr(result, "matrices", False):
        raise TypeError("belief must be draws of matrices, a Wishart or an inverse Wishart.")
    if loss.truth_ndim:
        loss._check_truth("belief", result.typical)
    return result


def best_action(loss: Loss, belief: Belief) -> Array:
    """The Bayes action. Moments are taken about a typical value, so that no unit overflows."""
    typical = belief.typical
    # A test has only two actions to compare, whatever a subclass makes them cost.
    if not (loss._built_in or isinstance(loss, losses.ZeroOne)):
        return _searched_action(loss, belief)
    match loss:
        case losses.Deviance():
            return deviance_action(loss, belief, typical, 0.0)
        case _Anchored() if not loss.deviance._built_in:
            shape = common_shape(belief=typical.shape, data=loss.data.shape)
            entries = partial(_anchored_entries, loss, belief.broadcast(shape))
            return numerical_action(loss.deviance, belief, entries, shape)
        case _Anchored():
            share = loss.data_weight / (loss.data_weight + loss.truth_weight)
            return deviance_action(loss.deviance, belief, loss.data, share)
        case (
            losses.Squared()
            | losses.ScaleEntropy()
            | losses.Poisson()
            | losses.ExponentialFamily()
            | losses.Quadratic()
            | losses.CovarianceSquared()
            | losses.Stein()
        ):
            return belief.mean()
        case losses.ReverseEntropy():
            return belief.harmonic_mean()
        case losses.Semilog() | losses.ModifiedSemilog():
            unit, c = belief.harmonic_mean(), loss.parameter  # in this unit E[1/t] = 1
            q = -belief.mean_of(RatioLog(), unit, "E[log(t) / t]")
            return unit * (c / wrightomega(1 - q + np.log(c)))
        case losses.Relative():
            unit = belief.harmonic_mean()
            return unit / (1 + belief.mean_of(loss, unit, "E[1/t²]"))
        case losses.ScaleSquared():
            unit = belief.mean()
            return unit * (1 + belief.mean_of(loss, unit, "E[t²]"))
        case losses.LogQuadratic():
            third = np.exp(belief.mean_of(LogRatio(), typical, "E[log t]") / -3)
            return typical * third * third * third  # the whole factor could overflow
        case losses.Linex():
            return belief.exponential_mean(loss.k)
        case losses.WeightedSquared(weight):
            if callable(weight):
                return belief.tilted_mean(partial(cost_at, "weight", weight))
            return belief.mean()
        case losses.Linear(k0, k1):
            if callable(k0) or callable(k1):
                return belief.balance(partial(cost_at, "k0", k0), partial(cost_at, "k1", k1))
            short, over = Fraction(float(k0)), Fraction(float(k1))  # their own sum could overflow
            return belief.quantile(float(short / (short + over)))
        case losses.ZeroOne():
            keep, reject = (mean_loss(loss, belief, action) for action in (0.0, 1.0))
            return (reject < keep * (1 - 1e-12)).astype(int)  # rounding must not break a tie
        case losses.Summed():
            return best_action(loss.loss, belief)
        case losses.Predictive(inner) if isinstance(inner, losses.ZeroOne) or (
            inner._built_in and not isinstance(inner, Invariant)
        ):
            return best_action(inner, Future(loss, belief))
        case losses.NormalEntropy():
            _check_deviations(belief)
            mean = belief.mean()
            spread = np.hypot(mean[..., 1], np.sqrt(belief.variance().sum(-1)))
            return np.stack([mean[..., 0], spread], -1)
        case losses.CovarianceRelative():
            return _relative_covariance(belief)
        case losses.ConfidenceSet() | losses.EigenvalueRatio():
            raise ValueError(
                f"{type(loss).__name__} has no Bayes action: a larger action never loses more. "
                "Compare given actions with expected_loss or risk."
            )
    return _searched_action(loss, belief)


def _searched_action(loss: Loss, belief: Belief) -> Array:
    if loss.truth_ndim or isinstance(loss, losses.ConfidenceSet):
        raise TypeError(
            f"{type(loss).__name__} has no known Bayes action, and the numerical search takes "
            "losses of single numbers. Minimise expected_loss yourself."
        )
    return numerical_action(loss, belief, partial(mean_loss, loss, belief), belief.typical.shape)


def mean_loss(loss: Loss, belief: Belief, action: Any) -> Array:
    """The expected loss, for a belief already broadcast against the action."""
    if not loss._built_in:
        return belief.mean_of(loss, action, "The expected loss")
    match loss:
        case losses.Summed():
            return mean_loss(loss.loss, belief, action).sum(-1)
        case _Anchored():
            return _anchored_entries(loss, belief, action).sum(-1)
        case Integrated():
            return belief.expect(lambda t: loss._values(t, action), "The expected loss", (action,))
    if not isinstance(belief, Draws):
        match loss:
            case losses.Squared():
                return loss(belief.mean(), action) + belief.variance()
            case losses.Deviance("normal"):
                return loss(belief.mean(), action) + np.multiply(loss.weight, belief.variance())
            case losses.Quadratic():
                spread = (belief.covariance() @ loss.root * loss.root).sum((-2, -1))
                return loss(belief.mean(), action) + spread
            case losses.CovarianceSquared():
                return loss(belief.mean(), action) + belief.variance().sum((-2, -1))
            case losses.CovarianceRelative():
                inverse, covariance = np.linalg.inv(action), belief.covariance(2)
                covariance = covariance.reshape(belief.typical.shape * 2)
                spread = np.einsum("ijkl,...jk,...li->...", covariance, inverse, inverse)
                return loss(belief.mean(), action) + spread
            case losses.Stein() if isinstance(belief, Joint):
                return loss(belief.mean(), action) + belief.log_det_gap()
            case losses.NormalEntropy():
                _check_deviations(belief)
                mean, b = belief.mean(), action[..., 1]
                gap = belief.expect(lambda t: np.log(np.where([0, 1], t / mean, 1)), "E[log σ]")[
                    ..., 1
                ]
                return loss(mean, action) + belief.variance().sum(-1) / (2 * b * b) - gap
            case losses.Linex():
                belief.exponential_mean(loss.k)  # its check sees tails where exp(k t) overflows
    return belief.mean_of(loss, action, "The expected loss")


def _anchored_entries(loss: _Anchored, belief: Belief, action: Any) -> Array:
    from_truth = mean_loss(loss.deviance, belief, action) if loss.truth_weight else 0
    return loss.truth_weight * from_truth + loss.data_weight * loss.deviance(loss.data, action)


def deviance_action(deviance: losses.Deviance, belief: Belief, data: Array, share: float) -> Array:
    """The Bayes action for the belief mixed with a point at `data`, which has the given share."""
    shape = common_shape(belief=belief.typical.shape, data=data.shape)
    if share == 1:
        return np.broadcast_to(data, shape)
    mean = (1 - share) * belief.mean() + share * data
    if deviance.shift != "zeros":
        return np.clip(mean, *deviance.action_domain.extremes)
    # With P(0) = zeros, the derivative vanishes where a² + ((1 - zeros) / 2 - mean) a = mean / 2.
    zeros = (1 - share) * belief.expect(lambda t: 1.0 * (t == 0), "P(0)") + share * (data == 0)
    half = (mean - (1 - zeros) / 2) / 2
    return half + np.hypot(half, np.sqrt(mean / 2))


def _check_deviations(belief: Belief) -> None:
    """One family for both the mean and the deviation must keep the deviation positive."""
    if isinstance(belief, Joint):
        belief._unavailable()
    if isinstance(belief, Distribution):
        refuse("belief", belief.quadrature.ends[0, ..., 1] < 0, "keep the deviation positive")


def _relative_covariance(belief: Belief) -> Array:
    """Solve E[Σ P Σ] = E[Σ], which is linear in P = inv(S), in units where E[Σ] = I."""
    mean = belief.mean()
    stack, p = mean.shape[:-2], mean.shape[-1]
    factor = np.linalg.cholesky(mean)
    if isinstance(belief, Draws):
        covariance = Draws(whiten(belief.values, factor), belief.weights, True).covariance(2)
    else:
        covariance = whiten(belief.covariance(2), np.kron(factor, factor))
    system = covariance.reshape(*stack, p, p, p, p).swapaxes(-3, -2).reshape(covariance.shape)
    identity = np.broadcast_to(np.eye(p).reshape(-1, 1), (*stack, p * p, 1))
    inverse = np.linalg.solve(system + np.eye(p * p), identity).reshape(mean.shape)
    lost = np.linalg.eigvalsh(inverse)[..., 0] <= 0
    refuse("belief", lost, "give CovarianceRelative a positive definite minimum")
    action = factor @ np.linalg.solve(inverse, factor.mT)
    return (action + action.mT) / 2
