"""The options of `Problem.solve`, and what a `Result` reports."""

import pickle
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from solver_helpers import (
    LOSSES,
    X4,
    Y4,
    assert_honest,
    assert_minimum,
    decay_curves,
    dense_and_sparse,
    draw_options,
    make_problem,
    solve_recording_warnings,
)

import semilog
from semilog import Status, reference


def slow_problem():
    """So noisy that the solver's first guess is several iterations from the minimum."""
    X, y = decay_curves()
    return X, y * np.random.default_rng(0).lognormal(0, 1.5, len(y))


@dense_and_sparse
@pytest.mark.parametrize("method", ["auto", "descent", "newton"])
@pytest.mark.parametrize("loss", LOSSES)
def test_each_method_reaches_the_minimum(loss, method, convert):
    X, y, _ = make_problem(density=0.3)
    result = semilog.solve(convert(X), y, loss=loss, method=method)
    assert_minimum(result, X, y, loss=loss)
    assert set(result.history["phase"][1:]) <= (
        {"descent", "newton"} if method == "auto" else {method}
    )


@pytest.mark.parametrize("method", ["descent", "newton"])
@pytest.mark.parametrize("seed", range(8))
def test_each_method_is_honest_under_every_option(seed, method):
    X, y, theta = make_problem(seed=seed, density=0.3)
    options = draw_options(np.random.default_rng(seed), X, y, theta, "semilog")
    assert_honest(solve_recording_warnings(X, y, method=method, **options), X, y, **options)


def test_descent_does_not_mistake_small_progress_for_convergence():
    X, y = decay_curves()
    assert_honest(solve_recording_warnings(X, y, method="descent", max_iter=2000), X, y)


def test_descent_leaves_a_start_of_zero():
    X, y, theta = make_problem()
    theta[2] = 0
    assert_minimum(semilog.solve(X, y, method="descent", theta0=theta), X, y)


@dense_and_sparse
def test_a_warm_start_saves_iterations(convert):
    X, y, _ = make_problem(100, 20, noise=0.5)
    cold = semilog.solve(convert(X), y)
    warm = semilog.solve(convert(X), y, theta0=cold.theta)
    assert_minimum(warm, X, y)
    assert warm.n_iter <= 1 < cold.n_iter


@pytest.mark.parametrize("options", [{"lower": 2, "upper": 2.5}, {"total": 1}], ids=str)
def test_a_start_outside_the_constraints(options):
    assert_minimum(semilog.solve(X4, Y4, theta0=[0.1, 50], **options), X4, Y4, **options)


def test_the_callback_sees_every_iteration():
    X, y = decay_curves()
    states = []
    result = semilog.solve(X, y, callback=states.append)
    assert [state.n_iter for state in states] == list(range(1, result.n_iter + 1))
    for state in states:  # each keeps its own θ
        assert_allclose(state.loss, reference.loss(X, y, state.theta), rtol=1e-9)
        assert state.optimality >= 0


def test_the_callback_can_stop_the_solve_without_a_warning():
    def stop(state):
        if state.n_iter == 2:
            raise StopIteration

    X, y = decay_curves()
    result = semilog.solve(X, y, callback=stop)
    assert (result.status, result.n_iter) == (Status.STOPPED, 2)
    assert_honest(result, X, y)


def test_the_callback_can_use_the_problem():
    problem = semilog.Problem(*make_problem()[:2])
    result = problem.solve(
        callback=lambda state: (problem.hessian(2 * state.theta), problem.solve())
    )
    assert_allclose(result.theta, problem.solve().theta, rtol=1e-7)


def test_only_progress_prints(capsys):
    quiet = semilog.solve(X4, Y4)
    assert capsys.readouterr() == ("", "")
    assert_allclose(semilog.solve(X4, Y4, progress=True).theta, quiet.theta, rtol=1e-12)
    assert capsys.readouterr().err


@dense_and_sparse
@pytest.mark.parametrize("max_iter", [1, 2, 3])
def test_max_iter(max_iter, convert):
    X, y = slow_problem()
    result = solve_recording_warnings(convert(X), y, max_iter=max_iter)
    assert (result.status, result.n_iter) == (Status.MAX_ITER, max_iter)
    assert "max_iter" in result.message
    assert_honest(result, X, y)


def test_max_time():
    X, y = slow_problem()
    result = solve_recording_warnings(X, y, max_time=0.01, callback=lambda state: time.sleep(0.02))
    assert result.status == Status.MAX_TIME
    assert result.n_iter <= 2
    assert_honest(result, X, y)


