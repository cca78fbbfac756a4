"""Intervals for new rows: for their predictions, and for their observations."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import special
from scipy.sparse.linalg import aslinearoperator

from semilog._arrays import Floats, real_array, refuse_entries
from semilog._options import by_problem
from semilog.stats import _law, _scores
from semilog.stats._covariance import DENSE_LIMIT, Covariance, student
from semilog.stats._fitted import Fit
from semilog.stats._numerics import CACHE, blocks, collapse


def fitted(covariance: Covariance, X: Any, alpha: float, offset: Any) -> Floats:
    """Return the predictions and the two ends of their intervals, with shape (3, k, n)."""
    fit, X = covariance.fit, _new_rows(covariance.fit, X)
    (n, p), k = X.shape, len(fit.theta)
    offset = _new_option(fit, "offset", offset, n, 0.0)
    lower, upper = fit.reachable()
    out = np.empty((3, k, n))
    size = max(k * p, fit.y.shape[1] * (p > DENSE_LIMIT))
    for part in blocks(n, size, min(max(CACHE, 1024 * size), 2**21)):
        V = X[part]
        spread, mu = covariance.system.spread(V), fit.theta @ V.T
        t = covariance.multiplier(spread, alpha)
        half = np.where(covariance.unknown(spread), np.inf, t * spread.stderr())
        if fit.problem._loss.signed_matrix:
            plus, minus = (abs(V) + V) / 2, (abs(V) - V) / 2
            least = _reach(lower, plus) - _reach(upper, minus)
            most = _reach(upper, plus) - _reach(lower, minus)
        else:
            least, most = _reach(lower, V), _reach(upper, V)
        out[:, :, part] = mu, np.fmax(mu - half, least), np.fmin(mu + half, most)
    return out + offset


def observed(
    covariance: Covariance, alpha: float, X: Any, weights: Any, offset: Any, noise_floor: Any
) -> tuple[Floats, Floats]:
    """Return the two ends of the intervals for new observations."""
    fit, model = covariance.fit, covariance.model
    c = fit.require_model("prediction_interval")
    mu, *ends = fitted(covariance, X, alpha, offset)
    floor = _new_option(fit, "noise_floor", noise_floor, mu.shape[1], 0.0)
    if weights is None and fit.frequency_weights:
        weights = 1.0
    precisions = _new_option(fit, "weights", weights, mu.shape[1], 1.0)
    if not precisions.all():
        raise ValueError("weights must be positive: a row of precision 0 could hold anything.")
    kappa, u = model.concentrations(precisions), -special.ndtri(alpha / 2)
    known, widening = ~np.isnan(kappa), student(model.df[:, None], alpha) / u
    scores, kappa = np.array([0, u, -u])[:, None, None], collapse(np.where(known, kappa, 1))
    middle, *tails = np.where(known, -_scores.deviation(scores, c, kappa), np.nan)  # of log ε
    median = np.exp(middle) / _law.mode(c)[0]
    for end, tail in zip(ends, tails, strict=True):
        # On a log scale, the error and the fit's own uncertainty add in quadrature.
        error = widening * (tail - middle)
        own = np.fmin(abs(np.log((end + floor) / (mu + floor))), np.inf)
        further = error * abs(error) / (np.sqrt(error**2 + own**2) + own + 1e-300)
        end[:] = (end + floor) * median * np.exp(further) - floor
    return np.fmax(ends[0], 0 - floor), np.fmin(ends[1], np.inf)


def _reach(bounds: Floats, rows: Any) -> Floats:
    """Return ``bounds @ rows.T`` for non-negative arrays, taking infinity times 0 as 0."""
    if not (endless := np.isinf(bounds)).any():
        return bounds @ rows.T
    return np.where(
        endless.astype(float) @ rows.T > 0, np.inf, np.where(endless, 0, bounds) @ rows.T
    )


def _new_rows(fit: Fit, X: Any) -> Any:
    p = fit.theta.shape[1]
    if hasattr(X, "matvec"):
        X = (aslinearoperator(X).T @ np.eye(X.shape[0])).T if X.shape[0] < p else X @ np.eye(p)
    sparse = sp.issparse(X)
    X = sp.csr_array(X) if sparse else real_array("X", X)
    if X.ndim != 2 or X.shape[1] != p:
        raise ValueError(f"X must have shape (n, {p}), but its shape is {X.shape}.")
    name, values = ("X.data", real_array("X", X.data)) if sparse else ("X", X)
    refuse_entries(name, values, ~np.isfinite(values), "be finite")
    if not fit.problem._loss.signed_matrix:
        refuse_entries(name, values, values < 0, "be non-negative")
    return X


def _new_option(fit: Fit, name: str, value: Any, n: int, default: float) -> Floats:
    if value is None and np.ndim(value := fit.problem._options.get(name, default)):
        raise ValueError(f"The fitted rows had their own {name}, so give {name} for the new.")
    values = fit.sizes.field(name, value, n)
    refuse_entries(name, values, ~(values >= 0) | np.isinf(values), "be finite and non-negative")
    return by_problem(values).T.astype(float)
