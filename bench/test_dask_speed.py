"""Two Dask workers beside two threads in memory, the driver's memory, and what travels.

Run with ``-s`` to see the figures that docs/scaling.rst quotes.
"""

import pickle
import timeit
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from scipy import sparse

import semilog
from semilog._backends.dask.graphs import Resident

P = 100


@pytest.fixture(scope="module")
def client():
    with (
        dask.config.set({"distributed.scheduler.http.routes": []}),
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):  # fmt: skip
        yield client


def observe(X):
    theta = np.random.default_rng(1).lognormal(size=X.shape[1])
    mu = X.map_blocks(lambda block: block @ theta, drop_axis=1, meta=np.empty(0))
    return mu * da.random.default_rng(2).lognormal(0, 0.1, mu.shape, chunks=mu.chunks)


def dense(n_rows, n_blocks=8):
    """Lazy X and y, which whoever computes them generates."""
    X = da.random.default_rng(0).random((n_rows, P), chunks=(n_rows // n_blocks, P))
    return X, observe(X)


def sparse_block(seed, n, p, per_row=10):
    rng = np.random.default_rng(seed)
    columns = rng.integers(p // per_row, size=(n, per_row)) + p // per_row * np.arange(per_row)
    parts = rng.random(columns.size), columns.ravel(), per_row * np.arange(n + 1)
    return sparse.csr_array(parts, shape=(n, p))


def wide(n_rows, n_blocks=8, p=20_000):
    n, meta = n_rows // n_blocks, sparse.csr_array((0, 0))
    tasks = [dask.delayed(sparse_block)(seed, n, p) for seed in range(n_blocks)]
    X = da.concatenate([da.from_delayed(task, (n, p), meta=meta) for task in tasks])
    return X, observe(X)


def on_workers(arrays):
    persisted = dask.persist(*arrays)
    wait(persisted)
    return persisted


@pytest.mark.parametrize("n_rows", [10**5, 10**6], ids=["1e7", "1e8"])
def test_against_memory(benchmark, client, n_rows):
    """Both times include the checks of the input, and neither includes generating it."""
    arrays = dask.compute(*dense(n_rows), scheduler="threads")
    expected = semilog.solve(*arrays)
    local = timeit.repeat(lambda: semilog.solve(*arrays, n_threads=2), number=1, repeat=7)
    result = benchmark.pedantic(semilog.solve, on_workers(dense(n_rows)), rounds=7, warmup_rounds=1)
    np.testing.assert_allclose(result.theta, expected.theta, rtol=1e-6)
    in_memory, on_dask = np.median(local), benchmark.stats["median"]
    benchmark.extra_info["in_memory"] = in_memory
    print(f"\nin memory {in_memory:.3f} s, Dask {on_dask:.3f} s: {on_dask / in_memory:.2f}x")
    if n_rows * P >= 1e8:
        assert on_dask < 2 * in_memory


def test_driver_memory(client):
    """The peak of what this process allocates, the scheduler's share included."""
    peaks = {}
    for n_rows in (10**4, 10**4, 10**5, 10**6):  # the first also pays for imports
        arrays = dense(n_rows)
        tracemalloc.start()
        assert semilog.solve(*arrays).converged
        peaks[n_rows] = round(tracemalloc.get_traced_memory()[1] / 1e6, 2)
        tracemalloc.stop()
    print(f"\npeak MB by rows: {peaks}")
    assert peaks[10**6] < peaks[10**4] + 2  # a single vector of 1e6 rows takes 8


@pytest.mark.parametrize("make", [dense, wide])
def test_traffic(monkeypatch, make):
    """Pickled bytes to and from one block in each round trip. No scheduler changes them."""
    trips, ask = [], Resident.ask

    def recording(blocks, question, *rest):
        answer = ask(blocks, question, *rest)
        trips.append((len(pickle.dumps(question)), len(pickle.dumps(answer))))
        return answer

    monkeypatch.setattr(Resident, "ask", recording)
    result = semilog.solve(*make(10**6))
    print(f"\n{result.n_iter} iterations, {len(trips)} round trips, (out, back): {trips}")
    assert result.converged


@pytest.mark.parametrize("n_blocks", [2, 8, 100, 400])
def test_round_trip(benchmark, client, n_blocks):
    """Blocks of ten rows leave only the cost of scheduling."""
    problem = semilog.Problem(*dense(10 * n_blocks, n_blocks))
    benchmark.pedantic(problem.gradient, (np.ones(P),), rounds=7, warmup_rounds=1)
