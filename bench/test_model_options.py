"""Each modelling option, beside the best SciPy route to the same objective."""

import numpy as np
import peers
import pytest
import scipy.sparse as sp
from families import FAMILIES

import semilog

EDGE = 0.01  # below this ratio a parabola continues the loss, so peers may start outside a box


def ratio_loss(z):
    inside = np.maximum(z, EDGE)
    log_z = np.log(inside)
    value, slope = (inside - 1) * log_z, log_z + 1 - 1 / inside
    if z.min() < EDGE:
        below, bend = z - inside, ratio_curvature(EDGE)
        return value + below * (slope + bend * below / 2), slope + bend * below
    return value, slope


def ratio_curvature(z):
    inside = np.maximum(z, EDGE)
    return (1 + inside) / inside**2


class Ratios(peers.Objective):
    """Rows that are weighted sums of h((mu - origin) / span), over pairs of origin and span."""

    def __init__(self, X, y, weights=None, noise_floor=0, offset=0, prediction_bounds=None):
        super().__init__(X, y)
        self.weights = np.ones(len(y)) if weights is None else weights
        self.pairs = [(-noise_floor - offset, y + noise_floor)]
        if prediction_bounds is not None:
            self.pairs = [(bound, y - bound) for bound in prediction_bounds]
        if weights is None:
            self.fall = None

    def rows(self, mu):
        total, slopes = 0, 0
        for origin, span in self.pairs:
            value, slope = ratio_loss((mu - origin) / span)
            total, slopes = total + self.weights @ value, slopes + slope / span
        return total, self.weights * slopes

    def curvature(self, mu):
        return self.weights * sum(ratio_curvature((mu - o) / s) / s**2 for o, s in self.pairs)


class Bounded(peers.Objective):
    def __init__(self, X, y, lower, upper):
        super().__init__(X, y)
        self.lower, self.upper = lower, upper

    def start(self):
        return np.clip(super().start(), self.lower, self.upper)


class Shares(peers.Objective):
    """Theta is rescaled to its total, so that methods with bounds alone can keep it."""

    def __init__(self, X, y, total):
        super().__init__(X, y)
        self.total = total

    def start(self):
        theta = super().start()
        return theta * self.total / theta.sum()

    def evaluate(self, theta):
        factor = self.total / theta.sum()
        value, gradient = super().evaluate(theta * factor)
        return value, factor * (gradient - gradient @ theta / theta.sum())


class Penalised(peers.Objective):
    def __init__(self, X, y, prior=None, prior_weight=0, l1=0, l2=0, l2_operator=None):
        super().__init__(X, y)
        L = sp.eye_array(X.shape[1]) if l2_operator is None else l2_operator
        self.prior, self.weight, self.l1, self.Q = prior, prior_weight, l1, (l2 * L.T @ L).tocsr()

    def evaluate(self, theta):
        value, gradient = super().evaluate(theta)
        pull = self.Q @ theta
        value, gradient = value + theta @ (self.l1 + pull / 2), gradient + self.l1 + pull
        if self.weight:
            values, slopes = ratio_loss(theta / self.prior)
            value += self.weight * values.sum()
            gradient += self.weight * slopes / self.prior
        return value, gradient

    def _prior_curvature(self, theta):
        if not self.weight:
            return np.zeros_like(theta)
        return self.weight * ratio_curvature(theta / self.prior) / self.prior**2

    def diagonal(self, theta):
        return super().diagonal(theta) + self.Q.diagonal() + self._prior_curvature(theta)

    def hessian(self, theta):
        return super().hessian(theta) + self.Q.toarray() + np.diag(self._prior_curvature(theta))


def models(rng, X, y):
    """For each option, the peers' objective and settings that visibly move the answer."""
    N, p = X.shape
    rough = peers.majorise(X, y)
    pull = 0.01 * N / p
    steps = semilog.difference_operator(p) @ sp.diags_array(1 / rough)
    return {
        "weights": (Ratios, {"weights": rng.uniform(0.2, 2, N)}),
        "noise_floor": (Ratios, {"noise_floor": np.quantile(y, 0.2)}),
        "offset": (Ratios, {"offset": 0.2 * y * rng.random(N)}),
        "prediction_bounds": (Ratios, {"prediction_bounds": (y / 4, 4 * y)}),
        "bounds": (Bounded, {"lower": 0.3 * rough, "upper": 1.5 * rough}),
        "total": (Shares, {"total": 0.9 * semilog.solve(X, y).theta.sum()}),
        "prior": (Penalised, {"prior": rough * rng.lognormal(0, 0.5, p), "prior_weight": pull}),
        "l1": (Penalised, {"l1": 10 * pull / rough}),
        "l2": (Penalised, {"l2": pull / np.mean(rough**2)}),
        "l2_operator": (Penalised, {"l2": pull, "l2_operator": steps}),
    }


OPTIONS = "weights noise_floor offset prediction_bounds bounds total prior l1 l2 l2_operator"


@pytest.mark.parametrize("option", OPTIONS.split())
@pytest.mark.parametrize("family", ["dense", "sparse_p1000"])
def test_option(contest, rng, size, family, option):
    X, y = FAMILIES[family](rng, size)
    objective, options = models(rng, X, y)[option]
    result = contest.time(lambda: semilog.solve(X, y, **options))
    assert result.converged
    f = objective(X, y, **options)
    assert f.evaluate(result.theta)[0] == pytest.approx(result.loss, rel=1e-9)
    rivals = [peers.newton, peers.lbfgsb, peers.tnc]
    contest.race([f], [result.theta], rivals, note=f"{result.n_iter} iterations")
