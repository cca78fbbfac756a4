"""The error model of a fit: its concentration and its likelihood."""

from functools import cached_property

import numpy as np

from semilog._arrays import Floats
from semilog.stats._fitted import Fit
from semilog.stats._likelihood import log_likelihood

_TIGHTEST = 1e30  # a concentration whose errors are rounding; an exact fit has infinity


class ErrorModel:
    """κ for each problem: `given`, or else estimated on `df` residual degrees of freedom."""

    def __init__(self, fit: Fit, df: Floats, given: Floats | None) -> None:
        self.fit, self._given, self.estimated = fit, given, given is None
        self.df = df if given is None else np.full_like(df, np.inf)

    @cached_property
    def kappa(self) -> Floats:
        if self._given is not None:
            return self._given
        likeliest = self.fit.likeliest_kappa(self.fit.require_model("kappa"))
        return np.where(self.df >= 1, likeliest, np.nan)

    @property
    def unbiased_kappa(self) -> Floats:
        """κ, allowing for residuals being smaller than errors."""
        return self.kappa * (self.df / self.fit.n_obs if self.estimated else 1)

    def concentrations(self, precisions: Floats) -> Floats:
        """Return the unbiased κ of each row, with the problems first."""
        return np.minimum(self.unbiased_kappa[:, None] * precisions, _TIGHTEST)

    @cached_property
    def log_likelihood(self) -> Floats:
        fit, c = self.fit, self.fit.require_model("log_likelihood")
        kappa, floor = np.where(fit.solved, self.kappa, np.nan), fit.option("noise_floor")
        regular = np.isfinite(kappa)
        values = log_likelihood(
            (fit.y + floor).T,
            (fit.mu + floor).T,
            c=c,
            kappa=np.where(regular, kappa, 1),
            weights=fit.weights.T,
            frequency_weights=fit.frequency_weights,
        )
        return np.where(regular, values, kappa)  # infinite for an exact fit
