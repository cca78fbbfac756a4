"""The error model of the Poisson loss: what the counts are, their likelihood, and new ones."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from semilog._validation.arrays import Floats
from semilog.stats._error_model import TIGHTEST, ErrorModel
from semilog.stats._fitted import Fit
from semilog.stats._quantiles import SIDES, normal, skewed, student

_FLOAT32 = 1e-6  # the relative error of a product of a rate and its exposure, at worst
_NEARLY = 0.01  # the distance from a whole number beyond which no rounding is excused


def _all_whole(values: Floats, counted: Any, error: float = 0) -> Any:
    near = abs(values - values.round()) <= np.minimum(error * values, _NEARLY)
    return np.all(near, axis=1, where=counted)


class CountModel(ErrorModel):
    """y times a row's exposure is a Poisson count.

    The exposure is κ w if κ is given. Otherwise it is 1 if y holds whole numbers, not all 0, and
    else w. If w y is not whole either, y is not `known` to be counts, and residuals give its scale.
    """

    estimated = False

    def __init__(self, fit: Fit, given: Floats | None, trusted: bool) -> None:
        self.fit, self._kappa = fit, np.ones(len(fit.y)) if given is None else given
        self._unweighted = _all_whole(fit.y, fit.counted) & (given is None)
        self._unweighted &= np.any(fit.y > 0, axis=1, where=fit.counted)
        no_residuals = fit.n_obs <= fit.free.sum(axis=1) - fit.has_total
        self.known = self._unweighted | (trusted or given is not None) | ~fit.solved
        self.known |= _all_whole(fit.precisions * fit.y, fit.counted, _FLOAT32)
        self.known |= no_residuals & (not fit.regularised)
        size = np.sum(fit.weights * fit.y, axis=1, where=fit.counted)
        self._scale = np.where(self.known, 1, fit.n_obs / (2 * fit.excess + size / TIGHTEST))
        #: By what factor the residuals exceed the model's variance, and its degrees of freedom.
        self.dispersion, self.df = np.ones(len(fit.y)), np.full(len(fit.y), np.inf)

    @property
    def kappa(self) -> Floats:
        return self._kappa

    def _stated(self, precisions: Floats) -> Floats:
        return np.where(self._unweighted[:, None], 1, self._kappa[:, None] * precisions)

    def exposures(self, precisions: Floats) -> Floats:
        return self._stated(precisions) * self._scale[:, None]

    @cached_property
    def log_likelihood(self) -> Floats:
        fit, exposures = self.fit, self._stated(self.fit.precisions)
        with np.errstate(all="ignore"):
            counts, means = exposures * fit.y, exposures * fit.mu
            logs = special.xlogy(counts, means) - means - special.gammaln(counts + 1)
            total = np.sum(fit.repeats * logs, axis=1, where=fit.counted)
        return np.where(fit.solved, total, np.nan)

    def add_noise(self, centres: Floats, ends: Floats, precisions: Floats, alpha: float) -> Floats:
        exposures, own = self.exposures(precisions), abs(ends - centres)
        # After no events the fitted mean is 0, but the next count's variance is not.
        means = centres + np.maximum(ends - centres, 0) / normal(alpha)
        size = self.dispersion[:, None] / exposures
        noise = size * skewed(means / size, SIDES * means / size, alpha)
        noise *= student(self.df[:, None], alpha) / normal(alpha)
        ends = centres + SIDES * np.hypot(own, noise)
        low, high = np.where(self.known[:, None], (ends * exposures).round() / exposures, ends)
        return np.stack([np.fmax(low, 0) + 0.0, np.fmin(high, np.inf)])
