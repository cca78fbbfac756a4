"""The estimator and frames beside `solve`, and an operator beside scaled L-BFGS-B."""

from contextlib import suppress
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import fft, optimize, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from scipy.special import wrightomega
from threadpoolctl import ThreadpoolController

import semilog
from semilog.sklearn import LeastRectanglesRegressor

THREADS = ThreadpoolController()


def observe(rng, X, theta, noise):
    return X @ theta * rng.lognormal(0, noise, X.shape[0])


def random_rows(rng, n, p):
    """Ten entries a row, in columns whose units span four decades."""
    columns, units = rng.integers(p, size=10 * n, dtype=np.int32), 10 ** rng.uniform(-2, 2, p)
    starts = np.arange(0, 10 * n + 1, 10, dtype=np.int32)
    X = sparse.csr_array((rng.lognormal(0, 1, 10 * n) * units[columns], columns, starts), (n, p))
    X.sum_duplicates()
    return X, observe(rng, X, rng.lognormal(0, 1, p) / units, 0.2)


@cache
def large(kind):
    """1e7 entries. The dense X is in Fortran order, as a frame's numbers are."""
    rng = np.random.default_rng(0)
    if kind == "sparse":
        return random_rows(rng, 1_000_000, 500)
    distance = np.linspace(0, 100, 100_000) - rng.uniform(0, 100, (100, 1))
    X = (0.05 + np.exp(-0.5 * distance**2)).T
    return X, observe(rng, X, rng.lognormal(0, 1, 100) * (rng.random(100) < 0.6), 0.1)


def with_ones(X):
    ones = np.ones((X.shape[0], 1))
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(ones)], format="csr")
    return np.asfortranarray(np.hstack([X, ones]))


def to_pandas(X):
    if not sparse.issparse(X):
        return pd.DataFrame(X)
    X = X.tocsc()
    return pd.DataFrame(
        {j: pd.arrays.SparseArray.from_spmatrix(X[:, [j]]) for j in range(X.shape[1])}
    )


def fit(X, y, intercept=False):
    return LeastRectanglesRegressor(fit_intercept=intercept).fit(X, y).result_


def as_given(X):
    return X


# How X is stored beforehand, and the call that is timed.
ROUTES = {
    "solve": (as_given, semilog.solve),
    "estimator": (as_given, fit),
    "solve_with_ones": (with_ones, semilog.solve),
    "estimator_with_intercept": (as_given, partial(fit, intercept=True)),
    "pandas": (to_pandas, semilog.solve),
}
DENSE_ROUTES = ROUTES | {
    "pandas_scattered": (lambda X: pd.DataFrame(dict(enumerate(X.T)), copy=False), semilog.solve),
    "solve_c_order": (np.ascontiguousarray, semilog.solve),
    "estimator_with_intercept_c_order": (np.ascontiguousarray, partial(fit, intercept=True)),
    "polars": (pl.from_numpy, semilog.solve),
    "polars_scattered": (lambda X: pl.DataFrame([column.copy() for column in X.T]), semilog.solve),
}
SPARSE_ROUTES = ROUTES | {"solve_csc": (sparse.csc_array, semilog.solve)}


@pytest.mark.parametrize(
    ("kind", "route"),
    [("dense", route) for route in DENSE_ROUTES] + [("sparse", route) for route in SPARSE_ROUTES],
)
def test_adapter(benchmark, kind, route):
    X, y = large(kind)
    store, call = (DENSE_ROUTES | SPARSE_ROUTES)[route]
    benchmark.group = kind
    assert benchmark.pedantic(call, (store(X), y), rounds=9).converged


@cache
def operator_problem(kind):
    """An operator, y, and the loss that both solvers must reach."""
    rng = np.random.default_rng(0)
    if kind in ("wrapped", "sparse"):
        X, y = random_rows(rng, 100_000, 10_000)
        X = aslinearoperator(X) if kind == "wrapped" else LinearOperator(X.shape, X.dot, X.T.dot)
    else:
        shape, distance = (128, 128), np.fft.fftfreq(128, 1 / 128)
        spectrum = fft.rfft2(np.exp(-np.hypot(distance[:, None], distance) / 0.7)).real

        def blur(image):
            return fft.irfft2(spectrum * fft.rfft2(image.reshape(shape)), shape).ravel()

        X = LinearOperator((128**2, 128**2), blur, blur, dtype=float)
        y = observe(rng, X, 0.05 + (rng.random(128**2) < 0.03) * rng.lognormal(1, 1, 128**2), 0.05)
    return X, y, semilog.solve(X, y, tol=1e-10).loss * (1 + 1e-8)


def scaled_lbfgsb(X, y, target):
    """L-BFGS-B from five multiplicative steps, scaled, and stopped the moment it reaches target.

    An operator has no entries to square, so the scale comes from H theta / theta, an upper bound
    on the Hessian's diagonal.
    """
    pull = X.rmatvec(1 / y)
    theta = len(y) / X.shape[1] / pull
    for _ in range(5):
        z = X.matvec(theta) / y
        a, b = X.rmatvec(np.log(z) / y) / pull + 1, X.rmatvec(1 / (z * y)) / pull
        theta = theta * b / wrightomega(a + np.log(b))
    z = X.matvec(theta) / y
    scale = 1 / np.sqrt(X.rmatvec((1 + z) / (z * y)) / theta)
    best = [np.inf]

    def objective(x):
        z = np.maximum(X.matvec(x * scale) / y, 1e-12)
        log_z = np.log(z)
        best[0] = min(best[0], value := (z - 1) @ log_z)
        if value <= target:
            raise StopIteration
        return value, X.rmatvec((log_z + 1 - 1 / z) / y) * scale

    options = {"maxiter": 10**6, "maxfun": 10**6, "ftol": 0, "gtol": 0}
    bounds = optimize.Bounds(1e-12, np.inf)
    with THREADS.limit(limits=1), suppress(StopIteration):
        optimize.minimize(
            objective, theta / scale, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
    return best[0]


@pytest.mark.parametrize("solver", ["semilog", "lbfgsb"])
@pytest.mark.parametrize("kind", ["fft", "wrapped", "sparse"])
def test_operator(benchmark, kind, solver):
    X, y, target = operator_problem(kind)
    benchmark.group = f"{kind} operator"
    calls = {
        "semilog": lambda: semilog.solve(X, y).loss,
        "lbfgsb": lambda: scaled_lbfgsb(X, y, target),
    }
    assert benchmark.pedantic(calls[solver], rounds=3) <= target
