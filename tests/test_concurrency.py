"""Interrupts, threads and forks. What could hang runs in a child process with a timeout."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from solver_helpers import (
    THETA4,
    X4,
    Y4,
    assert_minimum,
    decay_curves,
    isolated,
    make_problem,
    megabytes,
    needs_proc,
)
from threadpoolctl import threadpool_info, threadpool_limits

import semilog

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@posix_only
@isolated
def test_ctrl_c_is_raised_within_a_second():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    X, y = decay_curves(2000, 40)
    endless = {"method": "descent", "tol": 0, "max_iter": 10**9}
    calls = [
        lambda: semilog.solve(X, y, **endless),
        lambda: semilog.solve(X, np.outer(y, np.arange(1, 65)), **endless),
        lambda: semilog.solve_many([(X, y)] * 8, **endless),
    ]
    for call in calls:
        deadline = time.monotonic() + 0.2 + 1
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            call()
        assert time.monotonic() < deadline
        assert_allclose(semilog.solve(X4, Y4).theta, THETA4, rtol=1e-7)


@posix_only
@isolated
def test_ctrl_c_during_blas_work_is_raised_and_leaves_blas_its_threads():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    X, y, theta = make_problem(3000, 400)
    problem = semilog.Problem(X, y)
    problem.hessian(theta)  # loads BLAS
    threadpool_limits(2, "blas")
    pools = threadpool_info()

    def for_two_seconds():
        deadline = time.monotonic() + 2
        while time.monotonic() < deadline:
            problem.hessian(theta)

    for _ in range(5):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            for_two_seconds()
        assert threadpool_info() == pools


@needs_proc
@isolated
def test_solve_many_starts_no_more_threads_than_there_are_cores():
    before = len(os.listdir("/proc/self/task"))
    semilog.solve_many([(X4, Y4)] * 8 * os.cpu_count(), n_threads=10**6)
    assert len(os.listdir("/proc/self/task")) < before + os.cpu_count()


@needs_proc
@isolated
def test_an_exception_in_a_callback_is_raised_and_leaks_nothing():
    X, y, _ = make_problem(100_000, 3)
    problem = semilog.Problem(X, y)
    memory = []
    for _ in range(60):
        with pytest.raises(ZeroDivisionError):
            problem.solve(callback=lambda state: 1 / 0)
        memory.append(megabytes("VmRSS"))
    assert memory[-1] - memory[10] < 20  # one vector of rows lost each time would be 39
    assert problem.solve().converged


def threaded_solves(seed):
    X, y, _ = make_problem(20_000, 20, seed=seed)
    small_X, Y, _ = make_problem(k=500, seed=seed)
    single, batch = semilog.solve(X, y, n_threads=2), semilog.solve(small_X, Y, n_threads=2)
    return np.append(single.theta, batch.theta)


@posix_only
@isolated
def test_a_forked_pool_after_a_threaded_solve():
    expected = [threaded_solves(seed) for seed in range(2)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        found = pool.map_async(threaded_solves, range(2)).get(timeout=60)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


@isolated
def test_one_problem_in_eight_threads():
    X, y, theta = make_problem(5000, 12, density=0.4)
    starts = np.outer(np.geomspace(0.1, 10, 32), theta)
    for matrix in (X, sparse.csr_array(X)):

        def use(problem, start):
            parts = (problem.gradient(start), problem.hessp(start, theta))
            return np.hstack([problem.loss(start), *parts, problem.solve(theta0=start).theta])

        shared = semilog.Problem(matrix, y)
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(use, [shared] * len(starts), starts))
        alone = [use(semilog.Problem(matrix, y), start) for start in starts]
        assert_allclose(found, alone, rtol=1e-7)


@pytest.mark.parametrize("n_threads", [None, 1, 2])
def test_kernels_alternating_with_cholesky(n_threads):
    X, y, _ = make_problem(1000, 150, density=0.2, noise=0.02)
    assert_minimum(semilog.solve(X, y, n_threads=n_threads), X, y)
