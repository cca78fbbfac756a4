"""How a solve scales with threads and with the size of X."""

import numpy as np
import pytest
import scipy.sparse as sp
from families import FAMILIES, observe, skewed_rows, spectra
from measure import extra_memory, n_bytes, seconds
from threadpoolctl import threadpool_limits

import semilog

LARGE = ["tall", "wide", "tomography", "network", "blur", "dense"]


def p150(rng, size):
    """Short passes that alternate with Cholesky factorisations, so idle threads hinder."""
    X = spectra(rng, max(300, int(3000 * size)), 150)
    return X, observe(rng, X, rng.lognormal(0.0, 1.0, 150), 0.1)


@pytest.mark.parametrize("family", [*LARGE, "dense_p1000", "small", "batch", "p150"])
def test_two_threads(contest, rng, size, family):
    X, y = (FAMILIES | {"p150": p150})[family](rng, size)
    result = contest.time(lambda: semilog.solve(X, y, n_threads=2))
    assert np.all(result.converged)
    np.testing.assert_array_equal(result.theta, semilog.solve(X, y, n_threads=2).theta)
    with threadpool_limits(1):
        np.testing.assert_allclose(result.loss, semilog.solve(X, y, n_threads=1).loss, rtol=2e-8)
        contest.against("one thread", seconds(lambda: semilog.solve(X, y, n_threads=1)))


def one_pass(X, y, theta):
    problem = semilog.Problem(X, y)
    return seconds(lambda: problem.loss_and_gradient(theta))


def test_ten_times_the_entries(contest, rng, size, tmp_path):
    """1e8 entries beside ten solves of 1e7, so that a ratio of 1 is proportion."""
    X, theta = skewed_rows(rng, int(1e6 * size), 500, 10)
    large = sp.vstack(10 * [X], format="csr")
    problems = [(A, observe(rng, A, theta, 0.2)) for A in (X, large)]
    assert contest.time(lambda: semilog.solve(*problems[1])).converged
    note = "; ".join(
        f"{A.nnz:.0e} entries: {one_pass(A, y, theta) * 1e3:.3g} ms a pass, "
        f"peak memory +{extra_memory(A, y, tmp_path) / n_bytes(A):.2f} X"
        for A, y in problems
    )
    contest.against("ten of a tenth", 10 * seconds(lambda: semilog.solve(*problems[0])), note)


@pytest.mark.parametrize("family", LARGE)
def test_memory(contest, rng, size, tmp_path, family):
    X, y = FAMILIES[family](rng, size)
    result = contest.time(lambda: semilog.solve(X, y))
    assert result.converged
    extra = extra_memory(X, y, tmp_path)
    note = f"peak memory +{extra / 1e6:.0f} MB, {extra / n_bytes(X):.2f} X"
    contest.against("one pass", one_pass(X, y, result.theta), note)
