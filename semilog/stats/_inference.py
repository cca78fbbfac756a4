"""Standard errors, intervals and the likelihood of a fit."""

from collections.abc import Iterable
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy import special
from scipy.sparse.linalg import aslinearoperator

from semilog._arrays import Floats, non_negative_number, real_array, refuse_entries, whole_number
from semilog._frames import Axes
from semilog._options import by_problem
from semilog._problem import Problem
from semilog._result import Result
from semilog.stats._bootstrap import refit
from semilog.stats._covariance import (
    DENSE_LIMIT,
    NEGLIGIBLE,
    Spread,
    blocks,
    heavy_slack,
    linearise,
)
from semilog.stats._distributions import semilog_error, semilog_ratio
from semilog.stats._fitted import Fit
from semilog.stats._numerics import quietly
from semilog.stats._likelihood import log_likelihood, positive
from semilog.stats._summary import FLAGS, summarise

_TIGHTEST = 1e30  # a concentration whose errors are rounding; an exact fit has infinity
_FEW = 5  # degrees of freedom below which reweighting the rows cannot imitate the noise


def infer(
    problem: Problem,
    result: Result,
    *,
    method: Literal["hc3", "fisher", "bootstrap"] = "hc3",
    coefficients: Any = None,
    kappa: ArrayLike | None = None,
    frequency_weights: bool = False,
    n_resamples: int = 999,
    rng: np.random.Generator | int | None = None,
) -> "Inference":
    """Measure the uncertainty of a fit.

    Parameters
    ----------
    problem : Problem
        With any loss and options. X may be dense, sparse or an operator.
    result : Result
        From solving it.
    method : {"hc3", "fisher", "bootstrap"}
        ``"hc3"``, the sandwich, needs only independent rows. ``"fisher"`` trusts the error model
        of the semilog or modified loss. ``"bootstrap"`` refits under random row weights and gives
        percentile intervals; it takes no prior or penalty.
    coefficients : name, position, or a sequence of them, optional
        Those to report; by default all. Above 2,000 columns they must be chosen. Integers are
        positions, unless the columns are named by integers.
    kappa : float or array_like of shape (k,), optional
        The error model's concentration, if known. By default it is estimated.
    frequency_weights : bool, default False
        Count weights as repeats of their rows. By default they are precisions, so that their
        scale does not matter.
    n_resamples : int, default 999
        The bootstrap's number of refits for each problem.
    rng : numpy.random.Generator or int, optional
        The bootstrap's generator or seed.

    Returns
    -------
    Inference

    Examples
    --------
    >>> import semilog
    >>> problem = semilog.Problem([[1, 0], [0, 1], [1, 1], [2, 1]], [2, 3, 6, 5])
    >>> semilog.stats.infer(problem, problem.solve()).stderr.round(2)
    array([0.64, 0.5 ])
    """
    if method not in ("hc3", "fisher", "bootstrap"):
        raise ValueError(f"method must be 'hc3', 'fisher' or 'bootstrap', got {method!r}.")
    n_resamples = whole_number("n_resamples", n_resamples, least=2)
    fit = Fit(problem, result, frequency_weights)
    if not (fit.batched or fit.solved[0]):
        raise ValueError(f"result is not a minimum, so it has no standard errors. {result.message}")
    if method == "bootstrap" and fit.penalties:
        raise ValueError(
            f"method='bootstrap' cannot be used with {' and '.join(fit.penalties)}: every refit "
            "has the same bias, so the intervals would be too narrow. Use method='hc3'."
        )
    if method == "fisher":
        fit.require_model("method='fisher'")
    if kappa is not None:
        fit.require_model("kappa")
        kappa = positive("kappa", kappa, (0, 1))
        kappa = np.full(len(fit.y), fit.sizes.per_problem("kappa", kappa).ravel())
    chosen = _positions(coefficients, result.names, fit.theta.shape[1])
    if len(chosen) > DENSE_LIMIT:
        raise ValueError(
            f"A covariance is formed for at most {DENSE_LIMIT} coefficients, not {len(chosen)}. "
            "Choose those you need, as in coefficients=[0, 5]."
        )
    return Inference(fit, method, chosen, result.names, kappa, n_resamples, rng)


def _positions(coefficients: Any, names: list[Any] | None, p: int) -> Any:
    if coefficients is None:
        return np.arange(p)
    places: dict[Any, list[int]] = {}
    for j, name in enumerate(names or ()):
        places.setdefault(name, []).append(j)
    by_position = not any(isinstance(name, Integral) for name in places)

    def find(item: Any) -> int:
        if isinstance(item, bool | np.bool_):
            raise TypeError("coefficients takes no mask; pass numpy.flatnonzero(mask).")
        if by_position and isinstance(item, Integral) and -p <= int(item) < p:
            return int(item) % p
        if len(found := places.get(item, [])) != 1:
            known = [f"a position below {p}"] * by_position + ["one column's name"] * bool(places)
            raise ValueError(f"coefficients has {item!r}, which is not {' or '.join(known)}.")
        return found[0]

    single = isinstance(coefficients, str | bytes) or not isinstance(coefficients, Iterable)
    single = single or (isinstance(coefficients, tuple) and coefficients in places)
    return np.array([find(item) for item in ([coefficients] if single else coefficients)], int)


