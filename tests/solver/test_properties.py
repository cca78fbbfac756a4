"""Changes to a problem that must not change its answer."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import sparse
from solver_helpers import LOSSES

import semilog
from semilog.losses._smooth import BY_NAME

repeatable = settings(derandomize=True, database=None, deadline=None, max_examples=100)
any_loss = st.sampled_from(LOSSES)
ratio_loss = st.sampled_from([loss for loss in LOSSES if BY_NAME[loss].of_ratio])


@st.composite
def problems(draw):
    n, p = draw(st.integers(1, 12)), draw(st.integers(1, 6))
    X = draw(arrays(float, (n, p), elements=st.just(0.0) | st.floats(0.01, 10)))
    X[~X.any(axis=1), 0] = 1
    return X, draw(arrays(float, n, elements=st.floats(0.1, 5)))


def units(size):
    return arrays(float, size, elements=st.floats(-30, 30)).map(lambda power: 10**power)


def assert_same_fit(X, y, loss, other_loss, other_theta, **options):
    """θ need not be unique, so compare the losses, and score the other θ on this problem."""
    problem = semilog.Problem(X, y, loss=loss, **options)
    found = [other_loss, problem.loss(other_theta)]
    height = 1e-11 - 3e-8 * BY_NAME[loss].floor * 3 * len(y)
    assert_allclose(found, problem.solve().loss, rtol=3e-8, atol=height)


@repeatable
@given(problems(), any_loss, st.data())
def test_column_units(problem, loss, data):
    X, y = problem
    unit = data.draw(units(X.shape[1]))
    result = semilog.solve(X * unit, y, loss=loss)
    assert_same_fit(X, y, loss, result.loss, result.theta * unit)


@repeatable
@given(problems(), ratio_loss, st.data())
def test_row_units(problem, loss, data):
    X, y = problem
    unit = data.draw(units(len(y)))
    result = semilog.solve(unit[:, None] * X, unit * y, loss=loss)
    assert_same_fit(X, y, loss, result.loss, result.theta)


@repeatable
@given(problems(), st.sampled_from([("poisson", 1), ("squared", 2)]), units(2))
def test_units_of_y_and_of_the_weights(problem, loss_and_degree, unit):
    (X, y), (loss, degree) = problem, loss_and_degree
    result = semilog.solve(X, unit[0] * y, loss=loss, weights=unit[1])
    assert_same_fit(X, y, loss, result.loss / unit[0] ** degree / unit[1], result.theta / unit[0])


@repeatable
@given(problems(), any_loss, st.data())
def test_permutations(problem, loss, data):
    X, y = problem
    rows, columns = (data.draw(st.permutations(range(size))) for size in X.shape)
    result = semilog.solve(X[rows][:, columns], y[rows], loss=loss)
    assert_same_fit(X, y, loss, result.loss, result.theta[np.argsort(columns)])


@repeatable
@given(problems(), any_loss, st.data())
def test_weights_are_repeats(problem, loss, data):
    X, y = problem
    counts = data.draw(arrays(int, len(y), elements=st.integers(0, 3)).filter(np.any))
    result = semilog.solve(X.repeat(counts, axis=0), y.repeat(counts), loss=loss)
    assert_same_fit(X, y, loss, result.loss, result.theta, weights=counts)


@repeatable
@given(problems(), any_loss)
def test_sparse_equals_dense(problem, loss):
    X, y = problem
    result = semilog.solve(sparse.csr_array(X), y, loss=loss)
    assert_same_fit(X, y, loss, result.loss, result.theta)
