"""The cost of inference, beside that of the solve and of statsmodels' sandwich."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from statsmodels.regression.linear_model import OLS

from semilog import Problem
from semilog.stats import infer, simulate

#: Rows, columns, entries in a row (None if dense), problems, and the coefficients to report.
CASES = {
    "small": (200, 3, None, None, None),
    "batch": (200, 3, None, 10_000, None),
    "wide batch": (26, 144, None, 500, None),
    "weighted": (100_000, 10, None, None, None),
    "dense": (100_000, 50, None, None, None),
    "sparse": (100_000, 500, 5, None, None),
    "large p": (100_000, 10_000, 5, None, [0, 1, 2]),
}


@cache
def solved(case):
    n, p, entries, k, _ = CASES[case]
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(n, entries or p))
    if entries:
        parts = X.ravel(), rng.integers(p, size=X.size), np.arange(n + 1) * entries
        X = sp.csr_array(parts, shape=(n, p))
    y = simulate(X, rng.uniform(1, 2, p), kappa=200, replicates=k, rng=rng)
    problem = Problem(X, y, weights=rng.uniform(0.5, 2, n) if case == "weighted" else None)
    return X, y, problem, problem.solve()


@pytest.mark.parametrize("case", CASES)
def test_solve(benchmark, case):
    benchmark.group = case
    assert np.all(benchmark.pedantic(solved(case)[2].solve, rounds=3).converged)


@pytest.mark.parametrize(
    ("case", "method"),
    [(case, method) for case in CASES for method in ("hc3", "fisher")] + [("small", "bootstrap")],
)
def test_infer(benchmark, case, method):
    benchmark.group = case
    options = {"method": method, "coefficients": CASES[case][-1], "rng": 0}
    found = benchmark.pedantic(infer, solved(case)[2:], options, rounds=5, warmup_rounds=1)
    assert (np.isnan(found.stderr) if case == "wide batch" else found.stderr > 0).all()


@pytest.mark.parametrize("case", ["small", "weighted", "dense"])
def test_statsmodels_least_squares_with_hc3(benchmark, case):
    benchmark.group = case
    X, y = solved(case)[:2]
    stderr = benchmark.pedantic(lambda: OLS(y, X).fit().HC3_se, rounds=5, warmup_rounds=1)
    assert (stderr > 0).all()
