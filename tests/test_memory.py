"""Leaks, and requests that cannot fit. Each runs in a child process."""

import resource
import warnings
from contextlib import suppress

import numpy as np
import pytest
from scipy import sparse
from solver_helpers import X4, Y4, isolated, megabytes, needs_proc

import semilog


def interrupt(state):
    raise KeyboardInterrupt


@needs_proc
@isolated
def test_a_hundred_thousand_solves_leak_nothing():
    warnings.simplefilter("ignore", semilog.ConvergenceWarning)
    X, y = np.array(X4, float), np.array(Y4, float)
    problems = [(X, y)] * 4
    calls = [
        *[lambda: semilog.solve(X, y)] * 2,
        lambda: semilog.solve(X, -y),
        lambda: semilog.solve(X, y, max_iter=0),
        lambda: semilog.solve(X, y, callback=interrupt),
        lambda: semilog.solve(X, X + 1, total=4),
        lambda: semilog.solve_many(problems),
        lambda: semilog.Problem(X, y).solve(_route="interior"),
    ]
    memory = []
    for _ in range(5):
        for call in calls * 2500:
            with suppress(ValueError, KeyboardInterrupt):
                call()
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
