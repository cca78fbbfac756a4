"""Known answers, and numerical traps that have caught similar solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from solver_helpers import (
    KNOWN_ANSWERS,
    THETA4,
    X4,
    Y4,
    assert_honest,
    assert_known_answer,
    assert_minimum,
    decay_curves,
    dense_and_sparse,
    isolated,
    make_problem,
    megabytes,
    needs_proc,
    solve_recording_warnings,
)

import semilog


@dense_and_sparse
@pytest.mark.parametrize("name", KNOWN_ANSWERS)
def test_known_answers(name, convert):
    assert_known_answer(lambda X, **rest: semilog.solve(convert(X), **rest), name, rtol=1e-7)


@dense_and_sparse
@pytest.mark.parametrize(("y", "start"), [([1e-3, 5, 5.001], 1.0), ([2e7, 3e7, 5e7], 1e7)])
def test_exact_fit(y, start, convert):
    result = semilog.solve(convert(X4[:3]), y, theta0=[start, start])
    assert result.converged
    assert result.loss <= 3e-14
    assert_allclose(result.theta, y[:2], rtol=1e-8)


@dense_and_sparse
@pytest.mark.parametrize(
    ("rows", "columns"),
    [(1e-30, 1), (1e30, 1), ([1e-20, 3, 1e25, 1e-4], 1), (1, [1e7, 1])],
)
def test_units_do_not_matter(rows, columns, convert):
    rows = rows * np.ones(4)
    result = semilog.solve(convert(rows[:, None] * X4 * columns), rows * Y4)
    assert result.converged
    assert_allclose(result.theta * columns, THETA4, rtol=1e-7)


@dense_and_sparse
def test_nearly_equal_columns(convert):
    X = 1 + 1e-4 * np.outer(np.linspace(-1, 1, 200), [1, -1])
    y = X.sum(axis=1) * (1 + 1e-3 * np.random.default_rng(0).standard_normal(200))
    assert_minimum(semilog.solve(convert(X), y, theta0=[1.9, 0.1]), X, y)


@dense_and_sparse
def test_a_heavy_row_does_not_hide_the_others(convert):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.uniform(0.1, 1, (7, 3)), np.ones(3)])
    y = X @ [0.6, 0.3, 0.1] * np.append(np.exp(0.05 * rng.standard_normal(7)), 1)
    weights = np.append(np.ones(7), 1e8)
    result = semilog.solve(convert(X), y, weights=weights, theta0=np.full(3, 1 / 3))
    best = assert_minimum(result, X, y, weights=weights)
    assert_allclose(result.theta, best.theta, atol=1e-4)


@dense_and_sparse
def test_a_tiny_coefficient_is_as_accurate_as_a_large_one(convert):
    assert_allclose(semilog.solve(convert(np.eye(2)), [3e-11, 4]).theta, [3e-11, 4], rtol=1e-8)


@dense_and_sparse
@pytest.mark.parametrize("start", [[1e12, 1e12], [1e-12, 1e-12], [1e12, 1e-12], [0, 0], [0, 1]])
def test_bad_starts(start, convert):
    result = semilog.solve(convert(X4), Y4, theta0=start)
    assert result.converged
    assert_allclose(result.theta, THETA4, rtol=1e-7)


@dense_and_sparse
@pytest.mark.parametrize(
    ("X", "y", "may_be_unique"),
    [
        pytest.param(X4[:, [0, 1, 1]], Y4, False, id="duplicated column"),
        pytest.param(*decay_curves(), True, id="decay curves"),
        pytest.param(*make_problem(8, 200, noise=0.01)[:2], False, id="wide"),
    ],
)
def test_rank_deficient(X, y, may_be_unique, convert):
    result = semilog.solve(convert(X), y)
    best = assert_minimum(result, X, y)
    assert_allclose(X @ result.theta, X @ best.theta, rtol=1e-5)
    assert may_be_unique or not result.unique


@dense_and_sparse
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0),
        ({"lower": [0, 0, 0.25]}, 0.25),
        ({"prior": [1, 1, 7], "prior_weight": [0, 0, 1]}, 7),
        ({"total": 10}, 10 - sum(THETA4)),
        ({"l2": 1, "l2_operator": [[0, 1, -1]]}, THETA4[1]),
    ],
)
def test_all_zero_column(options, expected, convert):
    result = semilog.solve(convert(np.column_stack([X4, np.zeros(4)])), Y4, **options)
    assert result.converged
    assert_allclose(result.theta, [*THETA4, expected], rtol=1e-7)


@dense_and_sparse
@pytest.mark.parametrize("controls", [{"max_iter": 2}, {"tol": 0}, {"theta0": THETA4}], ids=str)
def test_limits_give_an_honest_result(controls, convert):
    assert_honest(solve_recording_warnings(convert(X4), Y4, **controls), X4, Y4)


@needs_proc
@isolated
def test_large_sparse_problems_need_no_dense_hessian():
    p = 50_000  # a dense Hessian would take 20 GB
    rng = np.random.default_rng(0)
    diagonal = sparse.diags_array(rng.uniform(0.5, 2, p), format="csr")
    full_row = sparse.vstack([diagonal, np.ones((1, p))], format="csr")
    full_column = sparse.hstack([full_row[:, :-1], np.ones((p + 1, 1))], format="csr")[:-1]
    theta = rng.uniform(0.5, 2, p)
    for X in (diagonal, full_row, full_column):
        result = semilog.solve(X, X @ theta)
        assert result.converged, result.message
        assert_allclose(X @ result.theta, X @ theta, rtol=1e-4)
    assert megabytes("VmHWM") < 2000
