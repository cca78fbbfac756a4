"""The NumPy twin, against known answers and finite differences."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from solver_helpers import (
    KNOWN_ANSWERS,
    LOSSES,
    THETA4,
    X4,
    Y4,
    assert_close,
    assert_known_answer,
    central_differences,
    decay_curves,
    draw_options,
    make_problem,
)

from semilog import reference
from semilog.losses import Linex
from semilog.losses._smooth import BY_NAME


@pytest.mark.parametrize("name", KNOWN_ANSWERS)
def test_known_answers(name):
    assert_known_answer(reference.solve, name, rtol=1e-11)


@pytest.mark.parametrize("loss", [*BY_NAME.values(), Linex(-2.5)], ids=repr)
def test_loss_is_the_sum_of_the_loss_object(loss):
    X, y, theta = make_problem()
    assert_allclose(reference.loss(X, y, theta, loss=loss), loss(y, X @ theta).sum(), rtol=1e-12)


@pytest.mark.parametrize("space", ["theta", "log"])
@pytest.mark.parametrize("chance", [0, 0.5, 1])
@pytest.mark.parametrize("loss", LOSSES)
def test_derivatives_match_finite_differences(loss, chance, space):
    X, y, theta = make_problem()
    options = draw_options(np.random.default_rng(1), X, y, theta, loss, chance)
    value, gradient, hessian = (
        partial(function, X, y, space=space, **options)
        for function in (reference.loss, reference.gradient, reference.hessian)
    )
    point = np.log(theta) if space == "log" else theta
    assert_close(gradient(point), central_differences(value, point), rtol=1e-6)
    assert_close(hessian(point), central_differences(gradient, point), rtol=1e-6)


def test_squared_loss_matches_nnls_on_a_degenerate_matrix():
    X, y = decay_curves()
    solution = reference.solve(X, y, loss="squared")
    assert solution.converged
    assert_allclose(solution.loss, optimize.nnls(X, y, maxiter=10_000)[1] ** 2, rtol=1e-9)


def test_poisson_zeros_allow_a_prediction_of_zero():
    solution = reference.solve(np.eye(2), [0, 3], loss="poisson")
    assert_allclose(solution.theta, [0, 3], rtol=1e-12)


def test_total_leaves_a_vertex():
    solution = reference.solve(np.eye(3), [0, 0, 5], loss="squared", total=1)
    assert_allclose(solution.theta, [0, 0, 1], rtol=1e-14)


def test_rows_that_cannot_be_fitted():
    X, y = np.vstack([X4, [1, 1], [0, 0], [1, 1]]), [*Y4, 0, 1, np.nan]
    with pytest.raises(ValueError, match="4 5 6"):
        reference.solve(X, y)
    assert_allclose(reference.solve(X, y, invalid="omit").theta, THETA4)
    assert_allclose(reference.solve(X, y, weights=[1, 1, 1, 1, 0, 0, 0]).theta, THETA4)


def test_infeasible_prediction_bounds_are_refused():
    with pytest.raises(ValueError, match="prediction_bounds"):
        reference.solve([[1], [1]], [1, 5], prediction_bounds=([0, 4], [2, 6]))


def test_loss_is_infinite_outside_its_domain():
    assert reference.loss(X4, Y4, [0, 1]) == np.inf


def test_an_unfinished_solve_says_so():
    solution = reference.solve(*decay_curves(), max_iter=2)
    assert (solution.converged, solution.n_iter) == (False, 2)
