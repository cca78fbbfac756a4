"""The sandwich and Fisher covariances of a fit, and the intervals that rest on them."""

from functools import cached_property
from typing import Any

import numpy as np

from semilog._validation.arrays import Floats
from semilog.stats._dense import DenseSystem
from semilog.stats._error_model import (
    ContinuousModel,
    ErrorModel,
    NormalModel,
    RatioModel,
    without_likelihood,
)
from semilog.stats._fitted import Fit
from semilog.stats._iterative import IterativeSystem
from semilog.stats._linearised import NEGLIGIBLE, dots, heavy_slack
from semilog.stats._quantiles import SIDES, student
from semilog.stats._rows import times

#: The most coefficients for which H is inverted. Its eigenvectors then take about a second.
DENSE_LIMIT = 2000
_FEW = 20  # degrees of freedom below which the bootstrap needs help: alone, at 6 it covers 92%


class Covariance:
    """The fit, linearised for `n_functions` functions of theta. Arrays have the problems first.

    Attributes
    ----------
    system, middle
        H⁺, and the middle of the sandwich.
    pulls
        Vectors that H⁺ turns into the step theta would take without its bounds: −g, and for
        relative errors also that less the step's bias. Intervals reach round theta and each step.
    df_resid, df
        The residual degrees of freedom, and those of a variance that pools every residual.
    slack, lone
        1 − leverage, for one observation of each row, and where that is 0.
    """

    model: ErrorModel
    pulls: list[Floats]

    def __init__(self, fit: Fit, fisher: bool, kappa: Floats | None, n_functions: int) -> None:
        self.fit, self._n_functions = fit, n_functions
        self._measure_rows(fit.slopes, fit.curvatures)
        self.df = self.df_resid
        self._dispersion = np.where(self.df >= 1, 2 * fit.excess / self.df / fit.unit[:, 0], 0)
        kind = NormalModel if fit.loss.name == "squared" else RatioModel
        self.model = model = kind(fit, self.df_resid, kappa)
        if fisher:
            self._trust(model)
        else:
            self.middle: Any = self.system.middle(self._noise, self._dispersion)
            self.system.watch(self.lone, heavy_slack(self.leverage, self.slack, self.lone))
        self.pulls = []
        if (held := fit.on_bound.any(axis=1)).any():
            self.pulls.append(self._pull(fit.gradient, held))
            if isinstance(model, RatioModel) and not without_likelihood(fit):
                bias = model.second_order_bias(self.leverage, self._dispersion[:, None] * fit.unit)
                self.pulls.append(self._pull(fit.gradient + bias, held))

    def _linearise(self, curvatures: Floats) -> DenseSystem | IterativeSystem:
        if self.fit.theta.shape[1] <= DENSE_LIMIT:
            return DenseSystem(self.fit, curvatures)
        return IterativeSystem(self.fit, curvatures, self._n_functions)

    def _measure_rows(self, slopes: Floats, curvatures: Floats) -> None:
        """Invert H, and find each row's leverage and the variance of its slope."""
        fit = self.fit
        self.system = system = self._linearise(curvatures)
        self.rank, self._row_variances = system.rank, system.row_variances
        self.leverage = np.minimum(curvatures * system.row_variances, 1)
        used = self.leverage.sum(axis=1)
        self._used = used if fit.regularised else used.round()  # it is the rank
        self.df_resid = np.where(fit.solved, fit.n_obs - self._used, np.nan)
        self.slack = 1 - self.leverage / np.where(fit.counted, fit.repeats, 1)
        self.lone = self.slack < np.maximum(NEGLIGIBLE, system.rounding)
        self._noise = self._hc3(slopes)

    def _hc3(self, slopes: Floats) -> Floats:
        noise = (slopes / (self.slack * np.sqrt(self.fit.unit))) ** 2 / self.fit.repeats
        return np.where(self.fit.counted & ~self.lone, noise, 0)

    def _trust(self, model: ContinuousModel) -> None:
        information, kappa, self.df = model.information(), model.unbiased_kappa, model.df
        if information is not self.fit.curvatures:
            self.system = self._linearise(information)
        noise = information / (np.where(np.isnan(kappa), 1, kappa)[:, None] * self.fit.unit)
        self.middle = self.system.middle(noise, np.zeros(len(kappa)))
        self.system.watch(np.False_, np.broadcast_to(np.inf, noise.shape))  # residuals count alike

    def _pull(self, gradient: Floats, wanted: Any) -> Floats:
        """Return −g without the linear penalty, so that the step undoes that bias."""
        fit = self.fit
        moving = fit.free & (wanted & fit.solved)[:, None]
        return np.where(moving, fit.penalty_slope - gradient, 0)

    def influence(self) -> Floats:
        """Return Cook's distances."""
        distance = self._noise * self._row_variances / (self._used * self._dispersion)[:, None]
        return np.where(self.lone, np.inf, np.nan_to_num(distance))

    def errors(self, V: Any) -> "Errors":
        return Errors(self, V)


class Errors:
    """The uncertainty of m linear functions of theta, in arrays of shape (k, m).

    Attributes
    ----------
    centres
        The lesser and the greater of their values before and after the steps, on a first axis.
    factors
        `left` and `right`, with ``left @ right.mT`` their covariance.
    unknown
        Marks those that have no standard error.
    """

    def __init__(self, covariance: Covariance, V: Any) -> None:
        fit, system, self._pooled = covariance.fit, covariance.system, covariance.df[:, None]
        self.spread = spread = system.spread(V)
        self.factors = system.left(V, spread, covariance.middle), spread.right
        self.centres = np.stack([times(V, fit.theta[..., None])[..., 0]] * 2)
        if covariance.pulls:
            steps = system.steps(spread, np.stack(covariance.pulls, axis=2))
            self.centres += steps.min(axis=2, initial=0), steps.max(axis=2, initial=0)
        usable = fit.solved[:, None] & (self._pooled >= 1)
        self.unknown = spread.unidentified | spread.unchecked | ~usable

    @cached_property
    def df(self) -> Floats:
        own = np.maximum((1 + self.spread.sums[0]) ** 2 / self.spread.sums[1], 1)
        return np.fmin(own, self._pooled)

    def multiplier(self, alpha: float) -> Floats:
        """Return Student's t on the pooled degrees of freedom, or more where a few rows decide."""
        usual, few = student(self._pooled, alpha), self.df < self._pooled
        own = np.zeros_like(self.df)
        own[few] = student(self.df[few], alpha) / np.sqrt(1 + self.spread.sums[0][few])
        return np.maximum(usual, own)

    def margins(self, alpha: float) -> Floats:
        """Return what to add to the two `centres` for the two ends of the intervals."""
        return SIDES * self.multiplier(alpha) * np.sqrt(abs(dots(*self.factors)))

    def completed(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        """Add to a covariance that rests on residuals whatever is known without them."""
        return left, right

    def resampling_falls_short(self) -> Any:
        """Mark the functions whose noise cannot be imitated by reweighting the rows."""
        return self.df < _FEW
