"""Leaks, requests that cannot fit, and arrays changed under a problem, in child processes."""

import resource
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator
from solver_helpers import X4, Y4, isolated, make_problem, megabytes, needs_proc

import semilog
from semilog._core.matrix.csr import CsrMatrix
from semilog._core.objective.model import Model, RowLoss
from semilog._core.objective.objective import Objective
from semilog._core.runtime.host import MEMORY
from semilog._solve import solve_by


def interrupt(state):
    raise KeyboardInterrupt


@needs_proc
@isolated
def test_a_hundred_thousand_solves_leak_nothing():
    warnings.simplefilter("ignore", semilog.ConvergenceWarning)
    X, y = np.array(X4, float), np.array(Y4, float)
    problems = [(X, y)] * 4
    Status = semilog.Status
    calls = [  # each with the outcome that it must have
        *[(lambda: semilog.solve(X, y).status, Status.CONVERGED)] * 2,
        (lambda: semilog.solve(X, -y), ValueError),
        (lambda: semilog.solve(X, y, max_iter=0).status, Status.MAX_ITER),
        (lambda: semilog.solve(X, y, callback=interrupt), KeyboardInterrupt),
        (lambda: semilog.solve(X, X + 1, total=4).status.max(), Status.CONVERGED),
        (lambda: semilog.solve_many(problems)[-1].status, Status.CONVERGED),
        (lambda: solve_by("interior", semilog.Problem(X, y)).status, Status.CONVERGED),
    ]
    memory = []
    for _ in range(5):
        for call, expected in calls * 2500:
            try:
                outcome = call()
            except (ValueError, KeyboardInterrupt) as error:
                outcome = type(error)
            assert outcome == expected
        memory.append(megabytes("VmRSS"))
    assert memory[-1] - memory[1] < 1  # one small object lost by each call would be 2


@needs_proc
@isolated
def test_a_hessian_that_cannot_fit_is_refused():
    p = 10**6
    full_row = sparse.vstack([sparse.eye_array(p), np.ones((1, p))], format="csr")
    problems = [semilog.Problem(X, X @ np.ones(p)) for X in (full_row, np.ones((2, p)))]
    cap = int(1e6 * megabytes("VmSize")) + 2**31
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for problem in problems:
        with pytest.raises(MemoryError):
            problem.hessian(np.ones(p))
        assert problem.solve(theta0=2.0).converged


