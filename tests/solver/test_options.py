"""Combinations of problem options, against CVXPY and SciPy, and those that must be refused."""

import inspect

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from solver_helpers import (
    LOSSES,
    X4,
    Y4,
    assert_close,
    assert_mentions,
    assert_minimum,
    decay_curves,
    dense_and_sparse,
    draw_options,
    make_problem,
)

import semilog
from semilog.losses import Linex
from semilog.losses._smooth import BY_NAME


def conic_semilog(z, c=1):
    return -cp.entr(z) - c * cp.log(z)


CONIC_LOSSES = {  # of the truth t and the action a
    "semilog": lambda t, a: conic_semilog(a / t),
    "modified": lambda t, a: conic_semilog(a / t, 2),
    "squared": lambda t, a: cp.square(t - a),
    "relative": lambda t, a: cp.square(a / t - 1),
    "reverse_entropy": lambda t, a: a / t - cp.log(a / t) - 1,
    "poisson": cp.kl_div,
    "linex": lambda t, a: cp.exp(t - a) - (t - a) - 1,
}


def cvxpy_minimum(X, y, loss, weights=1.0, offset=0.0, noise_floor=0.0, **options):
    theta = cp.Variable(X.shape[1], bounds=[options.get("lower", 0), options.get("upper")])
    mu, weights = X @ theta + offset, weights * np.ones(len(y))
    objective = cp.sum(cp.multiply(options.get("l1", 0), theta))
    for end in options.get("prediction_bounds", [-noise_floor * np.ones(len(y))]):
        rows = np.isfinite(end) & (weights > 0)
        objective += weights[rows] @ CONIC_LOSSES[loss]((y - end)[rows], mu[rows] - end[rows])
    if "prior" in options:
        objective += options["prior_weight"] @ conic_semilog(theta / options["prior"])
    L = options.get("l2_operator", np.eye(theta.size))
    objective += options.get("l2", 0) / 2 * cp.sum_squares(L @ theta)
    constraints = [cp.sum(theta) == options["total"]] if "total" in options else []
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.CLARABEL)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("loss", CONIC_LOSSES)
def test_random_options_match_cvxpy(loss, seed):
    X, y, theta = make_problem(20, 5, seed=seed, density=0.7, noise=0.3)
    options = draw_options(np.random.default_rng([seed, *loss.encode()]), X, y, theta, loss, 0.5)
    expected = cvxpy_minimum(X, y, **options)
    assert_allclose(semilog.solve(X, y, **options).loss, expected, rtol=1e-5, atol=1e-6)


@dense_and_sparse
@pytest.mark.parametrize("shape", [(30, 6), (6, 10)], ids=["tall", "wide"])
@pytest.mark.parametrize("loss", LOSSES)
def test_random_options_match_the_reference(loss, shape, convert):
    for seed in range(12):
        X, y, theta = make_problem(*shape, seed=seed, density=0.6, noise=0.4)
        options = draw_options(np.random.default_rng(seed), X, y, theta, loss)
        assert_minimum(semilog.solve(convert(X), y, **options), X, y, **options)


def least_squares_problem(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 8))
    if kind == "decay curves":
        return decay_curves()
    matrices = {
        "signed": X,
        "positive": np.abs(X),
        "duplicated columns": X[:, [0, 1, 2, 2, 3, 0]],
        "opposite columns": np.hstack([X[:, :3], -X[:, :3]]),
        "zero rows and columns": X * (np.arange(30) % 3 > 0)[:, None] * (np.arange(8) % 4 > 0),
        "low rank": np.abs(X[:, :2] @ X[:2]).round()[:, :3] @ rng.integers(0, 3, (3, 12)),
        "wide": np.abs(X.T),
    }
    return matrices[kind], 1 + 2 * rng.standard_normal(len(matrices[kind]))


@dense_and_sparse
@pytest.mark.parametrize(
    "kind",
    [
        "signed",
        "positive",
        "duplicated columns",
        "opposite columns",
        "zero rows and columns",
        "low rank",
        "wide",
        "decay curves",
    ],
)
def test_squared_loss_matches_scipy(kind, convert):
    X, y = least_squares_problem(kind)
    free = optimize.nnls(X, y, maxiter=10_000)[0]
    boxed = optimize.lsq_linear(X, y, (0.01, 0.2), "bvls", tol=1e-14, max_iter=10_000).x
    for theta, bounds in ((free, {}), (boxed, {"lower": 0.01, "upper": 0.2})):
        result = semilog.solve(convert(X), y, loss="squared", **bounds)
        assert result.converged
        assert_allclose(result.loss, np.sum((y - X @ theta) ** 2), rtol=1e-8, atol=1e-14 * y @ y)
        assert_close(X @ result.theta, X @ theta, rtol=1e-4)


@dense_and_sparse
def test_poisson_counts_with_zeros(convert):
    X, _, theta = make_problem(60, 12, density=0.1)
    y = np.random.default_rng(0).poisson(3 * X @ theta) * (X[:, 0] == 0)
    result = semilog.solve(convert(X), y, loss="poisson")
    assert_minimum(result, X, y, loss="poisson")
    assert (result.theta[0], result.n_omitted) == (0, 0)


@pytest.mark.parametrize("k", [-3, 0.01, 5])
def test_linex_of_one_constant_is_its_bayes_action(k):
    result = semilog.solve(np.ones((4, 1)), Y4, loss=Linex(k))
    assert_allclose(result.theta, np.log(np.mean(np.exp(k * Y4))) / k, rtol=1e-7)


