"""The strongest ways to reach the same minimum with public Python tools.

Every peer gets what an expert would give it: a good start, variables scaled by the Hessian's
diagonal, analytic derivatives, the BLAS thread count that suits it. It is stopped the moment its
loss reaches the target, so it never pays for a stopping rule of its own.
"""

import statistics
import time
import warnings
from contextlib import suppress

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.special import wrightomega
from threadpoolctl import ThreadpoolController

ACCURACY = 1e-8
THREADS = ThreadpoolController()


class Stop(Exception):
    pass


class Objective:
    """The semilog loss in NumPy. Subclasses change the rows' loss or add to the model.

    Peers call it in scaled variables. It records the best loss, and raises Stop when they are done.
    """

    lower, upper, total = 0.0, np.inf, None
    fall = 0.8  # the share of a prediction that one Newton step may take away

    def __init__(self, X, y):
        self.X = X.astype(float, copy=False)
        self.XT, self.y = self.X.T, y
        self.rounding = 1e-14 * len(y)

    def rows(self, mu):
        """The loss, and its slope in each prediction."""
        z = np.maximum(mu / self.y, 1e-12)
        log_z = np.log(z)
        return (z - 1) @ log_z, (log_z + 1 - 1 / z) / self.y

    def curvature(self, mu):
        z = mu / self.y
        return (1 + z) / mu**2

    def evaluate(self, theta):
        self.mu = self.X @ theta
        value, slope = self.rows(self.mu)
        return value, self.XT @ slope

    def diagonal(self, theta):
        return (self.X * self.X).T @ self.curvature(self.X @ theta)

    def hessian(self, theta):
        """The dense Hessian at the point evaluated last."""
        root = np.sqrt(self.curvature(self.mu))
        B = sp.diags_array(root) @ self.X if sp.issparse(self.X) else root[:, None] * self.X
        H = B.T @ B
        return H.toarray() if sp.issparse(H) else H

    def start(self):
        return majorise(self.X, self.y)

    def prepare(self, start=None):
        start = self.start() if start is None else start
        diagonal = self.diagonal(start)
        self.scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        return start / self.scale

    def report(self, value):
        self.best = min(self.best, value)
        if value <= self.target or time.perf_counter() > self.deadline:
            raise Stop

    def __call__(self, x):
        value, gradient = self.evaluate(x * self.scale)
        self.report(value)
        return value, gradient * self.scale

    def run(self, peer, target, seconds, *args):
        """Return the time that a peer takes, set-up included, and the best loss it reaches."""
        began = time.perf_counter()
        self.target, self.deadline, self.best = target, began + seconds, np.inf
        with suppress(Stop, np.linalg.LinAlgError):  # a peer that breaks down keeps its best loss
            peer(self, *args)
        return time.perf_counter() - began, self.best


def majorise(X, y, steps=5):
    """A start that ignores the units of rows and columns, then monotone multiplicative steps."""
    pull = np.maximum(X.T @ (1 / y), 1e-300)
    entries = np.ravel((X != 0).sum(axis=0))
    theta = entries / pull * (len(y) / entries.sum())
    for _ in range(steps):
        z = X @ theta / y
        a = X.T @ (np.log(z) / y) / pull + 1
        b = np.maximum(X.T @ (1 / (z * y)) / pull, 1e-300)
        theta = theta * b / wrightomega(a + np.log(b))
    return theta


def _minimize(f, x, method, options):
    bounds = scipy.optimize.Bounds(np.maximum(f.lower / f.scale, 1e-12), f.upper / f.scale)
    with THREADS.limit(limits=1 if sp.issparse(f.X) else None):
        while True:  # restart for as long as it helps
            before = f.best
            x = scipy.optimize.minimize(f, x, (), method, True, bounds=bounds, options=options).x
            if f.best >= before:
                return


def lbfgsb(f, start=None):
    options = {"maxiter": 10**6, "maxfun": 10**6, "ftol": 0, "gtol": 0}
    _minimize(f, f.prepare(start), "L-BFGS-B", options)


def tnc(f):
    x = f.prepare()
    options = {"maxfun": 10**6, "ftol": 0, "gtol": 0, "xtol": 0}
    _minimize(f, x, "TNC", options | {"scale": np.ones_like(x), "offset": np.zeros_like(x)})


def _bounded_step(f, x, gradient, H):
    """Minimise the quadratic model as a least-squares problem on H's Cholesky factor."""
    H[np.diag_indices_from(H)] += 1e-12 * H.diagonal() + 1e-12
    R = scipy.linalg.cholesky(H, check_finite=False)
    rhs = -scipy.linalg.solve_triangular(R, gradient, trans="T", check_finite=False)
    if f.total is not None:  # a heavy row keeps the sum
        R, rhs = np.vstack([1e6 * f.scale / f.scale.max(), R]), np.r_[0, rhs]
    down, up = f.lower / f.scale - x, f.upper / f.scale - x
    if np.isfinite(up).any():
        return scipy.optimize.lsq_linear(R, rhs, (down, up), method="bvls").x
    return down + scipy.optimize.nnls(R, rhs - R @ down, maxiter=50 * x.size)[0]


