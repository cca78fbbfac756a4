"""Problems on which rounding, poor conditioning or a limit could hide a wrong answer."""

import nist
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

import semilog

quiet = pytest.mark.filterwarnings("ignore::semilog.ConvergenceWarning")


def noisy(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, p))
    return X, X @ rng.random(p) * rng.lognormal(0, 0.1, n)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", nist.CASES)
def test_certified_coefficients_are_within_a_digit_of_nnls(name, convert):
    X, y, certified = nist.CASES[name]
    X, certified = X * np.sign(certified), np.abs(certified)
    result = semilog.solve(convert(X), y, loss="squared")
    theirs = np.abs(nnls(X, y, maxiter=999)[0] / certified - 1).max()
    assert result.converged
    # Where nnls is lucky, seven digits are what the worst cases' conditioning leaves.
    assert_allclose(result.theta, certified, rtol=max(10 * theirs, 1e-7))


@pytest.mark.parametrize("loss", ["semilog", "squared", "poisson"])
def test_a_slight_trend_under_a_large_level(loss):
    time = 2e9 + np.arange(0, 1000, 5.0)
    y = 3e4 + (1 - 1e-5) * time + 1e-3 * np.sin(time)
    result = semilog.solve(np.c_[np.ones(200), time], y, loss=loss)
    assert result.converged
    assert_allclose(result.theta[1] - 1, np.polyfit(time - 2e9, y - time, 1)[0], rtol=0.01)


@pytest.mark.parametrize("weight", [1e12, 1e16, 1e20])
def test_a_heavy_row_does_not_hide_the_others(weight):
    X, theta = np.vstack([np.eye(4), np.ones(4)]), np.array([0.1, 0.2, 0.3, 0.4])
    result = semilog.solve(X, X @ theta, loss="squared", weights=[1, 1, 1, 1, weight])
    assert result.converged
    assert_allclose(result.theta, theta, rtol=1e-5)


def test_a_large_offset_changes_no_squared_loss():
    rng = np.random.default_rng(1)
    X = sp.vstack([sp.eye_array(1200), sp.random_array((2000, 1200), density=0.004, rng=rng)])
    y = X @ rng.lognormal(size=1200) * rng.lognormal(0, 0.03, 3200)
    shifted = semilog.solve(X, y + 1e8, offset=1e8, loss="squared")
    assert shifted.converged
    assert_allclose(shifted.loss, semilog.solve(X, y, loss="squared").loss, rtol=1e-5)


@pytest.mark.parametrize(
    ("X", "y", "loss", "unique"),
    [
        (np.eye(3), [0, 2, 0], "poisson", True),  # no curvature, but a slope
        ([[1, 1]], [-1], "squared", True),  # the bounds hold both twins
        ([[1, 1]], [1], "squared", False),
    ],
)
def test_unique_is_about_the_minimiser(X, y, loss, unique):
    assert semilog.solve(X, y, loss=loss).unique is unique


@pytest.mark.parametrize(
    "default", [{"lower": 0}, {"upper": np.inf}, {"l1": 0}, {"l2": 0}, {"offset": 0}]
)
def test_a_stated_default_gives_the_same_bits(default):
    X, y = noisy(30, 6)
    assert_array_equal(semilog.solve(X, y, **default).theta, semilog.solve(X, y).theta)


@quiet
def test_a_batch_out_of_time_takes_no_steps():
    X, y = noisy(50, 10)
    batch = semilog.solve(X, np.tile(y[:, None], 40), max_time=1e-9)
    assert not batch.converged.any()
    assert not np.any(batch.n_iter)


@quiet
@pytest.mark.parametrize("max_iter", [1, 2, 3])
def test_the_search_for_a_start_in_a_box_is_counted_and_reported(max_iter):
    X, _ = noisy(60, 20)
    inside, calls = X @ np.linspace(0, 1, 20), []
    above = np.random.default_rng(2).random(60) < 0.5  # y is far from the one side that binds
    y = inside * np.where(above, 1.5, 0.5)
    low, high = np.where(above, 1 - 1e-5, 0.1), np.where(above, 9, 1 + 1e-5)
    result = semilog.solve(
        X,
        y,
        prediction_bounds=(inside * low, inside * high),
        max_iter=max_iter,
        callback=lambda *state: calls.append(state),
    )
    assert result.n_iter == len(calls) == max_iter
