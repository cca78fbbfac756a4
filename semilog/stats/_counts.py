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

from semilog._validation.arrays import Floats
from semilog.stats._count_model import CountModel
from semilog.stats._covariance import Covariance, Errors
from semilog.stats._fitted import Fit
from semilog.stats._linearised import dots, heavy_slack
from semilog.stats._numerics import CACHE, blocks
from semilog.stats._quantiles import SIDES, normal, skewed
from semilog.stats._rows import times

_UNSEEN = 0.5  # counts that a column or row which got none is taken to expect: Jeffreys' half
_NEVER = 1e-12  # an expected count that stands for 0, so that 1 / μ is finite
_FAINT = 3  # standard errors above its lower bound within which a coefficient may be only noise
_CHANCE = 0.05  # how often Pearson's test finds too much scatter in true Poisson counts


def _rows(fit: Fit, theta: Floats) -> Floats:
    return (fit.X @ theta.T).T


def _columns(fit: Fit, values: Floats) -> Floats:
    return (fit.X.T @ values.T).T


class CountCovariance(Covariance):
    """The model's covariance, and unless `fisher` the sandwich too."""

    model: CountModel

    def __init__(self, fit: Fit, fisher: bool, kappa: Floats | None, n_functions: int) -> None:
        self.fit, self._n_functions = fit, n_functions
        self.model = model = CountModel(fit, kappa, fisher)
        exposures = np.where(fit.counted, fit.repeats * model.exposures(fit.precisions), 0)
        self._exposures = exposures
        totals = _columns(fit, exposures)
        #: How much of each coefficient gives one count.
        self._per_count = np.where(fit.free & (totals > 0), 1 / totals, 0)
        means, slopes, curvatures, gradient = self._score(fit.mu)
        self._measure_rows(slopes, curvatures)
        wanted = fit.on_bound.any(axis=1) | (fit.counted & (means > fit.mu)).any(axis=1)
        self.pulls = [self._pull(gradient, wanted)]

        #: For each row, the change in its slope for one count.
        self.jumps = np.where(fit.counted, curvatures / exposures, 0)
        variances = self.jumps * (fit.weights / fit.unit)
        self._dispersion = np.nan_to_num(
            np.sum(fit.weights / fit.unit / exposures, axis=1, where=fit.counted)
            / fit.counted.sum(axis=1)
        )
        self.modelled: Any = self.system.middle(variances, self._dispersion)
        self.pooled_step = self._pooled_step()
        # Where bounds have pushed a mean down, they must not shrink its variance as well.
        level = fit.mu + np.maximum(_rows(fit, self.pooled_step), 0)
        #: The counts that each row expects, and how many more H supposes.
        self.expected, self.supposed = np.where(fit.counted, exposures * [level, means - level], 0)

        #: Marks the problems whose residuals, and not the model, set the size of the noise.
        self.scattered, self.middle = np.zeros(len(fit.y), bool), self.modelled
        if not fisher:
            step = self.system.solve(*self.pulls)
            self._add_sandwich(slopes + curvatures * _rows(fit, step), variances)
        self.df = model.df = np.where(self.scattered, self.df_resid, np.inf)
        modelled = self.lone | ~self.scattered[:, None]  # these rows cost no degrees of freedom
        self.system.watch(np.False_, heavy_slack(self.leverage, self.slack, modelled))

    def _score(self, means: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Weigh the residuals by `means`. Return those, and the slopes, curvatures and gradient.

        No mean is below that of half a count in each column, or in its row if that is less.
        """
        fit, least = self.fit, _rows(self.fit, _UNSEEN * self._per_count)
        means = np.fmax(means, np.clip(least, _NEVER / self._exposures, _UNSEEN / self._exposures))
        curvatures = np.where(fit.counted, fit.weights / means, 0)
        slopes = np.where(fit.counted, curvatures * (fit.mu - fit.y), 0)
        return means, slopes, curvatures, fit.gradient + _columns(fit, slopes - fit.slopes)

    def _pooled_step(self) -> Floats:
        """Return the step with weights that do not follow the noise in the faint columns.

        Rows lose weight where an absent column has taken up a chance count. Over hundreds of such
        columns, that biases the usual step. Here the faint ones share their counts equally.
        """
        fit, rise = self.fit, self.fit.theta - self.fit.lower
        stderr = self.system.scale * np.sqrt(self._dispersion[:, None] * fit.unit)  # if alone
        faint = fit.on_bound.any(axis=1, keepdims=True) & (self._per_count > 0)
        faint &= rise < _FAINT * stderr
        if not (wanted := (faint & (rise > 0)).any(axis=1)).any():
            return np.zeros_like(rise)
        counts = np.sum(rise / self._per_count, 1, where=faint) / faint.sum(axis=1)
        change = np.where(faint, counts[:, None] * self._per_count - rise, 0)
        *_, curvatures, gradient = self._score(fit.mu + _rows(fit, change))
        return self._linearise(curvatures).solve(self._pull(gradient, wanted))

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
        pooled = times(V, (covariance.fit.theta + covariance.pooled_step)[..., None])[..., 0]
        self.centres[:] = np.minimum(self.centres[0], pooled), np.maximum(self.centres[1], pooled)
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
