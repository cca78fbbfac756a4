"""The likelihood of y = μ ε, and simulation from it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from scipy.sparse.linalg import aslinearoperator

import semilog
from semilog.losses import ModifiedSemilog, Semilog
from semilog.stats import (
    log_likelihood,
    semilog_error,
    semilog_ratio,
    simulate,
    unconventional_criterion,
)
from semilog.stats._kappa import estimate_kappa

X = np.array([[1, 0], [0, 1], [1, 1], [2, 1]])
Y = np.array([2.0, 3, 6, 5])
THETA = np.array([2.0, 3])
MU = X @ THETA
WEIGHTS = np.array([1, 2, 0.5, 3])
models = pytest.mark.parametrize(("c", "loss"), [(1, Semilog()), (2, ModifiedSemilog())])


@pytest.mark.parametrize(
    ("criterion", "options", "loss"),
    [
        (log_likelihood, {}, "semilog"),
        (log_likelihood, {"kappa": 200}, "semilog"),
        (log_likelihood, {"c": 2}, "modified"),
        (log_likelihood, {"c": 2, "kappa": 200}, "modified"),
        (log_likelihood, {"weights": WEIGHTS}, "semilog"),
        (unconventional_criterion, {}, "semilog"),
    ],
)
def test_maximisers_are_the_least_rectangles_fits(criterion, options, loss):
    found = optimize.minimize(
        lambda theta: -criterion(Y, X @ theta, **options),
        [1, 1],
        method="Nelder-Mead",
        options={"xatol": 1e-8},
    )
    fit = semilog.solve(X, Y, loss=loss, weights=options.get("weights"))
    assert_allclose(found.x, fit.theta, rtol=1e-6)


@models
@pytest.mark.parametrize("kappa", [0.01, 1, 1e6])
def test_closed_form(c, loss, kappa):
    precisions = kappa * WEIGHTS
    expected = -np.sum(
        precisions * loss(Y, MU) + np.log(Y) - semilog_ratio.logpdf(1, c, precisions)
    )
    assert_allclose(log_likelihood(Y, MU, c=c, kappa=kappa, weights=WEIGHTS), expected, 1e-12)


def test_unconventional_criterion_leaves_out_the_jacobian():
    difference = log_likelihood(Y, MU, c=2) - unconventional_criterion(Y, MU)
    assert_allclose(difference, np.log(MU / Y**2).sum())


@pytest.mark.parametrize("criterion", [log_likelihood, unconventional_criterion])
def test_weights(criterion):
    counts = [2, 0, 1, 3]
    repeated = criterion(Y.repeat(counts), MU.repeat(counts))
    assert_allclose(criterion(Y, MU, weights=counts, frequency_weights=True), repeated)
    assert_allclose(criterion(Y, MU, weights=4), criterion(Y, MU, kappa=4))
    assert criterion([*Y, np.nan], [*MU, -1], weights=[1, 1, 1, 1, 0]) == criterion(Y, MU)
    assert criterion(Y, MU, weights=0) == 0


def test_batches_are_columns():
    y, kappa = np.outer(Y, [1, 2, 3, 4]), [1, 5, 25, 125]
    expected = [log_likelihood(y[:, j], MU, kappa=kappa[j], weights=WEIGHTS) for j in range(4)]
    assert_allclose(log_likelihood(y, MU, kappa=kappa, weights=WEIGHTS), expected)


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("weights", [2, WEIGHTS, np.outer([1, 0, 2, 3], [1, 2])])
@pytest.mark.parametrize("kappa", [3, [3, 40]])
@pytest.mark.parametrize("y", [Y, np.outer(Y, [1, 2])])
def test_likelihood_is_the_sum_of_log_densities(y, kappa, weights, repeats):
    w = np.reshape(weights, (-1, np.shape(weights)[-1] if np.ndim(weights) == 2 else 1))
    law = semilog_error(2, kappa * np.where(repeats | (w == 0), 1, w), scale=MU[:, None])
    expected = (law.logpdf(y.reshape(4, -1)) * (w if repeats else w > 0)).sum(axis=0)
    found = log_likelihood(y, MU, c=2, kappa=kappa, weights=weights, frequency_weights=repeats)
    assert_allclose(found, expected.squeeze(), 1e-12, strict=True)


def test_impossible_predictions():
    assert_array_equal(log_likelihood([1, 2], [[0, 1], [1, -1]]), [-np.inf, -np.inf])


@models
@pytest.mark.parametrize("weights", [np.ones(4), WEIGHTS, np.array([0, 2, 0.1, 30])])
def test_estimated_kappa_maximises_the_likelihood(c, loss, weights):
    found = optimize.minimize_scalar(
        lambda t: -log_likelihood(Y, MU, c=c, kappa=np.exp(t), weights=weights)
    )
    excess = weights @ (loss(Y, MU) - loss.floor) / np.count_nonzero(weights)
    assert_allclose(estimate_kappa(excess, c, weights), np.exp(found.x), 1e-6)
    batch = estimate_kappa([excess, 3 * excess], c, np.outer([1, 3], weights))
    assert_allclose(batch, np.exp(found.x) / [1, 3], 1e-6)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"y": [2, 0, np.nan, 5]}, ValueError, r"y must be positive.*y\[1\] is 0"),
        ({"y": np.ma.masked_equal(Y, 6)}, ValueError, r"y must be positive.*\[2\]"),
        ({"y": Y + 0j}, TypeError, "y must hold real"),
        ({"y": Y[:1]}, ValueError, r"y \(1,\), prediction \(4,\)"),
        ({"y": 1}, ValueError, "y must have 1 or 2"),
        ({"prediction": MU * np.nan}, ValueError, "prediction must be finite"),
        ({"weights": -WEIGHTS}, ValueError, "weights must be"),
        ({"kappa": 0}, ValueError, "kappa must be positive"),
        ({"c": np.inf}, ValueError, "c must be positive"),
        ({"y": pd.Series(Y), "prediction": pd.Series(MU)[1:]}, ValueError, "labels"),
    ],
)
def test_likelihood_rejects(changes, error, message):
    with pytest.raises(error, match=message):
        log_likelihood(**{"y": Y, "prediction": MU} | changes)


@pytest.mark.parametrize(
    "kind", [np.ndarray.tolist, pd.DataFrame, sparse.csr_array, sparse.coo_matrix, aslinearoperator]
)
def test_simulate_takes_any_matrix(kind):
    y = simulate(kind(X), THETA, rng=1)
    assert_array_equal(y, simulate(X, THETA, rng=np.random.default_rng(1)))
    assert y.shape == (4,)
    assert (y != simulate(X, THETA, rng=2)).all()


@pytest.mark.parametrize("c", [1, 2])
def test_simulated_rows_follow_their_laws(c):
    y = simulate(X, THETA, c=c, kappa=3, weights=WEIGHTS, offset=0.5, replicates=5000, rng=0)
    for row, mu, weight in zip(y, MU + 0.5, WEIGHTS, strict=True):
        assert stats.kstest(row, semilog_error(c, 3 * weight, scale=mu).cdf).pvalue > 0.01
    assert abs(stats.spearmanr(y[0], y[1]).statistic) < 0.05


def test_simulate_batches():
    theta = np.outer(THETA, [1, 10, 100])
    assert_allclose(simulate(X, theta, kappa=[1e8, 1e9, 1e10], rng=0), X @ theta, rtol=1e-3)
    assert simulate(X, THETA, replicates=1, rng=0).shape == (4, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"theta": [1, 2, 3]}, "a row per column"),
        ({"theta": [0, 1]}, r"X @ theta \+ offset\) must be positive.*\[0\]"),
        ({"weights": [1, 0, 1, 1]}, "weights must be positive"),
        ({"replicates": 0}, "at least 1"),
        ({"replicates": 3, "kappa": [1, 2]}, "2 columns"),
        ({"X": pd.DataFrame(X), "theta": pd.Series(THETA)[1:]}, "labels"),
    ],
)
def test_simulate_rejects(changes, message):
    with pytest.raises(ValueError, match=message):
        simulate(**{"X": X, "theta": THETA} | changes)


def test_labels_in_another_order_are_aligned():
    rows, columns = np.arange(len(Y)) + 1, np.arange(len(THETA)) + 1
    shuffled = log_likelihood(pd.Series(Y, rows), pd.Series(MU, rows)[::-1])
    assert shuffled == log_likelihood(Y, MU)
    drawn = simulate(pd.DataFrame(X, columns=columns), pd.Series(THETA, columns)[::-1], rng=0)
    assert_allclose(drawn, simulate(X, THETA, rng=0))


def test_weights_near_the_largest_float():
    y, mu = [1, 2, 0.1], [1.1, 2, 0.1]
    for weights in 1e308, [1e308] * 3:
        found = log_likelihood(y, mu, kappa=2, weights=weights, frequency_weights=True)
        assert_allclose(found, 1e308 * log_likelihood(y, mu, kappa=2))
    # For an exact fit, the density grows as the root of the concentration.
    tight, tighter = (log_likelihood(y, y, kappa=20, weights=w) for w in (1e20, 1e308))
    assert_allclose(tighter - tight, 1.5 * np.log(1e288))
