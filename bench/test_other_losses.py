"""Least squares and Poisson fits, beside the usual tools for each."""

import numpy as np
import peers
import pytest
import scipy.optimize
import scipy.sparse as sp
from families import FAMILIES, scanned_discs
from scipy.sparse.linalg import LinearOperator

import semilog


class Squared(peers.Objective):
    fall = None

    def __init__(self, X, y):
        super().__init__(X, y)
        self.rounding = 1e-14 * (y @ y)

    def rows(self, mu):
        residual = mu - self.y
        return residual @ residual, 2 * residual

    def curvature(self, mu):
        return np.full_like(mu, 2.0)

    def start(self):
        return np.zeros(self.X.shape[1])


class Poisson(peers.Objective):
    def rows(self, mu):
        ratio = self.y / np.maximum(mu, 1e-12)
        log_ratio = np.log(ratio, out=np.zeros_like(mu), where=self.y > 0)
        return self.y @ log_ratio + (mu - self.y).sum(), 1 - ratio

    def curvature(self, mu):
        return self.y / np.maximum(mu, 1e-12) ** 2

    def start(self):
        return mlem(self, 10)


def nnls(f):
    X = f.X.toarray() if sp.issparse(f.X) else f.X
    f.report(scipy.optimize.nnls(X, f.y, maxiter=50 * X.shape[1])[1] ** 2)


def bvls(f):
    f.report(2 * scipy.optimize.lsq_linear(f.X, f.y, (0, np.inf), method="bvls").cost)


def lsq_linear(f):
    """The sparse method on scaled columns. It has no callback, so its products watch the loss."""
    f.prepare()

    def forward(x):
        mu = f.X @ (f.scale * x)
        f.report(f.rows(mu)[0] if x.min() >= 0 else np.inf)
        return mu

    A = LinearOperator(f.X.shape, forward, lambda u: f.scale * (f.XT @ u), dtype=float)
    with peers.THREADS.limit(limits=1):
        scipy.optimize.lsq_linear(A, f.y, (0, np.inf), tol=1e-10, lsmr_tol="auto", max_iter=1000)


def mlem(f, steps=10**9):
    sensitivity = f.X.sum(axis=0)
    theta = np.full(len(sensitivity), f.y.sum() / sensitivity.sum())
    for step in range(steps):
        mu = f.X @ theta
        if step % 20 == 19:  # the loss is only needed to stop, so it is seldom paid for
            f.report(f.rows(mu)[0])
        theta *= f.XT @ (f.y / np.maximum(mu, 1e-12)) / sensitivity
    return theta


@pytest.mark.parametrize("family", ["dense", "dense_p1000", "tall", "sparse_p5000"])
def test_squared(contest, rng, size, family):
    X, y = FAMILIES[family](rng, size)
    result = contest.time(lambda: semilog.solve(X, y, loss="squared"))
    assert result.converged
    usual = [lsq_linear] if sp.issparse(X) else [bvls]
    if X.shape[0] * X.shape[1] <= 5e7:  # nnls needs X dense, and cannot be stopped
        usual.insert(0, nnls)
    contest.race([Squared(X, y)], [result.theta], usual, note="nnls or lsq_linear")
    tuned = [peers.newton] * (X.shape[1] <= 2000) + [peers.lbfgsb]
    contest.race([Squared(X, y)], [result.theta], tuned, note="normal equations or L-BFGS-B")


@pytest.mark.parametrize("mean_count", [5, 500])
def test_poisson(contest, rng, size, mean_count):
    X, theta = scanned_discs(rng, int(96 * size ** (1 / 3)))
    mean = X @ theta
    y = rng.poisson(mean * mean_count / mean.mean()).astype(float)
    result = contest.time(lambda: semilog.solve(X, y, loss="poisson"))
    assert result.converged
    note = f"{np.mean(y == 0):.0%} zeros"
    contest.race([Poisson(X, y)], [result.theta], [peers.lbfgsb, mlem], note=note)