#: The first is a length of which one vector fits, but not all those of a solve.
ABSURD = [MEMORY // 24, 2**40, 2**59, 2**61, 2**61 + 1, 2**62, 2**63 - 1]


@isolated
def test_absurd_shapes_are_refused():
    for n in ABSURD:
        wide = sparse.coo_array(([1.0, 1, 1], ([0, 1, 2], [5, 7, n - 1])), shape=(3, n))
        operators = [LinearOperator(shape, abs, abs, dtype=float) for shape in [(3, n), (n, 3)]]
        views = [np.broadcast_to(1.0, (3, n))] if n < 2**50 else []
        for X in wide, wide.tocsr(), wide.T, wide.T.tocsc(), *operators, *views:
            with pytest.raises(MemoryError, match=f"X, of shape .*{n}.* GB"):
                semilog.solve(X, [1, 2, 3], l2=1)
        with pytest.raises(MemoryError, match="l2_operator"):
            semilog.solve(np.eye(3), [1, 2, 3], l2=1, l2_operator=wide.T)


@isolated
def test_absurd_grids_are_refused():
    for shape in *ABSURD, (2**32, 2**32), (2**63, 2), [2] * 70, 10**30:
        with pytest.raises(MemoryError, match="shape="):
            semilog.difference_operator(shape)
    with pytest.raises(ValueError, match="order must be at most"):
        semilog.difference_operator(10**6, order=10**5)
    assert np.isfinite(semilog.difference_operator(1030, order=1029).data).all()
    assert semilog.difference_operator(10**6, order=2**62).shape == (0, 10**6)


@isolated
def test_the_core_refuses_sizes_whose_bytes_overflow():
    for n in ABSURD[1:]:
        X = CsrMatrix(np.ones(1), np.array([n - 1]), np.array([0, 1]), n, 1)
        with pytest.raises(MemoryError, match="GB"):
            Objective(Model(X, np.ones(1), RowLoss(semilog.losses.Semilog()), 1, 1, {}), 1)


def scramble(X):
    X.indices[:], X.indptr[1:] = 2**30, 2**30


def use_every_way(problem, theta):
    problem.hessian(theta), problem.hessp(theta, theta), problem.predict(theta)
    for route in None, "active_set", "interior", "lbfgs":
        solve_by(route, problem, max_iter=20)


@isolated
def test_changing_the_indices_of_shared_matrices_changes_nothing():
    dense, y, theta = make_problem(300, 12, density=0.4)
    X, L = sparse.csr_array(dense), semilog.difference_operator(12)
    problem = semilog.Problem(X, y, l2=0.1, l2_operator=L)
    expected = problem.solve().theta, problem.hessian(theta).toarray()
    scramble(X), scramble(L)
    assert np.array_equal(problem.solve().theta, expected[0])
    assert np.array_equal(problem.hessian(theta).toarray(), expected[1])


@isolated
def test_changing_the_indices_of_a_dask_chunk_changes_nothing():
    import dask.array

    dense, y, _ = make_problem(300, 12, density=0.4)
    X = sparse.csr_array(dense)
    problem = semilog.Problem(dask.array.from_delayed(dask.delayed(X), X.shape, meta=X[:0, :0]), y)
    expected = problem.solve().theta
    scramble(X)
    assert np.array_equal(problem.solve().theta, expected)


@isolated
def test_a_callback_may_change_the_indices():
    dense, y, _ = make_problem(300, 12, density=0.4)
    X, other = sparse.csr_array(dense), sparse.csr_array(dense)
    expected = semilog.solve(X, y).theta
    assert np.array_equal(semilog.solve(X, y, callback=lambda _: scramble(X)).theta, expected)
    [result] = semilog.solve_many([(other, y)], callback=lambda _: scramble(other))
    assert np.array_equal(result.theta, expected)


@isolated
def test_other_changes_to_shared_arrays_never_crash():
    warnings.simplefilter("ignore")

    def drop_half(X):
        X.data[::2] = 0
        X.eliminate_zeros()

    dense, y, theta = make_problem(300, 12, density=0.4)
    for change in drop_half, lambda X: X.resize(5, 3), lambda X: X.resize(900, 99):
        X = sparse.csr_array(dense)
        problem = semilog.Problem(X, y)
        change(X)
        use_every_way(problem, theta)
    for value in np.nan, np.inf, -1.0, 0.0:
        for name in "X", "y", "weights", "lower", "upper", "prior":
            given = {"X": sparse.csr_array(dense), "y": y.copy(), "weights": np.ones(300)}
            given |= {"lower": theta / 9, "upper": theta * 9, "prior": theta.copy()}
            problem = semilog.Problem(**given, prior_weight=1)
            (given["X"].data if name == "X" else given[name])[::2] = value
            problem._backend._workspaces.clear()  # as for a second thread, which reads anew
            use_every_way(problem, theta)


def test_shared_arrays_cannot_be_resized_while_the_problem_lives():
    X, y, weights, values = np.ones((9, 40)), np.ones(18), np.full(9, 2.0), np.ones(9)
    diagonal = sparse.csr_array((values, np.arange(9), np.arange(10)))
    problems = [semilog.Problem(X, y[::2], weights=weights), semilog.Problem(diagonal, y[:9])]
    for array in X, y, weights, values:
        with pytest.raises(ValueError, match="resize"):
            array.resize(1, refcheck=False)
    problems.clear()
    X.resize(1, refcheck=False)
