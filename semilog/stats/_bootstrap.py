"""Refitting under random row weights, as one batch for the solver."""

from typing import Any

import numpy as np

from semilog._validation.arrays import Floats
from semilog.stats._covariance import Covariance, Errors
from semilog.stats._numerics import blocks
from semilog.stats._quantiles import SIDES, normal


def refit(covariance: Covariance, errors: Errors, chosen: Any, count: int, seed: Any) -> Floats:
    """Return refits of the chosen coefficients, before and after their unbounded steps.

    The shape is (2, k, m, count). A bound pushes a refit as it pushed the fit, so percentiles of
    the refits themselves would hold that bias twice.

    Each observation's weight is multiplied by a gamma variate of mean 1. Unlike resampling, that
    never drops a row, so what the data identify stays identified. Its variance is 1 / slack², for
    slack = 1 − leverage, which makes up for residuals being smaller than errors, as HC3 does.
    """
    fit, responses = covariance.fit, covariance.system.responses(errors.spread)
    (k, n), p, rng = fit.y.shape, fit.theta.shape[1], np.random.default_rng(seed)
    # A shape far below 1 would give weights that all but drop their rows.
    shapes = np.where(fit.counted, fit.repeats, 1) * np.maximum(covariance.slack, 0.5) ** 2
    units = fit.weights / shapes
    refits = np.full((2, k * count, len(chosen)), np.nan)
    wanted = np.flatnonzero(fit.solved.repeat(count))
    for part in blocks(len(wanted), max(n, p)):
        places = wanted[part]
        origin = places // count
        weights = rng.standard_gamma(shapes[origin])
        weights *= units[origin]
        np.copyto(weights, fit.weights[origin], where=covariance.lone[origin])  # no error shows
        problem = fit.reweighted(origin, weights)
        theta = problem.solve(theta0=fit.theta[origin].T).theta.T
        refits[:, places] = theta[:, chosen]
        free = fit.free[origin]
        held = (free & ((theta == fit.lower[origin]) | (theta == fit.upper[origin]))).any(axis=1)
        if held.any():
            gradients = np.where(free, problem.gradient(theta.T).T, 0)
            for each in np.unique(origin[held]):
                same = held & (origin == each)
                refits[1, places[same]] -= gradients[same] @ responses[each].T
    return refits.reshape(2, k, count, len(chosen)).mT


def margins(deviations: Floats, errors: Errors, usual: Floats, alpha: float) -> Floats:
    """Return percentiles of the `deviations` of freed refits, widened as t widens the normal.

    Where reweighting cannot imitate the noise they are at least the `usual` margins.
    """
    if deviations.shape[2] < (needed := round(2 / alpha) - 1):
        raise ValueError(f"alpha={alpha} needs n_resamples of at least {needed}.")
    tails = np.quantile(deviations, [alpha / 2, 1 - alpha / 2], 2, method="weibull")
    sizes = SIDES * tails * errors.multiplier(alpha) / normal(alpha)
    return SIDES * np.maximum(sizes, np.where(errors.resampling_falls_short(), SIDES * usual, 0))