def test_a_prior_is_an_identity_stacked_under_x():
    result = semilog.solve(X4, Y4, prior=[1, 5], prior_weight=[0.5, 2])
    stacked = semilog.solve(np.vstack([X4, np.eye(2)]), [*Y4, 1, 5], weights=[1, 1, 1, 1, 0.5, 2])
    assert_allclose([*result.theta, result.loss], [*stacked.theta, stacked.loss], rtol=1e-7)


@pytest.mark.parametrize(
    ("options", "held"),
    [
        ({"prior": [1, 0, 1, 1, 1], "prior_weight": 1}, 0),
        ({"lower": [0, 0.3, 0, 0, 0], "upper": [9, 0.3, 9, 9, 9]}, 0.3),
        ({"lower": 0.25, "total": 1.25}, 0.25),
        ({"upper": 0.25, "total": 1.25}, 0.25),
        ({"l1": [0, 1e4, 0, 0, 0]}, 0),
    ],
)
def test_a_held_coefficient_is_exact(options, held):
    X, y, _ = make_problem()
    result = semilog.solve(X, y, **options)
    assert_minimum(result, X, y, **options)
    assert result.theta[1] == held


@pytest.mark.parametrize(
    "options",
    [
        {"prior": [0, 5], "prior_weight": 0},
        {"prediction_bounds": (0, np.inf)},
        {"noise_floor": 0, "offset": 0, "weights": 1},
        {"l2": 0, "l2_operator": [[1, -1]]},
    ],
    ids=str,
)
def test_neutral_options_change_nothing(options):
    assert_minimum(semilog.solve(X4, Y4, **options), X4, Y4)


@pytest.mark.parametrize("convert", [lambda x: x, np.float64, np.array, lambda x: np.full(6, x)])
def test_stating_the_defaults_changes_no_bit(convert):
    X, y, _ = make_problem(40, 6)
    stated = {
        name: parameter.default
        for function in (semilog.Problem, semilog.Problem.solve)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    stated |= {name: convert(stated[name]) for name in ("lower", "upper", "l1")}
    found = semilog.solve(X, y, **stated | {"l2": 0.0, "tol": np.float64(stated["tol"])})
    plain = semilog.solve(X, y)
    assert (found.theta.tobytes(), found.gap) == (plain.theta.tobytes(), plain.gap)


def test_an_unknown_option_is_refused():
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'weight'.* weights,"):
        semilog.solve(X4, Y4, weight=None)


def test_a_sparse_l2_operator():
    X, y, _ = make_problem(10, 30, density=0.2)
    options = {"l2": 3, "l2_operator": sparse.csr_array(np.diff(np.eye(30), axis=0))}
    assert_minimum(semilog.solve(X, y, **options), X, y, **options)


@dense_and_sparse
@pytest.mark.parametrize("theta0", [None, np.full(5, 100.0)], ids=["no start", "start outside"])
def test_narrow_prediction_bounds_need_no_feasible_start(theta0, convert):
    X, y, theta = make_problem(noise=1e-3)
    bounds = (np.minimum(y, X @ theta) * 0.9999, np.maximum(y, X @ theta) * 1.0001)
    result = semilog.solve(convert(X), y, prediction_bounds=bounds, theta0=theta0)
    assert_minimum(result, X, y, prediction_bounds=bounds)


@dense_and_sparse
def test_infeasible_prediction_bounds_name_the_rows_in_conflict(convert):
    X, y, _ = make_problem()
    low, high = np.zeros(40), np.full(40, np.inf)
    X[23], y[23] = X[17], 3 * y[17]
    high[17], low[23] = 1.5 * y[17], 2 * y[17]
    with pytest.raises(ValueError) as error:
        semilog.solve(convert(X), y, prediction_bounds=(low, high))
    assert_mentions(error.value, "prediction_bounds", 17, 23)


REFUSED = [
    *({"prediction_bounds": (0, 9), "loss": loss} for loss in LOSSES if loss != "semilog"),
    *({"noise_floor": 1, "loss": loss} for loss in LOSSES if not BY_NAME[loss].of_ratio),
    {"prediction_bounds": (0, 9), "noise_floor": 1},
    {"prediction_bounds": (0, 5.5)},
    {"prediction_bounds": (9, 0)},
    {"prediction_bounds": (0, np.nan)},
    {"prediction_bounds": (0, 7, 9)},
    {"total": 1, "lower": 0.6},
    {"total": 3, "upper": 1},
    {"total": -1},
    {"total": np.inf},
    {"lower": -1},
    {"lower": 2, "upper": 1},
    {"upper": np.nan},
    {"upper": [1, 2, 3]},
    {"prior": [1, 1]},
    {"prior_weight": 1},
    {"prior": [1, -1], "prior_weight": 1},
    {"prior": [1, 0], "prior_weight": 1, "lower": 0.5},
    {"prior_weight": -1, "prior": [1, 1]},
    {"noise_floor": -1},
    {"offset": -1},
    {"offset": [1, 2]},
    {"l1": -1},
    {"l2": -1},
    {"l2_operator": [[1, 2, 3]], "l2": 1},
    {"l2_operator": [[1, np.nan]], "l2": 1},
]


@pytest.mark.parametrize("options", REFUSED, ids=str)
def test_options_without_a_meaning_are_refused_by_name(options):
    with pytest.raises(ValueError) as error:
        semilog.solve(X4, Y4, **options)
    assert_mentions(error.value, next(iter(options)))
