"""Refitting under random row weights, as one batch for the solver."""

from typing import Any

import numpy as np
from scipy import special

from semilog._arrays import Floats
from semilog._problem import Problem
from semilog.stats._fitted import Fit
from semilog.stats._numerics import blocks

_FEW = 5  # degrees of freedom below which reweighting the rows cannot imitate the noise


def refit(fit: Fit, slack: Floats, chosen: Any, count: int, seed: Any) -> Floats:
    """Return `count` replicates of the chosen coefficients, with shape (k, m, count).

    Each observation's weight is multiplied by a gamma variate of mean 1. Unlike resampling, that
    never drops a row, so what the data identify stays identified. Its variance is 1 / slack², for
    slack = 1 − leverage, which makes up for residuals being smaller than errors, as HC3 does.
    """
    (k, n), p, rng = fit.y.shape, fit.theta.shape[1], np.random.default_rng(seed)
    # A shape far below 1 would give weights that all but drop their rows.
    shapes = np.where(fit.counted, fit.repeats, 1) * np.maximum(slack, 0.5) ** 2
    units = fit.weights / shapes
    replicates = np.full((k * count, len(chosen)), np.nan)
    wanted = np.flatnonzero(fit.solved.repeat(count))
    for part in blocks(len(wanted), max(n, p)):
        origin = wanted[part] // count
        options: dict[str, Any] = {
            name: values[:, origin] if values.ndim == 2 else values
            for name, values in fit.problem._options.items()
            if name in ("offset", "noise_floor", "low", "high")
        }
        if "low" in options:
            options["prediction_bounds"] = options.pop("low"), options.pop("high")
        if fit.has_total:
            options["total"] = np.broadcast_to(fit.option("total"), (k, 1))[origin, 0]
        weights = rng.standard_gamma(shapes[origin])
        weights *= units[origin]
        problem = Problem(
            fit.X,
            np.where(fit.counted, fit.y, np.nan)[origin].T,
            loss=fit.problem._loss,
            weights=weights.T,
            lower=fit.lower[origin].T,
            upper=fit.upper[origin].T,
            n_threads=fit.threads,
            **options,
        )
        replicates[wanted[part]] = problem.solve(theta0=fit.theta[origin].T).theta[chosen].T
    return replicates.reshape(k, count, len(chosen)).mT


def interval(
    replicates: Floats, theta: Floats, alpha: float, t: Floats, df: Floats, stderr: Floats
) -> tuple[Floats, Floats]:
    """Return percentiles, widened as `t` widens the normal. `df` and `stderr` are HC3's."""
    if replicates.shape[2] < (needed := round(2 / alpha) - 1):
        raise ValueError(f"alpha={alpha} needs n_resamples of at least {needed}.")
    tails = np.quantile(replicates, [alpha / 2, 1 - alpha / 2], 2, method="weibull")
    low, high = theta + (tails - theta) * t / -special.ndtri(alpha / 2)
    least = np.where(df < _FEW, t * stderr, -np.inf)
    return np.minimum(low, theta - least), np.maximum(high, theta + least)
