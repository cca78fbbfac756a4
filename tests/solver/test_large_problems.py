"""Problems large enough that the default solve picks, or switches to, each of its methods."""

import numpy as np
import pytest
import scipy.sparse as sp
from campaign.routes import opaque
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, nnls
from solver_helpers import blur, observe, scattered

import semilog
from semilog._solve import solve_by

LOSSES = ["semilog", "modified", "squared", "relative", "reverse_entropy", "poisson", "linex"]


def options_named(name, rng, y, p):
    return {
        "plain": {},
        "bounds": {"lower": 0.01, "upper": 1.5},
        "total": {"total": 0.5 * p},
        "prior": {"prior": 0.5, "prior_weight": 0.01},
        "l1": {"l1": 0.05},
        "smooth": {"l2": 0.01, "l2_operator": semilog.difference_operator(p)},
        "weights": {"weights": rng.lognormal(0, 1, len(y)) * (rng.random(len(y)) > 0.2)},
        "box": {"prediction_bounds": (y / 1.5, y * 1.5)},
    }[name]


def assert_same_minimum(result, best):
    assert result.converged
    assert best.converged
    assert_allclose(result.loss, best.loss, rtol=1e-8)
    assert result.loss - best.loss <= result.gap


OPTIONS = ["plain", "bounds", "total", "prior", "l1", "smooth", "weights", "box"]


@pytest.mark.parametrize(
    ("loss", "option"),
    [(loss, "plain") for loss in LOSSES[1:]] + [("semilog", option) for option in OPTIONS],
)
def test_scattered_matrix_agrees_with_the_interior_method(loss, option):
    rng = np.random.default_rng(0)
    X = scattered(rng, 2500, 700, 8)
    y = observe(rng, X)
    problem = semilog.Problem(X, y, loss=loss, **options_named(option, rng, y, 700))
    assert_same_minimum(problem.solve(), solve_by("interior", problem, tol=1e-10))


@pytest.mark.parametrize("option", [name for name in OPTIONS if name != "smooth"])
def test_shuffled_band_agrees_with_the_band_in_order(option):
    rng = np.random.default_rng(1)
    X, order = blur(2000, 8), rng.permutation(2000)
    y = observe(rng, X)
    options = options_named(option, rng, y, 2000)
    best = solve_by("interior", semilog.Problem(X, y, **options), tol=1e-10)
    assert_same_minimum(semilog.solve(X[:, order], y, **options), best)


def test_band_with_an_intercept_agrees_with_nnls():
    rng = np.random.default_rng(2)
    X = sp.hstack([np.ones((900, 1)), blur(900, 8)]).tocsr()
    y = observe(rng, X)
    result = semilog.solve(X, y, loss="squared")
    assert result.converged
    assert_allclose(result.loss, nnls(X.toarray(), y)[1] ** 2, rtol=1e-8)


@pytest.mark.parametrize("n_threads", [1, 2, 3])
@pytest.mark.parametrize("shape", [(900, 300), (60, 1500)], ids=["tall", "wide"])
def test_dense_matrix_agrees_with_nnls_and_repeats_its_bits(shape, n_threads):
    rng = np.random.default_rng(3)
    X = rng.random(shape) ** 4
    y = X[:, :20].sum(axis=1) * rng.lognormal(0, 1, shape[0])
    theta, residual = nnls(X, y)
    problem = semilog.Problem(X, y, loss="squared", n_threads=n_threads)
    result = problem.solve()
    assert result.converged
    assert_allclose(result.loss, residual**2, rtol=1e-8)
    assert_array_equal(result.theta == 0, theta == 0)
    assert_array_equal(result.theta, problem.solve().theta)


def test_duplicate_and_empty_columns_change_only_uniqueness():
    rng = np.random.default_rng(4)
    X = scattered(rng, 6000, 1500, 8)
    y = observe(rng, X)
    result = semilog.solve(sp.hstack([X, X[:, :5], sp.csr_array((6000, 1))]), y)
    assert_same_minimum(result, semilog.solve(X, y, tol=1e-10))
    assert result.unique is False
    assert result.theta[-1] == 0


