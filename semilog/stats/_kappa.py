"""The maximum-likelihood concentration, at which the loss's expected excess is the one found."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semilog._validation.arrays import Floats
from semilog.stats import _law
from semilog.stats._numerics import increasing_root, quietly
from semilog.stats._tables import tabulated


def _log_height(c: Floats, excess: Floats, weights: Floats | None = None) -> Floats:
    """Return log(κ excess) for vectors of problems. `weights` has a row for each."""
    w = np.ones((len(excess), 1)) if weights is None else weights

    def equation(log_height: Floats, which: Any) -> tuple[Floats, Floats]:
        counted, kappa = w[which] > 0, (np.exp(log_height) / excess[which])[:, None]
        shapes = c[which, None], np.where(counted, kappa * w[which], kappa)
        mean, variance = (
            np.mean(each(*shapes), axis=1, where=counted)
            for each in (_law.mean_height, _law.height_variance)
        )
        return log_height - np.log(mean), variance / mean

    # It runs from log 1/2 (normal) to 0 (exponential), or up to log log 1/c for a small c.
    start = np.full(len(excess), np.log(0.5))
    return increasing_root(equation, start, start - 3, start + 8)


@quietly
def estimate_kappa(excess: ArrayLike, c: float, weights: Floats | None = None) -> Floats:
    """Solve mean(w E q) = `excess` for κ, over the rows with w > 0. An excess of 0 gives infinity.

    Row i has concentration κ wᵢ. `weights` has the shape of `excess` and a last axis of rows.
    """
    excess = np.asarray(excess, float)
    kappa = np.where(excess <= 0, np.inf, np.where(excess == np.inf, 0.0, np.nan))
    solvable = (excess > 0) & (excess < np.inf)
    target = excess[solvable]
    if weights is None:
        log_height = tabulated(_log_height, c, target)
    else:
        log_height = _log_height(np.full(target.size, c), target, weights[solvable])
    kappa[solvable] = np.exp(log_height) / target
    return kappa[()]