def newton(f):
    """Newton's method on BLAS, each step a bounded quadratic problem given to SciPy."""
    x = f.prepare()
    value, gradient = f(x)
    for _ in range(200):
        step = _bounded_step(f, x, gradient, f.hessian(x * f.scale) * np.outer(f.scale, f.scale))
        length = 1.0
        if f.fall:
            length /= max(1, np.max(-(f.X @ (step * f.scale)) / f.mu) / f.fall)
        while (trial := f(x + length * step))[0] >= value:
            length /= 2
            if length < 1e-10:
                return
        x, (value, gradient) = x + length * step, trial


def clarabel(f):
    """CVXPY's exponential-cone form. It cannot be stopped early, so it runs to its own end."""
    import cvxpy as cp

    x = cp.Variable(f.prepare().size, nonneg=True)
    z = sp.diags_array(1 / f.y) @ f.X @ sp.diags_array(f.scale) @ x
    problem = cp.Problem(cp.Minimize(cp.sum(-cp.entr(z) - cp.log(z))))
    with suppress(cp.SolverError), warnings.catch_warnings(action="ignore"):
        problem.solve("CLARABEL", time_limit=max(f.deadline - time.perf_counter(), 0.1))
    if x.value is not None:
        f(np.maximum(x.value, 0))


def bandwidth(X):
    first = X.indptr[:-1]
    spans = np.maximum.reduceat(X.indices, first) - np.minimum.reduceat(X.indices, first)
    return int(spans.max())


def banded(f, order=slice(None)):
    """A primal-dual interior method on LAPACK's banded Cholesky, with the columns in `order`."""
    with THREADS.limit(limits=1):
        x = f.prepare()
        A = sp.diags_array(1 / f.y) @ f.X @ sp.diags_array(f.scale)
        ordered = A if isinstance(order, slice) else A[:, order]
        transposed, width = ordered.T.tocsr(), bandwidth(ordered)
        dual, step = 0.1 * A.sum(axis=0), np.empty_like(x)
        for _ in range(80):
            gradient, z = f(x)[1], f.mu / f.y
            H = (transposed @ (sp.diags_array((1 + z) / z**2) @ ordered)).tocoo()
            low = H.row >= H.col
            band = np.zeros((width + 1, x.size))
            band[H.row[low] - H.col[low], H.col[low]] = H.data[low]
            band[0] += (dual / x)[order]
            centre = 0.2 * (x @ dual) / x.size
            rhs = (centre / x - gradient)[order]
            step[order] = scipy.linalg.solveh_banded(band, rhs, lower=True, check_finite=False)
            dual_step = (centre - dual * step) / x - dual
            x = x + step / max(1, np.max(-step / x) / 0.99, np.max(-(A @ step) / z) / f.fall)
            dual = dual + dual_step / max(1, np.max(-dual_step / dual) / 0.99)


def _band_order(X):
    return reverse_cuthill_mckee((X.T @ X).tocsr(), symmetric_mode=True)


def reordered(f):
    """The banded method, after reverse Cuthill-McKee has found the band."""
    banded(f, _band_order(f.X))


def applicable(X):
    """The peers worth trying on the plain loss, the likeliest winner first."""
    peers = [newton] * (X.shape[1] <= 2000) + [lbfgsb, tnc]
    if not sp.issparse(X):
        return peers
    X, narrow = X.tocsr(), min(1000, X.shape[1] / 5)
    if bandwidth(X) <= narrow:
        peers.insert(0, banded)
    elif np.diff(X.indptr).max() <= 100 and X.nnz < 2e6:
        peers = [reordered] * (bandwidth(X[:, _band_order(X)]) <= narrow) + peers
    return peers + [clarabel] * (X.nnz < 1e6)


def target_for(f, theta, seconds):
    """Check that L-BFGS-B cannot improve on theta; return the loss that peers must reach."""
    reached = f.evaluate(theta)[0]
    best = min(reached, f.run(lbfgsb, -np.inf, seconds, theta)[1])
    target = best + ACCURACY * abs(best) + f.rounding
    assert reached <= target
    return target


def fastest(f, peers, target, cap):
    """Return the winner's name and time. If none reaches the target, "none" and the longest try."""
    winner, limit, longest = "none", cap, 0.0
    for peer in peers:
        runs = [f.run(peer, target, limit)]
        while len(runs) < 7 and sum(seconds for seconds, _ in runs) < cap / 60:
            runs.append(f.run(peer, target, limit))
        seconds, reached = statistics.median(seconds for seconds, _ in runs), runs[0][1]
        assert reached >= target * (1 - 2 * ACCURACY) - 2 * f.rounding, f"{peer.__name__} is lower"
        longest = max(longest, min(seconds, cap))
        if reached <= target and seconds < limit:
            winner, limit = peer.__name__, seconds
    return winner, longest if winner == "none" else limit
