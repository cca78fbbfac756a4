"""Intervals for new rows: for their predictions, and for their observations."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from semilog._validation.arrays import Floats, real_array, refuse_entries
from semilog.stats._covariance import DENSE_LIMIT, Covariance
from semilog.stats._error_model import ErrorModel
from semilog.stats._fitted import Fit
from semilog.stats._numerics import CACHE, blocks


def fitted(covariance: Covariance, X: Any, alpha: float, offset: Any) -> Floats:
    """Return the two centres of each prediction and then its two ends, with shape (2, 2, k, n)."""
    fit, X = covariance.fit, _new_rows(covariance.fit, X)
    (n, p), k = X.shape, len(fit.theta)
    offset = fit.option_for_new_rows("offset", offset, n, 0.0)
    lower, upper = fit.reachable()
    out = np.empty((2, 2, k, n))
    size = max(k * p, fit.y.shape[1]) if p > DENSE_LIMIT else k * p
    for part in blocks(n, size, min(max(CACHE, 1024 * size), 2**21)):
        V = X[part]
        errors = covariance.errors(V)
        low, high = errors.centres + np.where(errors.unknown, np.nan, errors.margins(alpha))
        if fit.loss.signed_matrix:
            plus, minus = (abs(V) + V) / 2, (abs(V) - V) / 2
            least = _reach(lower, plus) - _reach(upper, minus)
            most = _reach(upper, plus) - _reach(lower, minus)
        else:
            least, most = _reach(lower, V), _reach(upper, V)
        out[0, :, :, part] = np.clip(errors.centres, least, most)
        out[1, :, :, part] = np.fmax(low, least), np.fmin(high, most)
    return out + offset


def observed(
    covariance: Covariance, model: ErrorModel, alpha: float, X: Any, weights: Any, offset: Any,
    noise_floor: Any,
) -> Floats:  # fmt: skip
    """Return the two ends of the intervals for new observations, with shape (2, k, n)."""
    fit, (centres, ends) = covariance.fit, fitted(covariance, X, alpha, offset)
    floor = fit.option_for_new_rows("noise_floor", noise_floor, ends.shape[2], 0.0)
    if weights is None and fit.frequency_weights:
        weights = 1.0
    precisions = fit.option_for_new_rows("weights", weights, ends.shape[2], 1.0)
    if not precisions.all():
        raise ValueError("weights must be positive: a row of precision 0 could hold anything.")
    return model.add_noise(centres + floor, ends + floor, precisions, alpha) - floor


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
    if not fit.loss.signed_matrix:
        refuse_entries(name, values, values < 0, "be non-negative")
    return X
