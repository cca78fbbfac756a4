"""Time and memory, outside pytest-benchmark's one timed function for each test."""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import scipy.sparse as sp

import semilog


def seconds(function, budget=1.0):
    """The median time of as many calls as fit the budget."""
    times = []
    while sum(times) < budget and len(times) < 2000:
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def n_bytes(X):
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sp.issparse(X) else X.nbytes


def _peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _growth(folder, sparse):
    X = sp.load_npz(folder / "X.npz") if sparse else np.load(folder / "X.npy")
    y = np.load(folder / "y.npy")
    before = _peak()
    semilog.solve(X, y)
    return _peak() - before


def extra_memory(X, y, folder):
    """The bytes by which a solve raises the peak of a fresh process that holds only X and y."""
    if sp.issparse(X):
        sp.save_npz(folder / "X.npz", X, compressed=False)
    else:
        np.save(folder / "X.npy", X)
    np.save(folder / "y.npy", y)
    # A spawned process would inherit this one's peak on Linux.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        growth = pool.submit(_growth, folder, sp.issparse(X)).result()
    for path in folder.glob("[Xy].np[yz]"):
        path.unlink()
    return growth