@pytest.mark.parametrize("layout", ["image", "shuffled"])
def test_nothing_carries_over_between_large_problems_of_a_batch(layout):
    rng = np.random.default_rng(5)
    if layout == "image":
        X = sp.csr_array(sp.kron(blur(40, 3), blur(40, 3)))
    else:
        X = blur(2000, 8)[:, rng.permutation(2000)]
    Y = np.column_stack([observe(rng, X) for _ in range(3)])
    batch = semilog.solve(X, Y, n_threads=1)
    assert batch.converged.all()
    assert_array_equal(batch.theta[:, -1], semilog.solve(X, Y[:, -1], n_threads=1).theta)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("upper", [np.inf, 1.0])
def test_a_wide_lasso_is_at_least_as_good_as_its_linear_programme(convert, upper):
    rng = np.random.default_rng(0)
    X = rng.random((30, 12000)) ** 3
    y = X @ rng.random(12000)
    sparsest = linprog(np.ones(12000), A_eq=X, b_eq=y, bounds=(0, upper)).fun
    result = semilog.solve(convert(X), y, l1=1e-5, upper=upper)
    assert result.converged
    assert 0.99e-5 * sparsest < result.loss <= 1e-5 * sparsest


def test_columns_that_rejoin_the_working_set_get_a_true_diagonal():
    """Nearly exact counts, mostly 0: a column's curvature comes and goes with its neighbours."""
    rng = np.random.default_rng(1)
    X = 5 * blur(15000, 8)
    y = X @ (rng.lognormal(0, 1, 15000) * (rng.random(15000) < 0.05))
    problem = semilog.Problem(X, y * rng.lognormal(0, 1e-4, 15000), loss="poisson", n_threads=1)
    result = solve_by("lbfgs", problem)
    assert result.converged
    assert_allclose(result.loss, solve_by("interior", problem).loss, rtol=1e-4)


def test_a_box_with_rows_a_billion_times_narrower_than_the_rest_is_entered():
    rng = np.random.default_rng(0)
    X = blur(1400, 6)
    y = X @ (rng.lognormal(0, 1, 1400) * (rng.random(1400) < 0.05))
    low, high = y / 1.3 - 1e-9, y * 1.3 + 1e-9
    result = semilog.solve(X, y, prediction_bounds=(low, high))
    assert result.converged
    assert np.all((low < X @ result.theta) & (X @ result.theta < high))


def hidden_trade(seed):
    """A few columns all but repeat others, so the minimum lies far along a very slight slope."""
    rng = np.random.default_rng(seed)
    p = rng.choice([300, 1200])
    X = scattered(rng, 5 * p, p, 6).toarray()
    X[:, 0] += rng.choice([0, 0.3]) * rng.random(5 * p)  # a column that holds much of the data
    for j in range(rng.choice([1, 3, 20])):
        twin = X[:, [j, j + 40]] @ [1, rng.choice([0, 1])]
        X[:, -1 - j] = twin * (1 + 10 ** rng.uniform(-8, -2) * rng.uniform(-1, 1, 5 * p))
    y = X @ rng.lognormal(0, rng.choice([0.3, 2]), p)
    return sp.csr_array(X), y * rng.lognormal(0, rng.choice([1e-3, 0.03, 0.3]), 5 * p)


@pytest.mark.parametrize("seed", [0, 1, 18, 29, 115, 159])
@pytest.mark.filterwarnings("ignore::semilog.ConvergenceWarning")
def test_lbfgs_steps_are_not_fooled_by_a_hidden_trade(seed):
    X, y = hidden_trade(seed)
    best = solve_by("active_set", semilog.Problem(X, y), tol=1e-11).loss
    for matrix in X, opaque(X):
        result = solve_by("lbfgs", semilog.Problem(matrix, y), max_iter=400)
        assert result.loss - best <= (1e-8 * best if result.converged else result.gap)
