"""Interrupts, threads and forks. What could hang runs in a child process with a timeout."""

import multiprocessing
import os
import signal
import sys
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
    run_python,
)
from threadpoolctl import threadpool_info, threadpool_limits

import semilog
from semilog._core.runtime.host import cpu_quota

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
needs_threads = pytest.mark.skipif(
    semilog.show_config("dicts")["threads"] < 2, reason="needs OpenMP and two cores"
)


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


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def calls_of_blas():
    X, Y, _ = make_problem(400, 270, k=4)
    return [
        lambda: semilog.solve(X, Y[:, 0]).theta,
        lambda: semilog.solve(X, Y).theta,
        lambda: [result.theta for result in semilog.solve_many([(X, y) for y in Y.T])],
        lambda: semilog.Problem(X, Y).hessian(np.ones((270, 4))),
    ]


@isolated
def test_blas_is_left_as_it_was_and_free_for_others_to_limit():
    def limited():
        with threadpool_limits(3, "blas"):
            return blas_threads()

    before = blas_threads()
    for call in calls_of_blas():
        call()
        assert blas_threads() == before
        assert in_another_thread(limited) == {3}
        with threadpool_limits(2, "blas"):
            call()
            assert blas_threads() == {2}


@isolated
def test_threads_that_solve_at_once_leave_blas_as_it_was_and_get_the_same_bits():
    calls = calls_of_blas()
    expected, before = [call() for call in calls], threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for _ in range(3):
            found = list(pool.map(lambda call: call(), calls))
            assert all(map(np.array_equal, found, expected))
            assert threadpool_info() == before


SMALL_SOLVES = """
import sys, numpy as np, scipy.sparse
before = set(sys.modules)  # SciPy 1.15 loads scipy.linalg with scipy.sparse
import semilog
X, Y = np.random.default_rng(0).random((40, 5)), np.ones((40, 2000))
semilog.solve(X, Y[:, 0]), semilog.solve(X, Y), semilog.solve_many([(X, y) for y in Y.T])
print(*sys.modules.keys() - before)
"""


def test_small_solves_do_not_load_blas():
    assert not {"scipy.linalg", "threadpoolctl"} & set(run_python("-c", SMALL_SOLVES).split())


@needs_proc
@isolated
def test_no_more_threads_start_than_there_are_cores():
    X, Y, _ = make_problem(400, 270, k=8)
    large = make_problem(4000, 300)[:2]
    batch = semilog.solve(X, Y, n_threads=1)  # loads BLAS, which has threads of its own
    before = len(os.listdir("/proc/self/task"))
    assert np.array_equal(semilog.solve(X, Y, n_threads=192).theta, batch.theta)
    semilog.solve_many([(X, y) for y in Y.T], n_threads=10**6)
    result = semilog.solve(*large, n_threads=192)
    assert len(os.listdir("/proc/self/task")) < before + os.cpu_count()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if any(pool["prefix"] == "libgomp" for pool in threadpool_info()):  # LLVM's looks only once
        assert semilog.show_config("dicts")["threads"] == 1
    assert np.array_equal(semilog.solve(*large, n_threads=192).theta, result.theta)


@isolated
def test_more_python_threads_than_blas_was_built_for():
    X, y, theta = make_problem(300, 270)
    problem, together = semilog.Problem(X, y, n_threads=1), threading.Barrier(192)
    expected = problem.hessian(theta)

    def agrees(_):
        together.wait()
        return np.array_equal(problem.hessian(theta), expected)

    with ThreadPoolExecutor(192) as pool:
        assert all(pool.map(agrees, range(192)))


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({}, 0),
        ({"cpu.max": "max 100000"}, 0),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 0),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_a_containers_quota_is_read(tmp_path, files, quota):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == quota


UNDER_A_QUOTA_OF_ONE = """
import pathlib
read = pathlib.Path.read_text
pathlib.Path.read_text = lambda path, *args, **options: (
    "100000 100000" if path.name == "cpu.max" else read(path, *args, **options)
)
import semilog
print(semilog.show_config("dicts")["threads"])
"""


@needs_threads
def test_the_quota_limits_threads_unless_omp_num_threads_is_set(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert int(run_python("-c", UNDER_A_QUOTA_OF_ONE)) == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert int(run_python("-c", UNDER_A_QUOTA_OF_ONE)) == 2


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
    assert np.array_equal(found, expected)


IMPORT_AFTER_A_FORK = """
import ctypes, multiprocessing, sys

def job():
    from solver.test_concurrency import threaded_solves
    return threaded_solves(0).sum()

openmp = ctypes.CDLL(sys.argv[1])
openmp.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)  # as another library's loop would
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(job).get(timeout=60))
"""


@needs_proc
@needs_threads
def test_importing_after_a_fork_from_a_parent_that_used_openmp():
    for pool in threadpool_info():
        if pool["user_api"] == "openmp":
            found = run_python("-c", IMPORT_AFTER_A_FORK, pool["filepath"])
            assert float(found) == threaded_solves(0).sum()


def solve_with_blas():
    return semilog.solve(*make_problem(400, 270)[:2]).theta, blas_threads()


@posix_only
@isolated
def test_forks_while_another_thread_loads_and_uses_blas():
    before, problem = blas_threads(), semilog.Problem(*make_problem(400, 270)[:2])
    found, finished = [], threading.Event()

    def keep_solving():
        while not finished.is_set():
            problem.solve()

    threading.Thread(target=keep_solving, daemon=True).start()
    while (
        "semilog._core.linalg.lapack" not in sys.modules
    ):  # it is there from when its import begins
        time.sleep(0.001)
    for _ in range(5):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            found.append(pool.apply_async(solve_with_blas).get(timeout=60))
    finished.set()
    for theta, threads in found:
        assert np.array_equal(theta, problem.solve().theta)
        assert threads == before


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
