"""Single passes over `tall`, and the share of the memory's read bandwidth that each achieves."""

import numpy as np
import peers
import pytest
import scipy.sparse as sp
import tabmat
from families import tall
from measure import n_bytes, seconds

import semilog


@pytest.fixture(scope="module")
def bandwidth():
    """Bytes a second that threaded BLAS reads from an array far larger than the caches."""
    values = np.ones(10**8)
    return values.nbytes / seconds(lambda: values @ values)


@pytest.mark.parametrize("kernel", ["loss", "loss_and_gradient", "hessp", "hessian"])
def test_kernel(contest, rng, size, bandwidth, kernel):
    X, y = tall(rng, size)
    problem, plain = semilog.Problem(X, y), peers.Objective(X, y)
    theta = plain.start()
    v = theta * rng.random(len(theta))
    # Both sides keep the rows' curvatures between calls at one point.
    curvature = plain.curvature(X @ theta)
    table = tabmat.SparseMatrix(sp.csc_matrix(X))
    peer, theirs = {
        "loss": ("NumPy/SciPy", lambda: plain.rows(X @ theta)[0]),
        "loss_and_gradient": ("NumPy/SciPy", lambda: plain.evaluate(theta)),
        "hessp": ("NumPy/SciPy", lambda: X.T @ (curvature * (X @ v))),
        "hessian": ("tabmat sandwich", lambda: table.sandwich(curvature)),
    }[kernel]

    arguments = (theta, v) if kernel == "hessp" else (theta,)
    ours = contest.time(lambda: getattr(problem, kernel)(*arguments))
    expected = theirs()
    if kernel == "loss_and_gradient":
        ours, expected = np.hstack(ours), np.hstack(expected)
    np.testing.assert_allclose(ours.toarray() if sp.issparse(ours) else ours, expected, rtol=1e-6)

    rate = (n_bytes(X) + y.nbytes) / contest.seconds
    note = f"{rate / 1e9:.1f} of {bandwidth / 1e9:.1f} GB/s: {rate / bandwidth:.0%}"
    contest.against(peer, seconds(theirs), note)
