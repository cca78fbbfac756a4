"""What users read of an inference: its numbers, with the problems last."""

from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semilog._arrays import Floats, whole_number
from semilog._labels import Axes
from semilog.stats import _bootstrap, _prediction
from semilog.stats._covariance import Covariance
from semilog.stats._fitted import Fit
from semilog.stats._numerics import quietly
from semilog.stats._summary import FLAGS, summarise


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
        self, fit: Fit, method: str, chosen: Any, names: list[Any] | None, kappa: Any,
        n_resamples: int, rng: Any,
    ) -> None:  # fmt: skip
        self._fit, self._chosen, self._columns, self.method = fit, chosen, names, method
        self.names = chosen.tolist() if names is None else [names[j] for j in chosen]
        self._covariance = covariance = Covariance(fit, method == "fisher", kappa, len(chosen))
        self._spread = self._reported = covariance.system.spread(chosen)
        self._fixed, unknown = ~fit.free[:, chosen], covariance.unknown(self._spread)
        self._replicates = self.replicates = None
        if method == "bootstrap":
            draws = _bootstrap.refit(fit, covariance.slack, chosen, n_resamples, rng)
            self._replicates, self.replicates = draws, fit.public(draws)
            centred = (draws - draws.mean(axis=2, keepdims=True)) / np.sqrt(n_resamples - 1)
            self._reported = self._spread._replace(left=centred, right=centred)
            unknown |= self._on_bound()  # where it is inconsistent, and may not move at all
        self._unknown = unknown & ~(self._fixed & fit.solved[:, None])
        stderr = np.where(self._fixed, 0, self._reported.stderr())
        self._stderr = np.where(self._unknown, np.nan, stderr)
        self.theta, self.stderr = fit.public(fit.theta[:, chosen]), fit.public(self._stderr)
        self.n_obs, self.df_resid = fit.public(fit.n_obs), fit.public(covariance.df_resid)

    def _on_bound(self) -> Any:
        fit = self._fit
        return ((fit.theta == fit.lower) | (fit.theta == fit.upper))[:, self._chosen]

    @cached_property
    @quietly
    def cov(self) -> Floats:
        """The covariance, with shape (m, m)."""
        cov = self._reported.left @ self._reported.right.mT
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
        reasons = [
            ~self._fit.solved[:, None], self._fixed, self._spread.unidentified,
            ~(self._covariance.df >= 1)[:, None], self._spread.unchecked, self._on_bound(),
        ]  # fmt: skip
        return self._fit.public(np.select(reasons, list(FLAGS), ""))

    @cached_property
    @quietly
    def df(self) -> Floats:
        """The degrees of freedom of each standard error.

        They are few, and the interval is wider, if a few rows decide the coefficient. Above 100,
        where they hardly matter, they are rough.
        """
        degrees = self._covariance.degrees(self._spread)
        return self._fit.public(np.where(self._unknown | self._fixed, np.nan, degrees))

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
        """The concentration: as given, or else its maximum-likelihood estimate."""
        return self._fit.public(self._covariance.model.kappa)

    @property
    def log_likelihood(self) -> Any:
        """The log-likelihood of y at `theta` and `kappa`."""
        return self._fit.public(self._covariance.model.log_likelihood)

    @property
    def aic(self) -> Any:
        """Akaike's criterion. It counts the identified directions of θ, and κ unless given."""
        return self._criterion("aic", 2)

    @property
    @quietly
    def bic(self) -> Any:
        """Schwarz's criterion, with the same count as `aic`."""
        return self._criterion("bic", np.log(self._fit.n_obs))

    def _criterion(self, name: str, price: Any) -> Any:
        self._fit.require_model(name)
        rank, model = self._covariance.rank, self._covariance.model
        return self._fit.public(price * (rank + model.estimated) - 2 * model.log_likelihood)

    @quietly
    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Return intervals of confidence 1 − `alpha`, with shape (m, 2).

        They stay inside the bounds, and span them where there is no standard error.
        """
        fit, t = self._fit, self._covariance.multiplier(self._spread, alpha)
        theta = fit.theta[:, self._chosen]
        low, high = theta - t * self._stderr, theta + t * self._stderr
        if self._replicates is not None:
            df, stderr = self._covariance.degrees(self._spread), self._spread.stderr()
            ends = _bootstrap.interval(self._replicates, theta, alpha, t, df, stderr)
            low, high = np.where(np.isnan(self._stderr), np.nan, ends)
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
        X, offset = self._match(X=X, offset=offset)
        _, low, high = _prediction.fitted(self._covariance, X, alpha, offset)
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

        They combine the error model's quantiles with the uncertainty of θ and κ.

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
        new = self._match(X=X, weights=weights, offset=offset, noise_floor=noise_floor)
        ends = _prediction.observed(self._covariance, alpha, *new)
        return self._fit.public(np.stack(ends, axis=2))

    def _match(self, **new: Any) -> Any:
        """Put frames in the order of the fit's columns and targets, and of the new X's rows."""
        fitted = self._fit.problem._axes
        axes = Axes.of_fit(columns=self._columns, targets=self._fit.problem._targets)
        axes.dims, axes.units = dict(fitted.dims), dict(fitted.units)
        return axes.match(new).values()

    def summary(self, alpha: float = 0.05, *, problem: Any = 0) -> str:
        """Return a table of the coefficients, with a note on anything that needs care.

        `problem` chooses one of a batch: by position, or by a name that is not an integer.
        """
        targets = self._fit.problem._targets
        if targets is not None and not isinstance(problem, Integral):
            if targets.count(problem) != 1:
                raise ValueError(f"problem is {problem!r}, which does not name one column of y.")
            problem = targets.index(problem)
        if whole_number("problem", problem, least=0) >= len(self._fit.y):
            raise ValueError(f"problem must be below {len(self._fit.y)}, got {problem}.")
        return summarise(self, alpha, problem)

    def __repr__(self) -> str:
        batch = f", {len(self._fit.y)} problems" if self._fit.batched else ""
        return f"<Inference: {self.method}, {len(self.names)} coefficients{batch}; see summary()>"
