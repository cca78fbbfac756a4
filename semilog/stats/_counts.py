"""Inference under the Poisson loss, where the size of the noise is known and counts may be few.

The observed curvature y / μ² is 0 at a zero count, so H takes the expected one, w / μ. With it, the
unbounded step makes each function of theta a weighted sum of the counts, Σ aᵢ nᵢ. Each end of its
interval is a quantile of the shifted gamma law with variance V = Σ aᵢ² Enᵢ and scale Σ aᵢ³ Enᵢ / V,
after one more count is put in the row that would move that end furthest. For a plain sum of counts
this is Garwood's exact interval, and for unequal weights it is like Fay and Feuer's.

The sandwich is used where it is the larger. It is the unbiased HC2 while the residuals agree with
the model. Once they scatter more than that, it is HC3 with Student's t, as for any other loss.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from semilog._arrays import Floats
from semilog.stats._covariance import Covariance, Errors
from semilog.stats._error_model import TIGHTEST, ErrorModel
from semilog.stats._fitted import Fit
from semilog.stats._linearised import dots, heavy_slack, times
from semilog.stats._numerics import CACHE, blocks
from semilog.stats._quantiles import SIDES, normal, skewed, student

_UNSEEN = 0.5  # counts that a column or row which got none is taken to expect: Jeffreys' half
_NEVER = 1e-12  # an expected count that stands for 0, so that 1 / μ is finite
_CHANCE = 0.05  # how often Pearson's test finds too much scatter in true Poisson counts
_FLOAT32 = 1e-6  # the relative error of a product of a rate and its exposure, at worst
_NEARLY = 0.01  # the distance from a whole number beyond which no rounding is excused


def _all_whole(values: Floats, counted: Any, error: float = 0) -> Any:
    near = abs(values - values.round()) <= np.minimum(error * values, _NEARLY)
    return np.all(near, axis=1, where=counted)


class CountModel(ErrorModel):
    """y times a row's exposure is a Poisson count.

    The exposure is κ w if κ is given. Otherwise it is 1 if y holds whole numbers, and else w. If
    w y is not whole either, y is not `known` to be counts, and the residuals give its scale.
    """

    estimated = False

    def __init__(self, fit: Fit, given: Floats | None, trusted: bool) -> None:
        self.fit, self._kappa = fit, np.ones(len(fit.y)) if given is None else given
        self._unweighted = _all_whole(fit.y, fit.counted) & (given is None)
        no_residuals = fit.n_obs <= fit.free.sum(axis=1) - fit.has_total
        self.known = self._unweighted | (trusted or given is not None) | ~fit.solved
        self.known |= _all_whole(fit.precisions * fit.y, fit.counted, _FLOAT32)
        self.known |= no_residuals & (not {"prior", "l2"}.intersection(fit.penalties))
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


class CountCovariance(Covariance):
    """The model's covariance, and unless `fisher` the sandwich too."""

    model: CountModel

    def __init__(self, fit: Fit, fisher: bool, kappa: Floats | None, n_functions: int) -> None:
        self.fit, self._n_functions = fit, n_functions
        self.model = model = CountModel(fit, kappa, fisher)
        exposures = fit.repeats * model.exposures(fit.precisions)
        means = np.fmax(fit.mu, self._least_means(exposures))
        curvatures = np.where(fit.counted, fit.weights / means, 0)
        slopes = np.where(fit.counted, curvatures * (fit.mu - fit.y), 0)
        self._measure_rows(slopes, curvatures)
        gradient = fit.gradient + (fit.X.T @ (slopes - fit.slopes).T).T
        raised = (fit.counted & (means > fit.mu)).any(axis=1)
        self.pulls = [self._pull(gradient, fit.on_bound.any(axis=1) | raised)]

        #: For each row, the change in its slope for one count, and the counts that the fit expects.
        self.jumps = np.where(fit.counted, curvatures / exposures, 0)
        self.expected = np.where(fit.counted, exposures * fit.mu, 0)
        #: The counts that H supposes besides.
        self.supposed = np.where(fit.counted, exposures * (means - fit.mu), 0)
        variances = self.jumps * (fit.weights / fit.unit)
        self._dispersion = np.nan_to_num(
            np.sum(fit.weights / fit.unit / exposures, axis=1, where=fit.counted)
            / fit.counted.sum(axis=1)
        )
        self.modelled: Any = self.system.middle(variances, self._dispersion)
        self.scattered, self.middle = np.zeros(len(fit.y), bool), self.modelled
        if not fisher:
            step = self.system.solve(*self.pulls)
            self._add_sandwich(slopes + curvatures * (fit.X @ step.T).T, variances)
        self.df = model.df = np.where(self.scattered, self.df_resid, np.inf)
        pooled = self.lone | ~self.scattered[:, None]
        self.system.watch(np.False_, heavy_slack(self.leverage, self.slack, pooled))

    def _least_means(self, exposures: Floats) -> Floats:
        """Return μ for half a count in each column, but at most half a count in any row."""
        fit = self.fit
        totals = (fit.X.T @ np.where(fit.counted, exposures, 0).T).T
        theta = np.where(fit.free & (totals > 0), _UNSEEN / totals, 0)
        return np.clip((fit.X @ theta.T).T, _NEVER / exposures, _UNSEEN / exposures)

    def _add_sandwich(self, slopes: Floats, variances: Floats) -> None:
        """`slopes` are those after the step: at a bound, a row of leverage 1 has a residual too."""
        fit, df = self.fit, self.df_resid
        scores = slopes / np.sqrt(variances) / np.sqrt(fit.unit)
        pearson = np.sum(scores**2, axis=1, where=variances > 0)
        self.scattered = ~self.model.known | ((df >= 1) & (special.chdtrc(df, pearson) < _CHANCE))
        self.model.dispersion = factor = np.where(self.scattered & (df >= 1), pearson / df, 1)
        self._dispersion = self._dispersion * factor
        noise = self._hc3(slopes) * np.where(self.scattered[:, None], 1, self.slack)
        noise = np.where(self.lone, factor[:, None] * variances, noise)
        self.middle = self.system.middle(noise, self._dispersion)

    def errors(self, V: Any) -> "CountErrors":
        return CountErrors(self, V)


