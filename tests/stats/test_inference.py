"""Standard errors and intervals, against other programs, refitting and simulation."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from campaign.routes import opaque
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.sparse.linalg import aslinearoperator
from scipy.stats import norm, t
from statsmodels.regression.linear_model import OLS, WLS

from semilog import ConvergenceWarning, Problem, difference_operator, stats
from semilog.losses._smooth import BY_NAME
from semilog.stats import _covariance, _dense, _fitted, _iterative, infer

N = 40
RNG = np.random.default_rng(0)
X, THETA, WEIGHTS = RNG.exponential(size=(N, 3)), np.array([1.0, 2, 3]), RNG.uniform(0.5, 2, N)
Y = stats.simulate(X, THETA, kappa=2000, rng=0)
METHODS = ["hc3", "fisher", "bootstrap"]
OPTIONS = {
    "weights": {"weights": WEIGHTS},
    "offset": {"offset": 0.02 * WEIGHTS},
    "noise_floor": {"noise_floor": 1.0},
    "total": {"total": 6},
    "fixed": {"lower": [0, 2, 0], "upper": [9, 2, 9]},
    "prediction_bounds": {"prediction_bounds": (0.5 * Y, 3 * Y)},
}
PENALTIES = {
    "prior": {"prior": [1, 2, 2], "prior_weight": 0.5},
    "l1": {"l1": 0.05},
    "l2": {"l2": 0.1, "l2_operator": difference_operator(3)},
}
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/interval_coverage.py"))
coverage = EXAMPLE["coverage"]


def fitted(X=X, y=Y, options=None, **settings):
    problem = Problem(X, y, **(options or {}))
    return infer(problem, problem.solve(), **{"rng": 0} | settings)


@pytest.fixture(params=["eigenvectors", "cholesky", "iterative", "preconditioned"])
def route(request, monkeypatch):
    if request.param == "cholesky":
        monkeypatch.setattr(_dense, "_WORTH_A_LOOP", 0)
    if request.param in ("iterative", "preconditioned"):
        monkeypatch.setattr(_covariance, "DENSE_LIMIT", 0)
    if request.param == "iterative":
        monkeypatch.setattr(_iterative, "_FACTOR_LIMIT", 0)
    if request.param == "preconditioned":
        monkeypatch.setattr(_iterative, "_MAX_STEPS", 1)


@pytest.mark.parametrize(
    ("loss", "kappa"),
    [("semilog", 1), ("semilog", 200), ("modified", 1), ("modified", 200), ("semilog", None)],
)
def test_coverage(loss, kappa):
    assert_allclose(coverage(loss, kappa, 200, replicates=10_000), 0.95, atol=0.02)


@pytest.mark.parametrize(("loss", "kappa"), [("semilog", 1), ("modified", 200)])
def test_coverage_of_what_rests_on_the_model(loss, kappa):
    assert_allclose(coverage(loss, kappa, 100, 2000, ["fisher", "prediction"]), 0.95, atol=0.02)


@pytest.mark.parametrize("design", EXAMPLE["HARD"])
@pytest.mark.parametrize("method", ["hc3", "fisher"])
def test_coverage_on_bounds_and_with_few_counts(design, method):
    assert min(EXAMPLE["hard_coverage"](design, method, replicates=400)) > 0.92


@pytest.mark.parametrize(
    "design", ["Mixture, 19 absent", "Mixture, 18 absent, total", "Square blur, 7 counts"]
)
def test_the_bootstrap_does_not_double_the_push_of_bounds(design):
    assert min(EXAMPLE["hard_coverage"](design, "bootstrap", 100, n_resamples=39)) > 0.9


def test_the_bootstrap_covers_the_mean_of_seven_rows():
    y = np.random.default_rng(0).normal(9, 1, (7, 2000))
    ours = fitted(np.ones((7, 1)), y, {"loss": "squared"}, method="bootstrap", n_resamples=79)
    assert 0.94 < EXAMPLE["share_inside"](ours.conf_int(), 9)[0] < 0.98


@pytest.mark.parametrize(
    "options", [{}, {"upper": [2, 2, 2.9]}, {"total": 5}], ids=["lower", "upper", "total"]
)
def test_intervals_reach_round_the_unbounded_fit(options, route):
    y = np.random.default_rng(0).normal(X @ [-0.05, 1.9, 3.1], 0.2)
    ours = fitted(X, y, {"loss": "squared"} | options, method="fisher")
    free = OLS(y, X).fit().params
    if "total" in options:
        free = OLS(y - 5 * X[:, 2], X[:, :2] - X[:, 2:]).fit().params
    half = t.ppf(0.975, ours.df_resid) * ours.stderr[1]
    assert "on a bound" in ours.flags
    expected = [min(free[1], ours.theta[1]) - half, max(free[1], ours.theta[1]) + half]
    assert_allclose(ours.fitted_interval([[0, 1, 0]])[0], ours.conf_int()[1])
    assert_allclose(ours.conf_int()[1], np.minimum(expected, options.get("upper", [9] * 3)[1]))


@pytest.mark.parametrize("weights", [1.0, WEIGHTS])
def test_the_normal_model_matches_statsmodels(weights):
    ours = fitted(options={"loss": "squared", "weights": weights}, method="fisher")
    theirs = WLS(Y, X, weights).fit()
    assert_allclose(ours.cov, theirs.cov_params())
    assert_allclose(ours.conf_int(), theirs.conf_int())
    assert_allclose([ours.log_likelihood, ours.kappa], [theirs.llf, N / (2 * theirs.ssr)])
    # statsmodels does not count the variance as a parameter.
    assert_allclose([ours.aic, ours.bic], [theirs.aic + 2, theirs.bic + np.log(N)])
    new = theirs.get_prediction(X[:4], weights=np.full(4, 3.0)).conf_int(obs=True)
    assert_allclose(ours.prediction_interval(X[:4], weights=3), new)


def test_a_known_variance_under_the_squared_loss():
    ours = fitted(np.eye(2), [30, 50], {"loss": "squared"}, method="fisher", kappa=1 / 8)
    assert_allclose(ours.stderr, 2)
    assert_allclose(ours.log_likelihood, 2 * norm.logpdf(0, scale=2))
    assert_allclose(ours.prediction_interval([[1, 0]])[0], norm.interval(0.95, 30, np.sqrt(8)))


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_squared_loss_matches_statsmodels(weights):
    ours = fitted(options={"loss": "squared", "weights": weights})
    theirs = WLS(Y, X, 1 if weights is None else weights).fit(cov_type="HC3", use_t=True)
    assert_allclose(ours.cov, theirs.cov_params(), 1e-7)
    for mine, other in [
        (ours.conf_int(0.1), theirs.conf_int(0.1)),
        (ours.fitted_interval(X[:4]), theirs.get_prediction(X[:4]).conf_int()),
    ]:  # statsmodels always takes N - p degrees of freedom
        assert_allclose(mine.mean(axis=1), other.mean(axis=1), 1e-7)
        assert (np.diff(mine) > (1 - 1e-7) * np.diff(other)).all()
    influence = OLS(theirs.model.wendog, theirs.model.wexog).fit().get_influence()
    assert_allclose(ours.leverage, influence.hat_matrix_diag)
    assert_allclose(ours.influence, influence.cooks_distance[0], 1e-5)


@pytest.mark.parametrize(
    "options", [{"loss": name} for name in BY_NAME] + [*OPTIONS.values()], ids=[*BY_NAME, *OPTIONS]
)
def test_sandwich_matches_the_jackknife_and_the_bootstrap(options):
    ours = fitted(options=options)
    leave_out = np.where(np.eye(N), np.nan, Y[:, None])
    refits = Problem(X, leave_out, invalid="omit", **options).solve().theta
    assert_allclose(ours.stderr, np.linalg.norm(refits - ours.theta[:, None], axis=1), 0.03)
    assert_allclose(fitted(options=options, method="bootstrap").stderr, ours.stderr, 0.3)


@pytest.mark.parametrize(("loss", "c"), [("semilog", 1), ("modified", 2)])
def test_fisher_information(loss, c):
    ours = fitted(options={"loss": loss, "weights": WEIGHTS}, method="fisher", kappa=3)
    means = stats.semilog_ratio.mean(c, 3 * WEIGHTS)
    information = X.T * (3 * WEIGHTS * (means + c) / (X @ ours.theta) ** 2) @ X
    assert_allclose(ours.cov, np.linalg.inv(information))
    assert_allclose(ours.conf_int()[:, 1], ours.theta + 1.959963985 * ours.stderr)
    assert_allclose(ours.aic, 6 - 2 * ours.log_likelihood)


@pytest.mark.parametrize(("loss", "c"), [("semilog", 1), ("modified", 2)])
def test_likelihood_is_maximised_over_kappa(loss, c):
    ours = fitted(options={"loss": loss, "weights": WEIGHTS, "noise_floor": 1, "offset": 0.1})
    mu = X @ ours.theta + 1.1
    best = optimize.minimize_scalar(
        lambda u: -stats.log_likelihood(Y + 1, mu, c=c, kappa=np.exp(u), weights=WEIGHTS), (5, 8)
    )
    assert_allclose([ours.kappa, ours.log_likelihood], [np.exp(best.x), -best.fun], 1e-5)
    assert_allclose([ours.aic, ours.bic], 2 * best.fun + 4 * np.array([2, np.log(N)]))


def test_prediction_intervals_for_small_errors_are_those_of_least_squares():
    y = stats.simulate(X, THETA, kappa=1e9, rng=1)
    theirs = WLS(y, X, y**-2).fit().get_prediction(X[:5], weights=y[:5] ** -2).conf_int(obs=True)
    ours = fitted(y=y, method="fisher").prediction_interval(X[:5])
    assert_allclose(np.diff(ours), np.diff(theirs), 1e-3)


def test_prediction_intervals_follow_the_new_rows_options():
    options = {"offset": 0.5, "noise_floor": 2.0, "weights": WEIGHTS}
    ours = fitted(options=options, method="fisher", kappa=1e4)
    with pytest.raises(ValueError, match="give weights"):
        ours.prediction_interval(X)
    law = stats.semilog_error(1, 50, loc=-2, scale=2.5)  # for a row of zeros, theta plays no part
    assert_allclose(ours.prediction_interval([[0, 0, 0]], weights=0.005)[0], law.interval(0.95))


@pytest.mark.parametrize("method", METHODS)
def test_units_and_the_scale_of_weights_do_not_matter(method):
    columns, rows = np.array([1e-20, 1, 1e9]), np.geomspace(1e-30, 1e30, N)
    plain = fitted(options={"weights": WEIGHTS}, method=method)
    scaled = fitted(
        X * columns * rows[:, None], Y * rows, {"weights": 1e6 * WEIGHTS}, method=method
    )
    assert_allclose(scaled.stderr * columns, plain.stderr, 1e-5)
    assert_allclose(scaled.kappa * 1e6, plain.kappa, 1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_frequency_weights_are_repeats(method):
    counts = np.arange(N) % 4
    ours = fitted(options={"weights": counts}, method=method, frequency_weights=True)
    repeated = fitted(X.repeat(counts, axis=0), Y.repeat(counts), method=method)
    assert_allclose(ours.stderr, repeated.stderr, 0.15 if method == "bootstrap" else 1e-6)
    for name in "kappa", "bic", "df_resid":
        assert_allclose(getattr(ours, name), getattr(repeated, name), 1e-6)
    assert_allclose(ours.prediction_interval(X), repeated.prediction_interval(X), 1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{"invalid": "omit"}, {"weights": np.arange(N + 1) < N}])
def test_rows_that_do_not_count(method, options):
    ours = fitted(np.vstack([X, X[0] * np.nan]), [*Y, np.nan], options, method=method)
    plain = fitted(method=method)
    assert_allclose(ours.stderr, plain.stderr, 0.15 if method == "bootstrap" else 1e-6)
    assert_allclose([ours.bic, ours.n_obs, ours.leverage[-1]], [plain.bic, N, 0])


@pytest.mark.parametrize("kind", [sp.csr_array, opaque, np.asfortranarray])
@pytest.mark.parametrize("method", METHODS)
def test_any_matrix(kind, method):
    ours, dense = (fitted(A, method=method, n_resamples=20) for A in (kind(X), X))
    assert_allclose(ours.cov, dense.cov, 1e-3)
    for rows in X[:2], X:
        assert_allclose(ours.prediction_interval(kind(rows)), dense.prediction_interval(rows), 1e-5)


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("method", METHODS)
def test_batches_equal_single_problems(kind, method, route):
    y = stats.simulate(X, THETA, kappa=[100, 500, 1, 2000], rng=0)
    y[:, 2] = y[5, 0] = np.nan
    totals, weights = np.array([6, 6.1, 1, 5.9]), np.outer(WEIGHTS, [1, 2, 3, 4])
    with pytest.warns(ConvergenceWarning, match="NO_DATA"):
        batch = fitted(
            kind(X), y, {"invalid": "omit", "total": totals, "weights": weights}, method=method
        )
    for k in 0, 1, 3:
        options = {"invalid": "omit", "total": totals[k], "weights": weights[:, k]}
        one = fitted(X, y[:, k], options, method=method)
        assert_allclose(batch.stderr[:, k], one.stderr, 0.15 if method == "bootstrap" else 1e-5)
        assert_allclose(batch.conf_int()[..., k], one.conf_int(), 0.02)
        assert_allclose(batch.aic[k], one.aic)
        new = batch.prediction_interval(X[:2], weights=1)
        assert_allclose(new[..., k], one.prediction_interval(X[:2], weights=1), 1e-6)
    assert np.isnan([*batch.stderr[:, 2], batch.kappa[2], batch.aic[2]]).all()
    assert "not solved" in batch.summary(problem=2)


def test_a_coefficient_on_a_bound_keeps_its_uncertainty():
    theta = np.array([0.01, 2, 3])  # under one standard error from 0
    y = stats.simulate(X, theta, kappa=200, replicates=2000, rng=0)
    ours = fitted(y=y)
    on_bound, (low, high) = ours.theta[0] == 0, ours.conf_int().transpose(1, 0, 2)
    assert 0.2 < on_bound.mean() < 0.5
    assert_array_equal(ours.flags[0] == "on a bound", on_bound)
    assert low.min() == 0
    assert (((theta >= low.T) & (theta <= high.T)).mean(axis=0) > 0.94).all()
    refits = fitted(y=y[:, np.argmax(on_bound)], method="bootstrap")
    assert_allclose(refits.stderr, ours.stderr[:, np.argmax(on_bound)], 0.2)
    assert refits.replicates.min() == refits.conf_int()[0, 0] == 0


@pytest.mark.parametrize("method", METHODS)
def test_unidentified_coefficients_leave_the_others_alone(method, route):
    wider = np.column_stack([X, 1e7 * X[:, 2], np.zeros(N)])
    ours, plain = fitted(wider, options={"upper": 50}, method=method), fitted(method=method)
    assert ours.flags.tolist() == ["", ""] + ["not identified"] * 3
    assert_allclose(ours.stderr, [*plain.stderr[:2]] + [np.nan] * 3, 0.05)
    assert_array_equal(ours.conf_int()[2:], [[0, 50]] * 3)
    assert_allclose(ours.fitted_interval(wider[:3]), plain.fitted_interval(X[:3]), 1e-3)
    assert_array_equal(ours.fitted_interval([[0, 0, 2, 0, 0]]), [[0, 100]])


def test_only_identified_directions_count_as_parameters():
    assert_allclose(fitted(X[:, [0, 1, 2, 2]]).aic, fitted().aic)


def test_nearly_equal_columns_are_identified():
    u = np.linspace(-1, 1, N)
    A = np.column_stack([1 + 1e-4 * u, 1 - 1e-4 * u])
    y = stats.simulate(A, [1, 1], kappa=1e12, rng=0)
    assert_allclose(fitted(A, y, {"loss": "squared"}).stderr, OLS(y, A).fit().HC3_se, 1e-5)


YEARS, SECONDS = np.arange(1985.0, 2025), np.arange(40.0)
ILL_CONDITIONED = {
    "quadratic in the year": (np.vander(YEARS, 3), [1e-3, 0.1, 100], 1e-5),
    "cubic in the year": (np.vander(YEARS, 4), [1e-6, 1e-2, 10, 1e4], 1e-5),
    "clock": (np.vander(1.7e9 + SECONDS, 2), [1, 1e9], 1e-3),
}


@pytest.mark.parametrize("design", ILL_CONDITIONED)
@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array, opaque])
def test_ill_conditioned_designs_keep_their_digits(design, kind):
    A, theta, sigma = ILL_CONDITIONED[design]
    y = np.random.default_rng(0).normal(A @ theta, sigma)
    ours = fitted(kind(A), y, {"loss": "squared"}, method="fisher", kappa=0.5)
    Q, R = np.linalg.qr(A)
    assert "not identified" not in ours.flags
    assert_allclose(ours.stderr, np.linalg.norm(np.linalg.inv(R), axis=1), 1e-6)
    assert_allclose(ours.leverage, np.vecdot(Q, Q), 1e-6)
    assert np.isfinite(ours.fitted_interval(A)).all()


@pytest.mark.parametrize("options", [{}, {"total": 5e3}, {"upper": [9, 9, 999, 0, np.inf]}])
def test_a_repeated_column_is_found_among_ill_conditioned_ones(options):
    A, theta, sigma = ILL_CONDITIONED["quadratic in the year"]
    y = np.random.default_rng(0).normal(A @ theta + WEIGHTS, sigma, (2, N)).T
    ours, plain = (
        fitted(np.c_[A, more], y, {"loss": "squared"} | extra, method="fisher", kappa=0.5)
        for more, extra in [(np.outer(WEIGHTS, [1, 3]), options), (WEIGHTS, {})]
    )
    assert_allclose(ours.stderr[:3], plain.stderr[:3], 1e-6)
    assert ((ours.flags[3:] == "not identified") == (not options)).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_coefficient_seen_by_one_row(method, route):
    A = np.block([[X, np.zeros((N, 1))], [np.ones((1, 4))]])
    ours, plain = fitted(A, [*Y, 20], method=method), fitted(method=method)
    assert_allclose(ours.stderr[:3], plain.stderr, 0.15)
    assert_allclose([ours.leverage[-1], ours.influence[-1]], [1, np.inf])
    if method == "fisher":
        assert_allclose(ours.stderr[3], 20 / np.sqrt(2 * 2000), 0.3)
    else:
        assert np.isnan(ours.stderr[3])
        assert ours.flags.tolist() == ["", "", "", "leverage 1"]


def test_degrees_of_freedom_are_near_those_of_bell_and_mccaffrey():
    residual = np.eye(N) - X @ np.linalg.pinv(X)
    d = (np.linalg.pinv(X) / residual.diagonal()) ** 2
    exact = (d @ residual.diagonal()) ** 2 / np.vecdot(d @ residual**2, d)
    assert_allclose(fitted(options={"loss": "squared"}).df, exact, 0.3)


def with_a_group(size):
    return sp.block_diag([sp.coo_array(X), np.ones((size, 1))]).toarray()


@pytest.mark.parametrize("size", [2, 3, 10])
@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array, opaque])
def test_the_mean_of_a_few_rows_gets_students_interval(size, kind):
    few = np.linspace(99, 101, size)
    ours = fitted(kind(with_a_group(size)), [*Y, *few], {"loss": "squared"})
    exact = OLS(few, np.ones(size)).fit().conf_int()
    assert_allclose(ours.df[3], size - 1)
    assert_allclose(ours.conf_int()[3:], exact, 1e-6)
    assert_allclose(ours.fitted_interval([[0, 0, 0, 1]]), exact, 1e-6)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize(("method", "count"), [("hc3", 4000), ("bootstrap", 400)])
def test_coverage_of_a_coefficient_seen_by_a_few_rows(size, method, count):
    A = with_a_group(size)
    y = stats.simulate(A, [*THETA, 4], kappa=200, replicates=count, rng=0)
    low, high = fitted(A, y, method=method, n_resamples=39).conf_int()[3]
    assert_allclose(((low <= 4) & (high >= 4)).mean(), 0.95, atol=0.7 / np.sqrt(count))


def test_few_rows_count_as_few_on_the_iterative_route(monkeypatch):
    monkeypatch.setattr(_covariance, "DENSE_LIMIT", 0)
    assert_allclose(fitted(with_a_group(3), [*Y, 99, 100, 101]).df[3], 2, 0.3)


def test_new_rows_and_problems_are_found_by_label():
    frame = pd.DataFrame(X, np.arange(len(X)) + 1, list("abc"))
    ours = fitted(frame, pd.DataFrame({"u": Y, "v": 2 * Y}, frame.index))
    assert ours.summary(problem="v") == ours.summary(problem=1)
    assert_allclose(
        ours.prediction_interval(frame[list("cab")], weights=pd.Series(WEIGHTS, frame.index)[::-1]),
        ours.prediction_interval(X, weights=WEIGHTS),
    )
    with pytest.raises(ValueError, match="does not name one column of y"):
        ours.summary(problem="w")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n", "flag"), [(2, "not identified"), (3, "no residuals")])
def test_too_few_rows(method, n, flag, route):
    ours = fitted(X[:n], X[:n] @ THETA, method=method)
    assert np.isnan([*ours.stderr, ours.kappa, ours.aic]).all()
    assert ours.flags.tolist() == [flag] * 3
    assert_array_equal(ours.conf_int(), [[0, np.inf]] * 3)
    assert_array_equal(ours.prediction_interval(X[:1]), [[0, np.inf]])
    assert flag in ours.summary()


def test_a_known_kappa_needs_no_residuals():
    ours = fitted(np.eye(2), [3, 5], method="fisher", kappa=1e6)
    assert_allclose(ours.stderr, np.array([3, 5]) / np.sqrt(2e6), 1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_exact_data(method):
    ours = fitted(np.ones((4, 1)), [2, 2, 2, 2], method=method)
    assert ours.kappa > 1e25
    assert_allclose([ours.conf_int(), ours.prediction_interval([[1]])], 2)


def test_a_total_ties_the_coefficients(route):
    ours = fitted(options={"total": 6})
    assert_allclose(ours.cov.sum(axis=0), 0, atol=1e-12)
    assert ours.df_resid == N - 2
    unseen = fitted(np.column_stack([X, np.zeros(N)]), options={"total": 10})
    assert_allclose(unseen.stderr[3] ** 2, fitted().cov.sum(), 1e-5)
    vague = fitted(X[:1], Y[:1], {"total": 6, "lower": 1})
    assert_array_equal(vague.conf_int(), [[1, 4]] * 3)


def test_fixed_coefficients():
    ours = fitted(options=OPTIONS["fixed"])
    assert (ours.flags[1], ours.stderr[1], *ours.conf_int()[1]) == ("fixed", 0, 2, 2)
    assert ours.df_resid == N - 2


@pytest.mark.parametrize("name", PENALTIES)
def test_intervals_allow_for_shrinkage(name):
    rng = np.random.default_rng(0)
    theta = rng.lognormal(1, 0.05, (3, 2000))  # the prior has the data's relative variance
    options = {
        "prior": {"prior": np.e, "prior_weight": 1},
        "l1": {"l1": 0.2},
        "l2": {"l2": 0.135, "l2_operator": difference_operator(3)},  # 1 / (κ Var(θ₁ − θ₀))
    }[name]
    A = X * [1, 1, name == "l1"]  # the data say nothing of the third coefficient
    ours = fitted(A, stats.simulate(A, theta, kappa=200, rng=rng), options)
    low, high = ours.conf_int().transpose(1, 0, 2)
    assert (((low <= theta) & (theta <= high)).mean(axis=1) > 0.92).all()
    assert np.median(ours.stderr) < 0.2
    assert f"bias to be expected from {name}" in ours.summary()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *PENALTIES.items(),
        ("prediction_bounds", OPTIONS["prediction_bounds"]),
        *((name, {"loss": name}) for name in ("relative", "reverse_entropy", "linex")),
    ],
)
def test_without_a_likelihood_the_rest_is_refused_by_name(name, options):
    ours = fitted(options=options)
    assert (ours.stderr > 0).all()
    assert "AIC" not in ours.summary()
    requests = {
        "prediction_interval": lambda: ours.prediction_interval(X),
        "method='fisher'": lambda: fitted(options=options, method="fisher"),
        "kappa": lambda: ours.kappa,
        "log_likelihood": lambda: ours.log_likelihood,
        "aic": lambda: ours.aic,
        "bic": lambda: ours.bic,
    }
    for request, ask in requests.items():
        with pytest.raises(ValueError, match=f"{request} needs a likelihood.*{name}"):
            ask()
    if name in PENALTIES:
        with pytest.raises(ValueError, match=f"bootstrap.*{name}"):
            fitted(options=options, method="bootstrap")


@pytest.mark.parametrize("options", [{}, *PENALTIES.values(), OPTIONS["total"], OPTIONS["fixed"]])
def test_every_route_agrees(options, route, monkeypatch):
    found = fitted(opaque(X), options=options)
    monkeypatch.undo()
    rough = isinstance(found._covariance.system, _iterative.IterativeSystem)
    assert_allclose(found.stderr, fitted(options=options).stderr, 0.1 if rough else 1e-5)


def test_penalties_together_are_applied_problem_by_problem(route, monkeypatch):
    """Each problem of the batch has its own l2, and must agree with itself alone."""
    options, strengths = PENALTIES["prior"] | PENALTIES["l1"] | PENALTIES["l2"], [0.1, 1, 10]
    alone = [fitted(options=options | {"l2": l2}).cov for l2 in strengths]
    monkeypatch.setattr(_fitted, "CACHE", 0)  # which keeps the penalties' rows sparse
    batch = fitted(y=np.tile(Y[:, None], 3), options=options | {"l2": strengths})
    assert_allclose(batch.cov, np.stack(alone, axis=-1), 1e-6)
    assert "from prior and l1 and l2" in fitted(options=options).summary()


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array, lambda A: 1 * aslinearoperator(A)])
def test_a_view_still_forms_the_hessian_after_pickling(kind):
    problem = Problem(kind(X), Y)
    fit = pickle.loads(pickle.dumps(_fitted.Fit(problem, result := problem.solve())))
    assert_allclose(fit.hessian(fit.curvatures)[0], Problem(X, Y).hessian(result.theta), 1e-12)


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array, opaque])
@pytest.mark.parametrize("options", [{}, {"l1": 1e-3}, {"total": 300}])
def test_many_more_columns_than_rows(kind, options):
    """Three columns have rows of their own, and sixty share two. Rows of weight 0 make it tall."""
    A = sp.block_diag([sp.coo_array(X[:20]), np.random.default_rng(1).random((2, 60))]).toarray()
    y = [*Y[:20], 150, 160]
    problem = Problem(kind(A), y, **options)
    result = problem.solve()
    padded = Problem(np.tile(A, (3, 1)), y * 3, weights=np.arange(66) < 22, **options)
    ours, tall = infer(problem, result), infer(padded, result)
    assert_array_equal(ours.flags, [""] * 3 + ["not identified"] * 60)
    assert_allclose(ours.cov, tall.cov, 1e-8)
    assert_allclose(ours.df, tall.df, 1e-8)
    assert_allclose(ours.leverage, tall.leverage[:22], 1e-8)
    assert_allclose(ours.fitted_interval(A), tall.fitted_interval(A), 1e-8)


@pytest.mark.parametrize("loss", ["semilog", "squared"])
def test_short_sparse_rows_equal_dense_ones(loss):
    rng = np.random.default_rng(0)
    A = sp.random_array((3000, 60), density=0.04, format="csr", rng=rng)
    y = stats.simulate(A, np.ones(60), kappa=200, offset=0.1, replicates=2, rng=rng)
    ours, dense = (fitted(B, y, {"loss": loss, "offset": 0.1}) for B in (A, A.toarray()))
    assert_allclose(ours.leverage, dense.leverage, 1e-6)
    assert_allclose(ours.conf_int(), dense.conf_int(), 1e-6)
    new = A[:200] if loss == "semilog" else A[:200] - A[200:400]
    assert_allclose(ours.fitted_interval(new), dense.fitted_interval(new.toarray()), 1e-5)


def test_a_hessian_too_ill_conditioned_to_iterate_on(monkeypatch):
    blur = np.exp(-0.5 * (np.subtract.outer(np.arange(1200) / 4, np.arange(300)) / 1.3) ** 2)
    y = stats.simulate(blur, np.ones(300), kappa=1e12, rng=0)
    dense = fitted(blur, y, coefficients=[7, 150])
    monkeypatch.setattr(_covariance, "DENSE_LIMIT", 0)
    monkeypatch.setattr(_iterative, "_MAX_STEPS", 200)
    assert_allclose(fitted(blur, y, coefficients=[7, 150]).stderr, dense.stderr, 0.1)
    monkeypatch.setattr(_iterative, "_FACTOR_LIMIT", 0)
    with pytest.raises(np.linalg.LinAlgError, match="ill-conditioned"):
        fitted(blur, y, coefficients=[7, 150])


def test_chosen_coefficients_of_a_large_problem():
    copies, A, y = 700, X[:20], Y[:20]
    problem = Problem(sp.kron(sp.eye_array(copies), A, "csr"), np.tile(y, copies))
    result = problem.solve()
    with pytest.raises(ValueError, match="coefficients="):
        infer(problem, result)
    ours = infer(problem, result, coefficients=[-1, 0, 301])
    assert ours.names == [2099, 0, 301]
    assert_allclose(ours.stderr, fitted(A, y).stderr[[2, 0, 1]], 0.1)


@pytest.mark.parametrize(
    ("names", "choice", "expected"),
    [
        (["ab", "2", "{c} %s"], "ab", [0]),
        (["ab", "2", "{c} %s"], ["2", 2, "ab"], [1, 2, 0]),
        ([2, 0, 1], [0], [1]),
        ([("a", 1), ("a", 2), ("b", 1)], ("a", 2), [1]),
    ],
)
def test_names(names, choice, expected):
    problem = Problem(X, Y)
    result = problem.solve()
    result.names = names
    ours = infer(problem, result, coefficients=choice)
    assert_allclose(ours.cov, fitted().cov[np.ix_(expected, expected)])
    rows = ours.summary().splitlines()[-len(expected) :]
    assert all(row.startswith(f"{names[j]} ") for row, j in zip(rows, expected, strict=True))
    with pytest.raises(ValueError, match="disagree with the columns of the fit"):
        ours.prediction_interval(pd.DataFrame(X, columns=list("xyz")))


def test_bootstrap_is_seeded_and_results_pickle():
    first, again, other = (fitted(method="bootstrap", n_resamples=50, rng=s) for s in (1, 1, 2))
    assert_array_equal(first.replicates, again.replicates)
    assert (first.replicates != other.replicates).all()
    assert pickle.loads(pickle.dumps(first)).summary() == first.summary()


def test_the_result_must_solve_the_problem():
    problem = Problem(X, Y)
    with pytest.raises(ValueError, match="did not come from this problem"):
        infer(Problem(X, Y, weights=WEIGHTS), problem.solve())
    with pytest.raises(TypeError, match="Problem and the Result"):
        infer(problem.solve(), problem)
    with pytest.warns(ConvergenceWarning), pytest.raises(ValueError, match="max_iter"):
        infer(problem, problem.solve(theta0=[2, 2, 2], max_iter=0))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: fitted(method="hc0"), "method must be"),
        (lambda: fitted(kappa=0), "kappa must be positive"),
        (lambda: fitted(kappa=[1, 2]), "kappa must be a scalar"),
        (lambda: fitted(n_resamples=1), "n_resamples"),
        (lambda: fitted(coefficients=[3]), "position below 3"),
        (lambda: fitted(coefficients="a"), "has 'a'"),
        (lambda: fitted(coefficients=[True, False, True]), "no mask"),
        (lambda: fitted(method="bootstrap", n_resamples=9).conf_int(), "at least 39"),
        (lambda: fitted().conf_int(95), "alpha"),
        (lambda: fitted().summary(problem=1), "problem must be below 1"),
        (lambda: fitted().prediction_interval([1, 2, 3]), r"shape \(n, 3\)"),
        (lambda: fitted().prediction_interval(-X), "non-negative"),
        (lambda: fitted().prediction_interval(X, weights=0), "weights must be positive"),
        (lambda: fitted().fitted_interval(X * np.nan), "finite"),
    ],
)
def test_bad_input(ask, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ask()


@pytest.mark.parametrize("seed", range(10))
def test_rounding_does_not_take_the_last_degree_of_freedom_under_l1(seed):
    rng = np.random.default_rng(seed)
    X = rng.exponential(size=(15, 14))
    problem = Problem(X, X.sum(axis=1) * rng.lognormal(0, 0.1, 15), l1=0.1)
    inference = infer(problem, problem.solve())
    assert inference.df_resid == 1
    assert "no residuals" not in inference.flags


@pytest.mark.parametrize("limit", [0, 2000])
@pytest.mark.parametrize("method", ["hc3", "fisher"])
@pytest.mark.parametrize("weight", [1e-200, 1e200])
def test_weights_whose_squares_leave_the_floats_change_nothing(weight, method, limit, monkeypatch):
    monkeypatch.setattr(_covariance, "DENSE_LIMIT", limit)
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(N, 3))
    y = X.sum(axis=1) * rng.lognormal(0, 0.1, N)
    problems = (Problem(X, y, weights=np.full(N, each)) for each in (1, weight))
    usual, scaled = (infer(problem, problem.solve(), method=method) for problem in problems)
    assert_allclose(scaled.stderr, usual.stderr, rtol=1e-6)
    assert_allclose(scaled.influence, usual.influence, rtol=1e-6)
