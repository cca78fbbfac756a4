"""What users read of an inference: its numbers, with the problems last."""

from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semilog._validation.arrays import Floats, whole_number
from semilog.stats import _bootstrap, _prediction
from semilog.stats._counts import CountCovariance
from semilog.stats._covariance import Covariance
from semilog.stats._error_model import require_likelihood, without_likelihood
from semilog.stats._fitted import Fit
from semilog.stats._linearised import dots
from semilog.stats._numerics import quietly
from semilog.stats._summary import FLAGS, summarise

_METHODS = {"hc3": "HC3 sandwich", "fisher": "Fisher information", "bootstrap": "bootstrap"}


def covariance_of(fit: Fit, fisher: bool, kappa: Floats | None, n_functions: int) -> Covariance:
    """Linearise a fit in the way that suits its loss."""
    kind = CountCovariance if fit.loss.name == "poisson" else Covariance
    return kind(fit, fisher, kappa, n_functions)


class Inference:
    """What :func:`infer` returns, for m chosen coefficients.

    For a batch, every number and array gains a last axis that runs over the problems. `kappa`,
    `log_likelihood`, `aic`, `bic` and `prediction_interval` raise a ValueError if the fit has no
    likelihood.

    Attributes
    ----------
    theta, stderr : ndarray of shape (m,)
        A standard error is NaN where the data give none, and `flags` says why.
    names : list
        The chosen columns' names or, if they have none, positions.
    n_obs, df_resid : float
        The observations that count, and their number less the sum of their leverages.
    replicates : ndarray of shape (m, n_resamples) or None
        The bootstrap's refits.
    method : str
    """

    @quietly
    def __init__(
        self, fit: Fit, method: str, chosen: Any, kappa: Any, n_resamples: int, rng: Any
    ) -> None:
        self._fit, self._chosen, self.method = fit, chosen, method
        self.names = chosen.tolist() if fit.names is None else [fit.names[j] for j in chosen]
        self._covariance = covariance = covariance_of(fit, method == "fisher", kappa, len(chosen))
        self._errors = errors = covariance.errors(chosen)
        self._fixed, self._factors = ~fit.free[:, chosen], errors.factors
        self._deviations = self.replicates = None
        if method == "bootstrap":
            refits, freed = _bootstrap.refit(covariance, errors, chosen, n_resamples, rng)
            self.replicates = fit.public(refits)
            self._deviations = freed - freed.mean(axis=2, keepdims=True)
            centred = self._deviations / np.sqrt(n_resamples - 1)
            self._factors = errors.completed(centred, centred)
        self._unknown = errors.unknown & ~(self._fixed & fit.solved[:, None])
        stderr = np.where(self._fixed, 0, np.sqrt(abs(dots(*self._factors))))
        self._stderr = np.where(self._unknown, np.nan, stderr)
        self.theta, self.stderr = fit.public(fit.theta[:, chosen]), fit.public(self._stderr)
        self.n_obs, self.df_resid = fit.public(fit.n_obs), fit.public(covariance.df_resid)

    @cached_property
    @quietly
    def cov(self) -> Floats:
        """The covariance, with shape (m, m)."""
        cov = self._factors[0] @ self._factors[1].mT
        cov = (cov + cov.mT) / 2
        cov[self._fixed] = cov.mT[self._fixed] = 0
        cov[self._unknown] = cov.mT[self._unknown] = np.nan
        return self._fit.public(cov)

    @cached_property
    def flags(self) -> Any:
        """For each coefficient, ``""`` or the reason why it needs care.

        The reasons are ``"on a bound"``, ``"fixed"``, ``"not identified"``, ``"leverage 1"``,
        ``"no residuals"`` and ``"not solved"``.
        """
        fit, spread = self._fit, self._errors.spread
        reasons = [
            ~fit.solved[:, None], self._fixed, spread.unidentified,
            ~(self._covariance.df >= 1)[:, None], spread.unchecked, fit.on_bound[:, self._chosen],
        ]  # fmt: skip
        return self._fit.public(np.select(reasons, list(FLAGS), ""))

    @cached_property
    @quietly
    def df(self) -> Floats:
        """The degrees of freedom of each standard error.

        They are few, and the interval is wider, if a few rows decide the coefficient. Above 100,
        where they hardly matter, they are rough. They are infinite if the noise's size is known.
        """
        return self._fit.public(np.where(self._unknown | self._fixed, np.nan, self._errors.df))

    @cached_property
    def leverage(self) -> Floats:
        """Each row's leverage."""
        return self._where_solved(self._covariance.leverage)

    @cached_property
    @quietly
    def influence(self) -> Floats:
        """Each row's Cook's distance, which is infinite at leverage 1."""
        return self._where_solved(self._covariance.influence())

    def _where_solved(self, rows: Floats) -> Floats:
        return self._fit.public(np.where(self._fit.solved[:, None], rows, np.nan))

    @property
    def kappa(self) -> Any:
        """The concentration: as given, or else its maximum-likelihood estimate (1 for Poisson)."""
        return self._fit.public(self._model("kappa").kappa)

    @property
    def log_likelihood(self) -> Any:
        """The log-likelihood of y at `theta` and `kappa`."""
        return self._fit.public(self._model("log_likelihood").log_likelihood)

    @property
    def aic(self) -> Any:
        """Akaike's criterion. It counts the identified directions of θ, and κ if estimated."""
        return self._criterion("aic", 2)

    @property
    @quietly
    def bic(self) -> Any:
        """Schwarz's criterion, with the same count as `aic`."""
        return self._criterion("bic", np.log(self._fit.n_obs))

    def _model(self, purpose: str) -> Any:
        require_likelihood(self._fit, purpose)
        return self._covariance.model

    def _criterion(self, name: str, price: Any) -> Any:
        rank, model = self._covariance.rank, self._model(name)
        return self._fit.public(price * (rank + model.estimated) - 2 * model.log_likelihood)

    @quietly
    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Return intervals of confidence 1 − `alpha`, with shape (m, 2).

        They stay inside the bounds, and span them where there is no standard error.
        """
        fit, errors = self._fit, self._errors
        margins = errors.margins(alpha)
        if self._deviations is not None:
            margins = _bootstrap.margins(self._deviations, errors, margins, alpha)
        low, high = errors.centres + np.where(np.isnan(self._stderr), np.nan, margins)
        lower, upper = (bound[:, self._chosen] for bound in fit.reachable())
        return fit.public(np.stack([np.fmax(low, lower), np.fmin(high, upper)], axis=2))

    @quietly
    def fitted_interval(
        self, X: Any, alpha: float = 0.05, *, offset: ArrayLike | None = None
    ) -> Floats:
        """Return confidence intervals for ``X @ theta + offset``, with shape (n, 2).

        Arguments are as in `prediction_interval`. A row's interval can be narrow even if the
        coefficients in it are not identified. The bootstrap's are those of HC3.
        """
        X, offset = self._fit.match(X=X, offset=offset)
        _, (low, high) = _prediction.fitted(self._covariance, X, alpha, offset)
        return self._fit.public(np.stack([low, high], axis=2))

    @quietly
    def prediction_interval(
        self,
        X: Any,
        alpha: float = 0.05,
        *,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        noise_floor: ArrayLike | None = None,
    ) -> Floats:
        """Return intervals that hold a new observation with probability 1 − `alpha`.

        They combine the error model's quantiles with the uncertainty of θ and κ. For counts
        their ends are counts too.

        Parameters
        ----------
        X : array, sparse matrix, data frame or LinearOperator, shape (n, p)
            The new rows, with all p columns.
        alpha : float, default 0.05
        weights, offset, noise_floor : float or array_like of shape (n,) or (n, k), optional
            Those of the new rows. Each is needed if the problem gave its rows their own, except
            for frequency weights.

        Returns
        -------
        ndarray of shape (n, 2)
        """
        new = self._fit.match(X=X, weights=weights, offset=offset, noise_floor=noise_floor)
        model = self._model("prediction_interval")
        ends = _prediction.observed(self._covariance, model, alpha, *new)
        return self._fit.public(np.moveaxis(ends, 0, 2))

    def summary(self, alpha: float = 0.05, *, problem: Any = 0) -> str:
        """Return a table of the coefficients, with a note on anything that needs care.

        `problem` chooses one of a batch: by position, or by a name that is not an integer.
        """
        targets = self._fit.targets
        if targets is not None and not isinstance(problem, Integral):
            if targets.count(problem) != 1:
                raise ValueError(f"problem is {problem!r}, which does not name one column of y.")
            problem = targets.index(problem)
        if whole_number("problem", problem, least=0) >= len(self._fit.y):
            raise ValueError(f"problem must be below {len(self._fit.y)}, got {problem}.")
        return self._summary(alpha, problem)

    def _summary(self, alpha: float, k: int) -> str:
        fit = self._fit

        def pick(values: Any) -> Any:
            return values[..., k] if fit.batched else values

        target = "" if fit.targets is None else f": {fit.targets[k]}"
        heading = [f"Problem {k} of {len(fit.y)}{target}"] if fit.batched else []
        heading += [
            f"Loss: {fit.loss.name}   Covariance: {_METHODS[self.method]}",
            f"Observations: {pick(self.n_obs):.10g}   "
            f"Residual degrees of freedom: {round(float(pick(self.df_resid)), 1):.10g}",
        ]
        if not without_likelihood(fit):
            heading.append(
                f"kappa: {pick(self.kappa):.4g}   "
                f"Log-likelihood: {pick(self.log_likelihood):.2f}   "
                f"AIC: {pick(self.aic):.2f}   BIC: {pick(self.bic):.2f}"
            )
        low, high = pick(self.conf_int(alpha)).T
        numbers = {
            "theta": pick(self.theta),
            "stderr": pick(self.stderr),
            "df": pick(self.df).round(),
            f"{50 * alpha:g}%": low,
            f"{100 - 50 * alpha:g}%": high,
        }
        names, flags = list(map(str, self.names)), pick(self.flags).tolist()
        return summarise(heading, names, numbers, flags, fit.penalties)

    def __repr__(self) -> str:
        batch = f", {len(self._fit.y)} problems" if self._fit.batched else ""
        return f"<Inference: {self.method}, {len(self.names)} coefficients{batch}; see summary()>"