def test_the_warning_points_at_the_caller():
    with pytest.warns(semilog.ConvergenceWarning) as caught:
        semilog.solve(*slow_problem(), max_iter=1)
        semilog.Problem(*slow_problem()).solve(max_iter=1)
    assert [warning.filename for warning in caught] == [__file__] * 2


@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-11])
def test_tol_bounds_the_excess(tol):
    X, y = decay_curves()
    result = semilog.solve(X, y, tol=tol)
    assert result.converged
    assert result.loss - reference.solve(X, y).loss <= tol * result.loss + 1e-14 * len(y)


def test_history():
    X, y, theta = make_problem(noise=0.5)
    result = semilog.solve(X, y, theta0=theta * [100, 1, 0.01, 1, 10])
    history = result.history
    assert set(history.dtype.names) == {"phase", "method", "loss", "optimality", "time"}
    assert len(history) == result.n_iter + 1
    assert list(dict.fromkeys(history["phase"])) == ["start", "descent", "newton"]
    assert list(dict.fromkeys(history["method"])) == ["", "descent", "active_set"]
    assert np.all(np.diff(history["loss"]) <= 1e-12)
    assert np.all(np.diff(history["time"], prepend=0) >= 0)
    assert_allclose(history["loss"][-1], result.loss, rtol=1e-8)
    assert result.optimality < 1e-4 * history["optimality"][0]


@pytest.mark.parametrize("loss", LOSSES)
def test_the_gap_is_a_bound_all_the_way_and_tight_at_the_end(loss):
    X, y, theta = make_problem(noise=0.5)
    for max_iter in (1, 2, 3, 4, None):
        result = solve_recording_warnings(
            X, y, loss=loss, theta0=3 * theta[::-1], max_iter=max_iter
        )
        assert_honest(result, X, y, loss=loss)
    assert result.gap <= 1e-6 * (abs(result.loss) + 1)


def test_optimality_has_no_units():
    X, y, theta = make_problem()
    rows, columns = 2.0 ** np.arange(-20, 20), 2.0 ** np.array([-30, 0, 5, 40, 1])
    plain = solve_recording_warnings(X, y, theta0=theta, max_iter=1)
    scaled = solve_recording_warnings(
        rows[:, None] * X * columns, rows * y, theta0=theta / columns, max_iter=1
    )
    assert_allclose(scaled.optimality, plain.optimality, rtol=1e-6)


@dense_and_sparse
@pytest.mark.parametrize(
    ("columns", "options", "unique"),
    [
        ([0, 1], {}, True),
        ([0, 1, 1], {}, False),
        ([0, 1, 1], {"total": 4}, False),
        ([0, 1, 1], {"prior": 1, "prior_weight": 0.1}, True),
        ([0, 1, 1], {"l2": 0.1}, True),
        ([0, 1, 1], {"lower": [0, 0, 1], "upper": [9, 9, 1]}, True),
    ],
)
def test_unique(columns, options, unique, convert):
    result = semilog.solve(convert(X4[:, columns]), Y4, **options)
    assert result.unique is unique
    assert ("prior" in result.message) == ("prior" in repr(result)) == (not unique)


@dense_and_sparse
def test_one_of_many_minimisers_is_the_same_on_every_run(convert):
    X, y, _ = make_problem(8, 30, noise=0.01)
    assert_array_equal(semilog.solve(convert(X), y).theta, semilog.solve(convert(X), y).theta)


def test_repr_is_short_and_readable():
    text = repr(semilog.solve(X4, Y4))
    assert "converged" in text.lower() and "0.143" in text and "1.79" in text
    assert len(repr(semilog.solve(*make_problem(5, 2000)[:2]))) < 2000


@dense_and_sparse
def test_problems_and_results_survive_pickling(convert):
    X, y, theta = make_problem()
    options = draw_options(np.random.default_rng(0), X, y, theta, "semilog", chance=1)
    problem = semilog.Problem(convert(X), y, **options)
    result = problem.solve()
    problem_copy, result_copy = pickle.loads(pickle.dumps((problem, result)))
    assert_array_equal(problem_copy.solve().theta, result.theta)
    assert_array_equal(result_copy.history, result.history)
    assert result_copy.status is Status.CONVERGED
    assert repr(result_copy) == repr(result)
