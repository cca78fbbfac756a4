"""The error models of fits: their concentration, likelihood, information and new observations.

In each, the density of y is proportional to exp(−κ w loss), so the fit is maximum likelihood.
The model of counts is in `_count_model`.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from semilog._validation.arrays import Floats
from semilog.stats import _law, _scores
from semilog.stats._fitted import Fit
from semilog.stats._kappa import estimate_kappa
from semilog.stats._likelihood import log_likelihood
from semilog.stats._numerics import collapse, quietly
from semilog.stats._quantiles import SIDES, normal, student

#: The c of each loss whose error model is `semilog_error`.
SHAPES = {"semilog": 1.0, "modified": 2.0}
TIGHTEST = 1e30  # a concentration whose relative errors are rounding; an exact fit has infinity


def without_likelihood(fit: Fit, of_ratios: bool = False) -> list[str]:
    """Name whatever keeps a fit from being maximum likelihood under an error model."""
    modelled = [*SHAPES] if of_ratios else [*SHAPES, "squared", "poisson"]
    obstacles = [] if fit.loss.name in modelled else [f"loss={fit.loss.name!r}"]
    if fit.has("prediction_bounds"):
        obstacles.append("prediction_bounds")
    return obstacles + fit.penalties


def require_likelihood(fit: Fit, purpose: str, of_ratios: bool = False) -> None:
    if obstacles := without_likelihood(fit, of_ratios):
        likelihood = "a likelihood of relative errors" if of_ratios else "a likelihood"
        raise ValueError(
            f"{purpose} needs {likelihood}, and a fit with "
            f"{' and '.join(obstacles)} has none here. The default standard errors, conf_int and "
            "fitted_interval need none."
        )


@quietly
def likeliest_kappa(fit: Fit, c: float) -> Floats:
    unequal = fit.precisions is fit.weights
    return estimate_kappa(fit.excess / fit.n_obs, c, fit.weights if unequal else None)


class ErrorModel(ABC):
    """What every model gives. Arrays have the problems first."""

    estimated: bool  # whether κ counts as a parameter

    @property
    @abstractmethod
    def kappa(self) -> Floats: ...

    @property
    @abstractmethod
    def log_likelihood(self) -> Floats: ...

    @abstractmethod
    def add_noise(self, centres: Floats, ends: Floats, precisions: Floats, alpha: float) -> Floats:
        """Widen intervals for μ, which reach from `centres` to `ends`, to intervals for y."""


class ContinuousModel(ErrorModel):
    """κ for each problem: `given`, or else estimated on `df` residual degrees of freedom."""

    def __init__(self, fit: Fit, df: Floats, given: Floats | None) -> None:
        self.fit, self._given, self.estimated = fit, given, given is None
        self.df = df if given is None else np.full_like(df, np.inf)

    @abstractmethod
    def _likeliest_kappa(self) -> Floats: ...

    @abstractmethod
    def _log_likelihood(self, kappa: Floats) -> Floats: ...

    @abstractmethod
    def information(self) -> Floats:
        """Return each row's expected curvature, which is its information for each unit of κ."""

    @cached_property
    @quietly
    def kappa(self) -> Floats:
        if self._given is not None:
            return self._given
        return np.where(self.df >= 1, self._likeliest_kappa(), np.nan)

    @property
    def unbiased_kappa(self) -> Floats:
        """κ, allowing for residuals being smaller than errors."""
        return self.kappa * (self.df / self.fit.n_obs if self.estimated else 1)

    @cached_property
    @quietly
    def log_likelihood(self) -> Floats:
        kappa = np.where(self.fit.solved, self.kappa, np.nan)
        regular = np.isfinite(kappa)
        values = self._log_likelihood(np.where(regular, kappa, 1))
        return np.where(regular, values, kappa)  # infinite for an exact fit


class RatioModel(ContinuousModel):
    """y = μ ε, with ε from `semilog_error`."""

    @property
    def _c(self) -> float:
        return SHAPES[self.fit.loss.name]

    def _likeliest_kappa(self) -> Floats:
        return likeliest_kappa(self.fit, self._c)

    def _concentrations(self, precisions: Floats) -> Floats:
        return np.minimum(self.unbiased_kappa[:, None] * precisions, TIGHTEST)

    def _log_likelihood(self, kappa: Floats) -> Floats:
        fit, floor = self.fit, self.fit.option("noise_floor")
        return log_likelihood(
            (fit.y + floor).T,
            (fit.mu + floor).T,
            c=self._c,
            kappa=kappa,
            weights=fit.weights.T,
            frequency_weights=fit.frequency_weights,
        )

    def information(self) -> Floats:
        fit, c, kappa = self.fit, self._c, self._concentrations(self.fit.precisions)
        mean_ratio = _law.moment(1, 1, c, np.where(np.isnan(kappa), 1, kappa))
        information = fit.weights * (mean_ratio + c) / (fit.mu + fit.option("noise_floor")) ** 2
        return np.where(fit.counted, information, 0)

    def second_order_bias(self, leverage: Floats, dispersion: Floats) -> Floats:
        """Return H times the bias of an unbounded fit, by Cox and Snell's formula.

        It is small beside one coefficient's error, but with large relative errors it adds up over
        many columns. Least squares has none, nor has the step for counts: both are linear in y.
        """
        fit, c, z = self.fit, self._c, self.fit.loss.best_ratio  # z stands for E ζ
        slopes = dispersion * leverage / (fit.mu + fit.option("noise_floor"))
        return (1.5 * z + c) / (z + c) * (fit.X.T @ np.where(fit.counted, slopes, 0).T).T

    def add_noise(self, centres: Floats, ends: Floats, precisions: Floats, alpha: float) -> Floats:
        c, kappa, u = self._c, self._concentrations(precisions), normal(alpha)
        known, widening = ~np.isnan(kappa), student(self.df[:, None], alpha) / u
        scores, kappa = np.array([0, u, -u])[:, None, None], collapse(np.where(known, kappa, 1))
        logs = np.where(known, -_scores.deviation(scores, c, kappa), np.nan)  # of ε
        # On a log scale, the error and the fit's own uncertainty add in quadrature.
        error, own = widening * (logs[1:] - logs[0]), np.fmin(abs(np.log(ends / centres)), np.inf)
        further = error * abs(error) / (np.hypot(error, own) + own + np.finfo(float).tiny)
        low, high = ends * np.exp(logs[0] + further) / _law.mode(c)[0]
        return np.stack([np.fmax(low, 0), np.fmin(high, np.inf)])


class NormalModel(ContinuousModel):
    """y = μ + e, with e normal of variance 1 / (2 κ w)."""

    def _likeliest_kappa(self) -> Floats:
        return self.fit.n_obs / (2 * self.fit.excess)

    def _log_likelihood(self, kappa: Floats) -> Floats:
        fit = self.fit
        logs = np.log(kappa[:, None] * fit.precisions / np.pi)
        return np.sum(fit.repeats * logs, axis=1, where=fit.counted) / 2 - kappa * fit.excess

    def information(self) -> Floats:
        return self.fit.curvatures

    def add_noise(self, centres: Floats, ends: Floats, precisions: Floats, alpha: float) -> Floats:
        sigma = (2 * self.unbiased_kappa[:, None] * precisions) ** -0.5
        margins = np.hypot(ends - centres, student(self.df[:, None], alpha) * sigma)
        return np.where(np.isnan(margins), SIDES * np.inf, centres + SIDES * margins)
