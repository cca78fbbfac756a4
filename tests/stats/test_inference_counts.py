"""Inference under the Poisson loss, against exact intervals, statsmodels and simulation."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from campaign.routes import opaque
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import gamma, poisson
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from semilog import ConvergenceWarning, Problem, difference_operator
from semilog.stats import _covariance, infer

RNG = np.random.default_rng(0)
X, THETA = RNG.exponential(size=(60, 3)) + 0.1, np.array([10.0, 20, 30])
COUNTS, EXPOSURES = RNG.poisson(X @ THETA), RNG.uniform(0.5, 20, 60)
METHODS = ["hc3", "fisher", "bootstrap"]


def fitted(X, y, options=None, **settings):
    problem = Problem(X, y, loss="poisson", **(options or {}))
    return infer(problem, problem.solve(tol=1e-14), **{"rng": 0, "n_resamples": 99} | settings)


def garwood(count, alpha=0.05):
    return np.nan_to_num(gamma.ppf([alpha / 2, 1 - alpha / 2], np.add.outer(count, [0, 1])))


def coverage(intervals, truth):
    return ((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).mean(axis=-1)


@pytest.fixture(params=["dense", "iterative"])
def route(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(_covariance, "DENSE_LIMIT", 0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("y", [[4, 4, 4], [0] * 10, [1, 1]])
def test_equal_counts_get_the_exact_interval(y, method, route):
    ours = fitted(np.ones((len(y), 1)), y, method=method)
    assert_allclose(ours.conf_int(0.1)[0], garwood(sum(y), 0.1) / len(y), 1e-5, 1e-7)
    assert ours.stderr > 0


@pytest.mark.parametrize("method", METHODS)
def test_direct_counts_and_their_sums(method, route):
    y = np.array([0, 0, 1, 7, 900])
    ours = fitted(np.eye(5), y, method=method)
    assert_allclose(ours.stderr[2:], np.sqrt(y[2:]), 1e-6)
    assert_allclose(ours.conf_int(), garwood(y), 1e-5, 1e-7)
    assert_allclose(ours.fitted_interval(np.tri(5)), garwood(y.cumsum()), 1e-5, 1e-7)
    assert ours.flags.tolist() == ["on a bound"] * 2 + [""] * 3
    assert pickle.loads(pickle.dumps(ours)).summary() == ours.summary()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("y", [[120, 400, 300], [120.5, 400.25, 300]])
def test_a_square_unfolding(y, method, route):
    response = np.array([[0.8, 0.1, 0], [0.2, 0.7, 0.2], [0, 0.1, 0.7]])
    inverse = np.linalg.inv(response)
    ours = fitted(response, y, {"offset": 5}, method=method)
    assert_allclose(ours.cov, inverse * y @ inverse.T, 1e-5)


def test_a_background_is_subtracted_from_the_exact_interval():
    ours = fitted([[1]], [9], {"offset": 3})
    assert_allclose(ours.conf_int()[0], garwood(9) - 3, 1e-6)


@pytest.mark.filterwarnings("ignore:The Identity link")
@pytest.mark.parametrize("weighting", [None, "freq_weights", "var_weights"])
def test_fisher_matches_statsmodels(weighting):
    y, weights = COUNTS, 1 + np.arange(60) % 3 if weighting else np.ones(60)
    if weighting == "var_weights":
        y, weights = (
            np.random.default_rng(1).poisson(EXPOSURES * (X @ THETA)) / EXPOSURES,
            EXPOSURES,
        )
    ours = fitted(
        X, y, {"weights": weights}, method="fisher", frequency_weights=weighting == "freq_weights"
    )
    family = families.Poisson(families.links.Identity())
    theirs = GLM(y, X, family, **({weighting: weights} if weighting else {})).fit(tol=1e-12)
    assert_allclose(ours.cov, theirs.cov_params(), 1e-5)
    assert_allclose(ours.conf_int(), theirs.conf_int(), 0.01)
    if weighting == "var_weights":  # statsmodels gives no true likelihood of rates
        exact = poisson.logpmf((y * weights).round(), weights * (X @ ours.theta)).sum()
        assert_allclose(ours.log_likelihood, exact)
    else:
        assert_allclose([ours.log_likelihood, ours.aic], [theirs.llf, theirs.aic])
        assert_allclose(ours.bic, theirs.bic_llf)


@pytest.mark.parametrize("method", METHODS)
def test_rates_with_exposures_equal_counts(method):
    counts = np.random.default_rng(1).poisson(EXPOSURES * (X @ THETA) / 300)
    rates = fitted(X, counts / EXPOSURES, {"weights": EXPOSURES}, method=method)
    plain = fitted(X * EXPOSURES[:, None], counts, method=method)
    assert_allclose(rates.conf_int(), plain.conf_int(), 1e-5)
    assert_allclose(
        rates.prediction_interval(X[:3], weights=500), plain.prediction_interval(500 * X[:3]) / 500
    )


def test_no_events_in_a_known_exposure():
    ours = fitted(np.ones((4, 1)), [0] * 4, {"weights": 25})
    assert_allclose(ours.conf_int()[0], garwood(0) / 100, 1e-6, 1e-9)


def test_kappa_states_the_size_of_a_count():
    ours = fitted(np.ones((4, 1)), [1] * 4, {"weights": 25, "l1": 1e-9}, kappa=2)
    assert_allclose(ours.conf_int()[0], garwood(200) / 200, 1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_the_scale_of_weights_on_whole_counts_does_not_matter(method):
    usual, scaled = (
        fitted(X, COUNTS, {"weights": s * EXPOSURES}, method=method) for s in (1, 1e-9)
    )
    assert_allclose(scaled.conf_int(), usual.conf_int(), 1e-6)


def test_values_that_are_not_counts_take_their_scale_from_the_residuals():
    y = np.random.default_rng(0).normal(X @ THETA, 0.1)
    usual, small, large = (fitted(X, scale * y) for scale in (1, 1e-9, 1e9))
    assert usual.stderr.max() < 0.05
    for other, scale in (small, 1e-9), (large, 1e9):
        assert_allclose(other.conf_int() / scale, usual.conf_int(), 1e-6)
        assert_allclose(other.prediction_interval(X) / scale, usual.prediction_interval(X), 1e-6)


@pytest.mark.parametrize("dispersion", [1, 5])
def test_the_default_follows_the_scatter_and_is_no_wider_than_it_need_be(dispersion):
    rng = np.random.default_rng(0)
    y = dispersion * rng.poisson(X @ THETA / dispersion, (2, 2000, 60))
    ours, model = (fitted(X, y[0].T, method=method) for method in ("hc3", "fisher"))
    assert (ours.stderr >= (1 - 1e-9) * model.stderr).all()
    assert_allclose(coverage(ours.conf_int(), THETA[:, None]), 0.96, atol=0.02)
    assert_allclose(coverage(ours.prediction_interval(X[:4]), y[1].T[:4]), 0.96, atol=0.025)
    widths = np.median(np.diff(ours.conf_int(), axis=1)[:, 0], axis=1)
    assert (widths < 1.2 * 3.92 * ours.theta.std(axis=1)).all()


@pytest.mark.parametrize("n", [1, 8])
def test_every_mean_is_covered_exactly_often_enough(n):
    totals, means = np.arange(150), np.geomspace(0.01, 60, 300)[:, None]
    y = np.array([np.random.default_rng(0).multinomial(total, [1 / n] * n) for total in totals])
    ours, chances = fitted(np.ones((n, 1)), y.T), poisson.pmf(totals, means)
    low, high = n * ours.conf_int()[0]
    assert np.vecdot(chances, (low <= means) & (means <= high)).min() > 0.949
    low, high = ours.prediction_interval([[1]])[0]
    inside = poisson.cdf(high, means / n) - poisson.cdf(low - 1, means / n)
    assert np.vecdot(chances, inside).min() > 0.94
    assert_array_equal([low, high], np.round([low, high]))


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array, opaque])
def test_batches_equal_single_problems(kind, route):
    y = np.c_[COUNTS, COUNTS // 40, 0 * COUNTS, COUNTS / 7, 9 * COUNTS, COUNTS * np.nan]
    y[3, :2], options = np.nan, {"invalid": "omit"}
    with pytest.warns(ConvergenceWarning):
        batch = fitted(kind(X), y, options)
    for k in range(5):
        one = fitted(X, y[:, k], options)
        assert_allclose(batch.conf_int()[..., k], one.conf_int(), 1e-5, 1e-7)
        assert_allclose(batch.prediction_interval(X[:2])[..., k], one.prediction_interval(X[:2]))
    assert np.isnan([*batch.stderr[:, 5], batch.aic[5]]).all()
    assert_array_equal(batch.prediction_interval(X[:1])[..., 5], [[0, np.inf]])


def test_a_smoothed_unfolding_needs_no_residuals():
    options = {"l2": 1e-7, "l2_operator": difference_operator(3)}
    assert_allclose(fitted(np.eye(3), [100, 400, 900], options).stderr, [10, 20, 30], 1e-3)


def test_rows_and_columns_of_zeros(route):
    ours = fitted([[1, 0], [1, 0], [0, 0]], [3, 3, 0])
    assert_allclose(ours.conf_int(), [garwood(6) / 2, [0, np.inf]], 1e-6)
    assert ours.flags.tolist() == ["", "not identified"]


def test_a_faint_background_under_many_absent_columns():
    rng = np.random.default_rng(0)
    lines = sp.block_diag([sp.coo_array(line) for line in rng.uniform(0.1, 1, (150, 4, 1))])
    A = sp.hstack([np.ones((800, 1)), sp.vstack([lines, sp.csr_array((200, 150))])])
    ours = fitted(A, rng.poisson(0.3, (800, 250)), method="fisher", coefficients=0)
    assert coverage(ours.conf_int(), 0.3) > 0.95