class Inference:
    """What :func:`infer` returns, for m chosen coefficients.

    For a batch, every number and array gains a last axis that runs over the problems. `kappa`,
    `log_likelihood`, `aic`, `bic` and `prediction_interval` raise a ValueError if the fit has no
    likelihood.

    Attributes
    ----------
    theta, stderr : ndarray of shape (m,)
        A standard error is NaN where the data give none, and `flags` says why.
    cov : ndarray of shape (m, m)
    flags : ndarray of str, shape (m,)
        ``""``, or one of ``"on a bound"``, ``"fixed"``, ``"not identified"``, ``"leverage 1"``,
        ``"no residuals"`` and ``"not solved"``.
    names : list
        The chosen columns' names or, if they have none, positions.
    n_obs, df_resid : float
        The observations that count, and their number less the sum of their leverages.
    df : ndarray of shape (m,)
        The degrees of freedom of each standard error. They are few, and the interval is wider, if
        a few rows decide the coefficient. Above 100, where they hardly matter, they are rough.
    leverage, influence : ndarray of shape (N,)
        Each row's leverage, and its Cook's distance, which is infinite at leverage 1.
    replicates : ndarray of shape (m, n_resamples) or None
        The bootstrap's refits.
    method : str
    """

    @quietly
    def __init__(
        self, fit: Fit, method: str, chosen: Any, names: list[Any] | None, kappa: Any,
        n_resamples: int, rng: Any,
    ) -> None:  # fmt: skip
        self._fit, self._chosen, self._columns, self._given_kappa = fit, chosen, names, kappa
        self.method = method
        self.names = chosen.tolist() if names is None else [names[j] for j in chosen]
        slack = self._prepare_sandwich()
        if method == "fisher":
            self._prepare_fisher()

        selection = np.zeros((len(chosen), fit.theta.shape[1]))
        selection[np.arange(len(chosen)), chosen] = 1
        spread = self._system.spread(selection, full=True)
        cov, fixed = (spread.values + spread.values.mT) / 2, ~fit.free[:, chosen]
        on_bound = ((fit.theta == fit.lower) | (fit.theta == fit.upper))[:, chosen]
        unknown, self._spread = self._unknown(spread), spread
        self._replicates = self.replicates = None
        if method == "bootstrap":
            self._replicates = refit(fit, slack, chosen, n_resamples, np.random.default_rng(rng))
            self.replicates = fit.public(self._replicates)
            centred = self._replicates - self._replicates.mean(axis=2, keepdims=True)
            cov = centred @ centred.mT / (n_resamples - 1)
            unknown |= on_bound  # where the bootstrap is inconsistent, and may not move at all
        unknown &= ~(fixed & fit.solved[:, None])
        cov[fixed] = cov.mT[fixed] = 0
        cov[unknown] = cov.mT[unknown] = np.nan
        self._stderr = np.sqrt(np.maximum(np.diagonal(cov, axis1=1, axis2=2), 0))

        reasons = [
            ~fit.solved[:, None], fixed, spread.unidentified, ~(self._t_df >= 1)[:, None],
            spread.unchecked, on_bound,
        ]  # fmt: skip
        self.flags = fit.public(np.select(reasons, list(FLAGS), ""))
        self.theta, self.stderr = fit.public(fit.theta[:, chosen]), fit.public(self._stderr)
        self.cov = fit.public(cov)
        self.df = fit.public(np.where(unknown | fixed, np.nan, self._degrees(spread)))
        self.n_obs, self.df_resid = fit.public(fit.n_obs), fit.public(self._df)

    def _prepare_sandwich(self) -> Floats:
        """Set up HC3, and return 1 − leverage for one observation of each row."""
        fit = self._fit
        self._system = system = linearise(fit, fit.curvatures)
        leverage = np.minimum(fit.curvatures * system.row_variances, 1)
        self._rank, used = system.rank, leverage.sum(axis=1)
        if not fit.penalties:
            used = used.round()  # it is the rank
        self._df = self._t_df = np.where(fit.solved, fit.n_obs - used, np.nan)
        repeats = np.where(fit.counted, fit.repeats, 1)
        slack = 1 - leverage / repeats
        lone = slack < np.maximum(NEGLIGIBLE, system.rounding)
        noise = np.where(lone, 0, (fit.slopes / slack) ** 2 / repeats)
        dispersion = np.where(self._df >= 1, 2 * fit.excess / self._df, 0)
        if self.method != "fisher":
            system.weigh(noise, lone, dispersion, heavy_slack(leverage, slack, lone))
        distance = np.nan_to_num(noise * system.row_variances / (used * dispersion)[:, None])
        self.leverage, self.influence = (
            fit.public(np.where(fit.solved[:, None], values, np.nan))
            for values in (leverage, np.where(lone, np.inf, distance))
        )
        return slack

    def _prepare_fisher(self) -> None:
        fit, c = self._fit, self._fit.require_model("method='fisher'")
        kappa = np.nan_to_num(self._unbiased_kappa, nan=1.0)[:, None]
        concentrations = np.minimum(kappa * fit.precisions, _TIGHTEST)
        mean_ratio = semilog_ratio.mean(c, concentrations)
        information = fit.weights * (mean_ratio + c) / (fit.mu + fit.option("noise_floor")) ** 2
        information = np.where(fit.counted, information, 0)  # for each unit of κ
        self._system = linearise(fit, information)
        pooled = np.broadcast_to(np.inf, information.shape)  # every row's residual counts alike
        self._system.weigh(information / kappa, False, np.zeros(len(kappa)), pooled)
        self._t_df = self._kappa_df

    def _degrees(self, spread: Spread) -> Floats:
        own = np.maximum((1 + spread.sums[0]) ** 2 / spread.sums[1], 1)
        return np.fmin(own, self._t_df[:, None])

    def _multiplier(self, spread: Spread, alpha: float) -> Floats:
        """Student's t on the residual degrees of freedom, or more where a few rows decide."""
        usual, df = _student(self._t_df[:, None], alpha), self._degrees(spread)
        few = df < self._t_df[:, None]
        own = np.zeros_like(df)
        own[few] = _student(df[few], alpha) / np.sqrt(1 + spread.sums[0][few])
        return np.maximum(usual, own)

    def _unknown(self, spread: Spread) -> Any:
        usable = self._fit.solved & (self._t_df >= 1)
        return spread.unidentified | spread.unchecked | ~usable[:, None]

    @cached_property
    def _kappa(self) -> Floats:
        if self._given_kappa is not None:
            return self._given_kappa
        return np.where(
            self._df >= 1, self._fit.likeliest_kappa(self._fit.require_model("kappa")), np.nan
        )

    @property
    def _kappa_df(self) -> Floats:
        return self._df if self._given_kappa is None else np.full_like(self._df, np.inf)

    @property
    def _unbiased_kappa(self) -> Floats:
        """κ, allowing for residuals being smaller than errors."""
        return self._kappa * (self._df / self._fit.n_obs if self._given_kappa is None else 1)

    @property
    def kappa(self) -> Any:
        """The concentration: as given, or else its maximum-likelihood estimate."""
        return self._fit.public(self._kappa)

    @property
    def log_likelihood(self) -> Any:
        """The log-likelihood of y at `theta` and `kappa`."""
        return self._fit.public(self._log_likelihood("log_likelihood"))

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
        count = self._rank + (self._given_kappa is None)
        return self._fit.public(price * count - 2 * self._log_likelihood(name))

    def _log_likelihood(self, purpose: str) -> Floats:
        fit, c = self._fit, self._fit.require_model(purpose)
        kappa, floor = np.where(fit.solved, self._kappa, np.nan), fit.option("noise_floor")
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

    @quietly
    def conf_int(self, alpha: float = 0.05) -> Floats:
        """Return intervals of confidence 1 − `alpha`, with shape (m, 2).

        They stay inside the bounds, and span them where there is no standard error.
        """
        fit, t = self._fit, self._multiplier(self._spread, alpha)
        theta = fit.theta[:, self._chosen]
        low, high = theta - t * self._stderr, theta + t * self._stderr
        if self._replicates is not None:
            if self._replicates.shape[2] < (needed := round(2 / alpha) - 1):
                raise ValueError(f"alpha={alpha} needs n_resamples of at least {needed}.")
            tails = np.quantile(self._replicates, [alpha / 2, 1 - alpha / 2], 2, method="weibull")
            ends = theta + (tails - theta) * t / -special.ndtri(alpha / 2)  # as t widens the normal
            sandwich = t * np.sqrt(abs(np.diagonal(self._spread.values, axis1=1, axis2=2)))
            least = np.where(self._degrees(self._spread) < _FEW, sandwich, -np.inf)
            ends[:] = np.minimum(ends[0], theta - least), np.maximum(ends[1], theta + least)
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
        _, low, high = self._fitted(X, alpha, offset)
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
        fit, c = self._fit, self._fit.require_model("prediction_interval")
        X, weights, offset, noise_floor = self._match(
            X=X, weights=weights, offset=offset, noise_floor=noise_floor
        )
        mu, low, high = self._fitted(X, alpha, offset)
        floor = self._new_option("noise_floor", noise_floor, mu.shape[1], 0.0)
        if weights is None and fit.frequency_weights:
            weights = 1.0
        precisions = self._new_option("weights", weights, mu.shape[1], 1.0)
        if not precisions.all():
            raise ValueError("weights must be positive: a row of precision 0 could hold anything.")
        kappa = np.minimum(self._unbiased_kappa[:, None] * precisions, _TIGHTEST)
        t = _student(self._kappa_df[:, None], alpha)
        widening, median = t / -special.ndtri(alpha / 2), semilog_error.median(c, kappa)
        ends = []
        for end, quantile in (low, semilog_error.ppf), (high, semilog_error.isf):
            # On a log scale, the error and the fit's own uncertainty add in quadrature.
            error = widening * np.log(quantile(alpha / 2, c, kappa) / median)
            own = np.nan_to_num(abs(np.log((end + floor) / (mu + floor))), nan=np.inf)
            further = error * abs(error) / (np.hypot(error, own) + own + 1e-300)
            ends.append((end + floor) * median * np.exp(further) - floor)
        return fit.public(np.stack([np.fmax(ends[0], 0 - floor), np.fmin(ends[1], np.inf)], axis=2))

    def _fitted(self, X: Any, alpha: float, offset: Any) -> Floats:
        """Return the predictions for new rows, and the two ends of their intervals."""
        fit, X = self._fit, self._new_rows(X)
        (n, p), k = X.shape, len(fit.theta)
        offset = self._new_option("offset", offset, n, 0.0)
        lower, upper = fit.reachable()
        out = np.empty((3, k, n))
        for part in blocks(n, max(k * p, fit.y.shape[1] * (p > DENSE_LIMIT))):
            V = X[part] if isinstance(X, np.ndarray) else X[part].toarray()
            spread, mu = self._system.spread(V, full=False), fit.theta @ V.T
            t = self._multiplier(spread, alpha)
            half = np.where(self._unknown(spread), np.inf, t * np.sqrt(abs(spread.values)))
            plus, minus = np.maximum(V.T, 0), np.maximum(-V.T, 0)
            least, most = (
                _reach(first, plus) - _reach(second, minus)
                for first, second in ((lower, upper), (upper, lower))
            )
            out[:, :, part] = mu, np.fmax(mu - half, least), np.fmin(mu + half, most)
        return out + offset

    def _match(self, **new: Any) -> Any:
        """Put frames in the order of the fit's columns and targets, and of the new X's rows."""
        axes = Axes.of_fit(columns=self._columns, targets=self._fit.problem._targets)
        return axes.match(new).values()

    def _new_rows(self, X: Any) -> Any:
        p = self._fit.theta.shape[1]
        if hasattr(X, "matvec"):
            X = (aslinearoperator(X).T @ np.eye(X.shape[0])).T if X.shape[0] < p else X @ np.eye(p)
        sparse = sp.issparse(X)
        X = sp.csr_array(X) if sparse else real_array("X", X)
        if X.ndim != 2 or X.shape[1] != p:
            raise ValueError(f"X must have shape (n, {p}), but its shape is {X.shape}.")
        name, values = ("X.data", real_array("X", X.data)) if sparse else ("X", X)
        refuse_entries(name, values, ~np.isfinite(values), "be finite")
        if not self._fit.problem._loss.signed_matrix:
            refuse_entries(name, values, values < 0, "be non-negative")
        return X

    def _new_option(self, name: str, value: Any, n: int, default: float) -> Floats:
        fit = self._fit
        if value is None and np.ndim(value := fit.problem._options.get(name, default)):
            raise ValueError(f"The fitted rows had their own {name}, so give {name} for the new.")
        values = fit.sizes.field(name, value, n)
        refuse_entries(
            name, values, ~(values >= 0) | np.isinf(values), "be finite and non-negative"
        )
        return by_problem(values).T.astype(float)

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


def _student(df: Floats, alpha: float) -> Floats:
    if not 0 < non_negative_number("alpha", alpha) < 1:
        raise ValueError(f"alpha must lie between 0 and 1, such as 0.05 for 95%; got {alpha}.")
    return np.asarray(-special.stdtrit(np.minimum(df, 1e15), alpha / 2), float)


def _reach(bounds: Floats, rows: Floats) -> Floats:
    """Return ``bounds @ rows`` for non-negative arrays, taking infinity times 0 as 0."""
    endless = np.isinf(bounds)
    return np.where(endless @ rows > 0, np.inf, np.where(endless, 0, bounds) @ rows)
