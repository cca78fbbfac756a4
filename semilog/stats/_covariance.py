"""The sandwich and Fisher covariances of a fit, and the width of intervals that rest on them."""

from typing import Any

import numpy as np
from scipy import special

from semilog._arrays import Floats, non_negative_number
from semilog.stats import _law
from semilog.stats._dense import DenseSystem
from semilog.stats._error_model import ErrorModel
from semilog.stats._fitted import Fit
from semilog.stats._iterative import IterativeSystem
from semilog.stats._linearised import NEGLIGIBLE, Spread, heavy_slack
from semilog.stats._tables import tabulated

#: The most coefficients for which H is inverted. Its eigenvectors then take about a second.
DENSE_LIMIT = 2000


def _log_student(alpha: Any, df: Floats) -> Floats:
    return np.log(-special.stdtrit(df, alpha / 2))


def student(df: Floats, alpha: float) -> Floats:
    """Return the t that a share `alpha` of Student's law exceeds in size."""
    if not 0 < non_negative_number("alpha", alpha) < 1:
        raise ValueError(f"alpha must lie between 0 and 1, such as 0.05 for 95%; got {alpha}.")
    df = np.minimum(df, 1e15)
    # Reading a table takes as long as SciPy does for a hundred values.
    return np.exp(tabulated(_log_student, alpha, df) if df.size > 100 else _log_student(alpha, df))


class Covariance:
    """The fit, linearised for `n_functions` functions of theta. Arrays have the problems first."""

    def __init__(self, fit: Fit, fisher: bool, kappa: Floats | None, n_functions: int) -> None:
        self.fit, self._n_functions = fit, n_functions
        self.system = system = self._linearise(fit.curvatures)
        self.rank, self._row_variances = system.rank, system.row_variances
        self.leverage = np.minimum(fit.curvatures * system.row_variances, 1)
        used = self.leverage.sum(axis=1)
        curved = {"prior", "l2"}.intersection(fit.penalties)
        self._used = used if curved else used.round()  # it is the rank
        #: The residual degrees of freedom, and those of a variance that pools every residual.
        self.df_resid = self.df = np.where(fit.solved, fit.n_obs - self._used, np.nan)
        self.model = ErrorModel(fit, self.df_resid, kappa)

        repeats = np.where(fit.counted, fit.repeats, 1)
        #: 1 − leverage, for one observation of each row.
        self.slack = slack = 1 - self.leverage / repeats
        self._lone = lone = slack < np.maximum(NEGLIGIBLE, system.rounding)
        self._noise = np.where(lone, 0, (fit.slopes / (slack * np.sqrt(fit.unit))) ** 2 / repeats)
        self._dispersion = np.where(self.df >= 1, 2 * fit.excess / self.df / fit.unit[:, 0], 0)
        if fisher:
            self._trust_the_model()
        else:
            heavy = heavy_slack(self.leverage, slack, lone)
            system.weigh(self._noise, lone, self._dispersion, heavy)

    def _linearise(self, curvatures: Floats) -> DenseSystem | IterativeSystem:
        if self.fit.theta.shape[1] <= DENSE_LIMIT:
            return DenseSystem(self.fit, curvatures)
        return IterativeSystem(self.fit, curvatures, self._n_functions)

    def _trust_the_model(self) -> None:
        fit, c = self.fit, self.fit.require_model("method='fisher'")
        kappa, concentrations = (
            np.where(np.isnan(each), 1, each)
            for each in (self.model.unbiased_kappa, self.model.concentrations(fit.precisions))
        )
        mean_ratio = _law.moment(1, 1, c, concentrations)
        information = fit.weights * (mean_ratio + c) / (fit.mu + fit.option("noise_floor")) ** 2
        information = np.where(fit.counted, information, 0)  # for each unit of κ
        self.system, self.df = self._linearise(information), self.model.df
        pooled = np.broadcast_to(np.inf, information.shape)  # every row's residual counts alike
        noise = information / (kappa[:, None] * fit.unit)
        self.system.weigh(noise, np.False_, np.zeros(len(kappa)), pooled)

    def influence(self) -> Floats:
        """Return Cook's distances."""
        distance = self._noise * self._row_variances / (self._used * self._dispersion)[:, None]
        return np.where(self._lone, np.inf, np.nan_to_num(distance))

    def degrees(self, spread: Spread) -> Floats:
        own = np.maximum((1 + spread.sums[0]) ** 2 / spread.sums[1], 1)
        return np.fmin(own, self.df[:, None])

    def multiplier(self, spread: Spread, alpha: float) -> Floats:
        """Return Student's t on the pooled degrees of freedom, or more where a few rows decide."""
        usual, df = student(self.df[:, None], alpha), self.degrees(spread)
        few = df < self.df[:, None]
        own = np.zeros_like(df)
        own[few] = student(df[few], alpha) / np.sqrt(1 + spread.sums[0][few])
        return np.maximum(usual, own)

    def unknown(self, spread: Spread) -> Any:
        """Mark the functions that have no standard error."""
        usable = self.fit.solved & (self.df >= 1)
        return spread.unidentified | spread.unchecked | ~usable[:, None]
