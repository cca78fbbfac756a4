"""Which methods a default solve takes for each structure, and how much work they need.

Each ceiling is about a fifth above the count on one thread, or less where the count is too small
to vary. Each test fails without the acceleration in its name, so a new one needs a test here.
"""

from itertools import groupby

import numpy as np
import scipy.sparse as sp
from campaign.routes import opaque
from scipy.sparse.linalg import LinearOperator
from solver_helpers import blur, decay_curves, make_problem, observe, scattered

import semilog


def assert_work(X, y, methods, passes, factorisations, **options):
    result = semilog.solve(X, y, n_threads=1, **options)
    assert result.converged
    assert " ".join(name for name, _ in groupby(result.history["method"][1:])) == methods
    assert result.n_iter / 3 < result.n_passes <= passes  # a working set's pass is part of one
    assert result.n_factorisations <= factorisations


def observed(X):
    return X, observe(np.random.default_rng(0), X)


def image_blur(side):
    return sp.csr_array(sp.kron(blur(side, 3), blur(side, 3)))


# The active-set method.


def test_a_small_problem_needs_no_descent_after_the_linearised_start():
    X, y, _ = make_problem(200, 5, noise=0.03)
    assert_work(X, y, "active_set", passes=8, factorisations=2)


def test_removing_the_starts_bias_leaves_a_tall_problem_one_step():
    X, y, _ = make_problem(5000, 3, noise=0.05)
    assert_work(X, y, "active_set", passes=7, factorisations=2)


def test_descent_spares_very_noisy_data_many_hessians():
    X, y, _ = make_problem(300, 30, noise=2, density=0.2)
    assert_work(X, y, "descent active_set", passes=18, factorisations=11)


def test_block_pivoting_frees_every_column_with_the_first_factor():
    X, y, _ = make_problem(1500, 150, noise=0.01)
    assert_work(X, y, "active_set", passes=8, factorisations=1)


def test_a_costly_hessian_is_kept_while_the_bounds_settle():
    X, _, _ = make_problem(600, 120, density=0.2)
    assert_work(*observed(X), "active_set", passes=11, factorisations=4)


def test_a_few_rows_keep_their_hessian_implicit():
    assert_work(*decay_curves(20, 600), "active_set", passes=75, factorisations=5)


def test_a_hessian_that_loses_its_digits_gives_way_to_qr():
    X = np.vander(np.linspace(0.1, 1, 60), 12)
    assert_work(X, X.sum(axis=1), "qr", passes=13, factorisations=5)


# The interior method. L-BFGS goes first, until its forecast shows that a factor is cheaper.


def test_a_band_is_factored_as_one():
    assert_work(*observed(blur(1200, 8)), "descent lbfgs interior", passes=63, factorisations=16)


def test_a_shuffled_band_is_reordered():
    X = blur(1200, 8)[:, np.random.default_rng(0).permutation(1200)]
    assert_work(*observed(X), "descent lbfgs interior", passes=131, factorisations=15)


def test_an_intercept_is_a_border_to_the_band():
    X = sp.hstack([np.ones((1200, 1)), blur(1200, 8)], "csr")
    assert_work(*observed(X), "descent lbfgs interior", passes=147, factorisations=15)


def test_a_wide_problem_factors_a_system_the_size_of_its_rows():
    X = np.random.default_rng(0).random((100, 2000)) ** 3
    y = X @ np.random.default_rng(0).random(2000)
    assert_work(X, y, "descent lbfgs interior", passes=405, factorisations=20, l1=1e-5, upper=1)


# L-BFGS.


def test_a_blurred_image_gets_an_fsai():
    assert_work(*observed(image_blur(50)), "descent lbfgs", passes=125, factorisations=0)


def test_full_rows_have_their_stiff_mode_taken_out():
    X = np.random.default_rng(0).gamma(0.5, size=(1200, 400))
    _, y = observed(X)
    assert_work(opaque(X), y, "descent lbfgs", passes=48, factorisations=0)


def test_an_operators_diagonal_is_corrected():
    rng = np.random.default_rng(0)
    X = scattered(rng, 10000, 1000, 12)
    X.data *= rng.lognormal(0, 2, X.nnz)  # which no estimate from products can foresee
    y = X @ rng.lognormal(0, 1, 1000) * rng.lognormal(0, 0.2, 10000)
    assert_work(opaque(X), y, "descent lbfgs", passes=30, factorisations=0)


def test_a_field_of_stars_is_solved_on_a_working_set():
    rng, X = np.random.default_rng(0), image_blur(60)
    y = rng.poisson(X @ (rng.lognormal(10, 1, 3600) * (rng.random(3600) < 0.03)) + 0.01)
    assert_work(X, y, "descent lbfgs", passes=78, factorisations=0, loss="poisson", offset=0.01)


def test_the_rows_of_a_prior_tighten_the_gap():
    X, y = observed(scattered(np.random.default_rng(0), 1000, 3000, 20))
    assert_work(X, y, "descent lbfgs", passes=22, factorisations=0, prior=0.5, prior_weight=0.1)


def test_conjugate_gradients_judge_a_single_precision_operator():
    """They take no step here. Without them it could converge only by forming the Hessian."""
    rng = np.random.default_rng(0)
    X = scattered(rng, 10000, 3000, 8).astype(np.float32)
    y = X @ rng.lognormal(0, 0.5, 3000) * rng.lognormal(0, 0.01, 10000)
    operator = LinearOperator(
        X.shape, lambda v: X @ v.astype(X.dtype), lambda u: X.T @ u.astype(X.dtype), dtype=X.dtype
    )
    assert_work(operator, y, "descent lbfgs", passes=66, factorisations=0)