class CountErrors(Errors):
    """The uncertainty of functions that are weighted sums of counts."""

    def __init__(self, covariance: CountCovariance, V: Any) -> None:
        super().__init__(covariance, V)
        self._covariance, self._known = covariance, covariance.model.known[:, None]
        self._modelled = covariance.system.left(V, self.spread, covariance.modelled)
        self._variances = abs(dots(self._modelled, self.spread.right))
        self.factors = self.completed(*self.factors)

    def _in_model_units(self, left: Floats, right: Floats) -> Floats:
        return np.where(self._variances > 0, abs(dots(left, right)) / self._variances, 1)

    def completed(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        """Add as much of the model's covariance as brings each variance up to the model's."""
        missing = self._known * np.maximum(1 - self._in_model_units(left, right), 0)
        share = np.sqrt(missing)[..., None]
        return (
            np.concatenate([left, share * self._modelled], axis=2),
            np.concatenate([right, share * self.spread.right], axis=2),
        )

    @cached_property
    def _shape(self) -> Floats:
        """The largest steps down and up for one count, then Σ a² `supposed` and Σ a³ `expected`.

        The unit is the model's standard error.
        """
        covariance, (k, m) = self._covariance, self._variances.shape
        X, unit = covariance.fit.X, np.where(self._variances > 0, self._variances**-0.5, 0)
        responses = covariance.system.responses(self.spread) * unit[..., None]
        out, n = np.empty((4, k, m)), X.shape[0]
        for some in blocks(k, m * n, CACHE):
            for part in blocks(m, n, max(CACHE, 32 * n)):
                images = times(X, responses[some, part].mT).mT
                a = np.multiply(images, covariance.jumps[some, None], order="C")
                squares = a * a
                out[:, some, part] = (
                    -a.min(axis=2, initial=0),
                    a.max(axis=2, initial=0),
                    np.vecdot(squares, covariance.supposed[some, None]),
                    np.vecdot(squares * a, covariance.expected[some, None]),
                )
        return out

    def margins(self, alpha: float) -> Floats:
        widening, ratio = (
            self.multiplier(alpha) / normal(alpha),
            self._in_model_units(*self.factors),
        )
        # Counts that scatter r times as much as Poisson's behave as if they came r at a time.
        clump = np.where(self._covariance.scattered[:, None], ratio, 1)
        jump, (supposed, third) = clump * self._shape[:2], self._shape[2:]
        variance = np.maximum(ratio - supposed, 0) + jump**2
        beyond = skewed(variance, 2 * (SIDES * clump**2 * third + jump**3), alpha)
        return SIDES * (jump + widening * beyond) * np.sqrt(self._variances)

    def resampling_falls_short(self) -> Any:
        return np.True_  # equal counts give equal refits, and zeros give no sign of what may come
