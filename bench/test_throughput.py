"""Many small problems: one call beside a loop."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from families import batch, mixtures, small
from measure import extra_memory, seconds
from scipy.optimize import nnls

import semilog

SAMPLED = 500  # a loop solves this many columns, and its time is scaled up


def loop(solve, Y):
    """Return the sampled columns' answers, and the time that all columns would take."""
    columns = np.ascontiguousarray(Y.T[:SAMPLED])

    def run():
        return [solve(y) for y in columns]

    return run(), seconds(run) * Y.shape[1] / len(columns)


def assert_matches(result, singles):
    assert result.converged.all()
    np.testing.assert_allclose(result.loss[:SAMPLED], [one.loss for one in singles], rtol=2e-8)


@pytest.mark.parametrize("model", ["semilog", "squared", "total", "squared_total"])
def test_nnls_loop(contest, rng, size, model):
    """nnls solves the squared loss without a total, which is easier than the other models."""
    X, Y = batch(rng, size)
    options = {"loss": "squared"} if "squared" in model else {}
    options |= {"total": 1} if "total" in model else {}
    result = contest.time(lambda: semilog.solve(X, Y, **options))
    assert_matches(result, [semilog.solve(X, y, **options) for y in Y.T[:SAMPLED]])
    norms, time = loop(lambda y: nnls(X, y)[1], Y)
    if model == "squared":
        np.testing.assert_allclose(result.loss[:SAMPLED], np.square(norms), rtol=1e-8)
    contest.against("nnls loop", time, f"{contest.seconds / Y.shape[1] * 1e6:.2f} µs a problem")


@pytest.mark.parametrize(
    ("N", "p", "k"), [(30, 3, 20000), (100, 60, 1000), (2000, 20, 500), (200, 8, 2), (200, 8, 3)]
)
def test_shape(contest, rng, size, N, p, k):
    X, Y = mixtures(rng, N, p, k if k <= 3 else int(k * size))
    result = contest.time(lambda: semilog.solve(X, Y))
    singles, time = loop(lambda y: semilog.solve(X, y), Y)
    assert_matches(result, singles)
    contest.against("single solves", time, f"{contest.seconds / Y.shape[1] * 1e6:.2f} µs a problem")


@pytest.mark.parametrize(("N", "p"), [(40, 5), (200, 8), (2000, 20)])
def test_solve_many(contest, rng, size, N, p):
    problems = [mixtures(rng, N, p, 1) for _ in range(int(4e5 * size / N))]
    problems = [(X, Y.ravel()) for X, Y in problems]

    def singles():
        return [semilog.solve(X, y).loss for X, y in problems]

    results = contest.time(lambda: semilog.solve_many(problems))
    assert all(result.converged for result in results)
    np.testing.assert_allclose([result.loss for result in results], singles(), rtol=2e-8)
    contest.against("single solves", seconds(singles), f"{len(problems)} problems")


@pytest.mark.parametrize("family", [batch, small])
def test_two_python_threads(contest, rng, size, family):
    X, y = family(rng, size)

    def work(_):
        calls = 1 if y.ndim == 2 else 1000
        return [semilog.solve(X, y, n_threads=1).theta for _ in range(calls)][-1]

    with ThreadPoolExecutor(2) as pool:
        first, second = contest.time(lambda: list(pool.map(work, range(2))))
    np.testing.assert_array_equal(first, second)
    contest.against("one Python thread", seconds(lambda: list(map(work, range(2)))))


def test_million(contest, rng, size, tmp_path):
    X, Y = mixtures(rng, 200, 8, int(1e6 * size))
    result = contest.time(lambda: semilog.solve(X, Y))
    singles, time = loop(lambda y: semilog.solve(X, y), Y)
    assert_matches(result, singles)
    note = (
        f"peak memory +{extra_memory(X, Y, tmp_path) / 1e6:.0f} MB, results included; "
        f"theta is {result.theta.nbytes / 1e6:.0f} MB and Y {Y.nbytes / 1e6:.0f} MB"
    )
    contest.against("single solves", time, note)
