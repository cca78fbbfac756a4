"""Find fault with answers, using the NumPy reference in extended precision.

A fault always has a witness: a feasible point with a lower loss, or a direction along which
nothing changes. So the judge can miss a fault, but a weak search cannot make it invent one.
Where `np.longdouble` is plain double precision it allows for its own larger rounding.
"""

import numpy as np
from scipy import linalg, optimize

from semilog import reference
from semilog.losses._smooth import BY_NAME

TOL = 1e-8
EPS, EXTENDED_EPS = np.finfo(float).eps, np.finfo(np.longdouble).eps


class Judge:
    """The verdict on one problem, given the answers (θ vectors) of all routes."""

    def __init__(self, case, answers):
        self.case = case
        self.f = f = reference._Objective(case.X, case.y, dtype=np.longdouble, **case.options)
        loss = case.options["loss"]
        name = getattr(loss, "name", loss)
        y = case.y[f.counted]
        w = np.broadcast_to(case.options.get("weights", 1.0), case.y.shape)[f.counted]
        unit = {"squared": y**2, "poisson": y}.get(name, 1.0)
        if name == "linex":
            unit = min(1, np.average((getattr(loss, "k", 1.0) * y) ** 2, weights=w))
        prior_weight = np.broadcast_to(case.options.get("prior_weight", 0.0), f.lower.shape)
        self.allowance = 1e-14 * (np.sum(w * unit) + prior_weight.sum())
        self.is_exponential = name == "linex"
        self.floor = BY_NAME[name].floor * w.sum()

        points = [case.planted, *filter(self.is_feasible, answers)]
        points = [theta.astype(np.longdouble) for theta in points]
        self.best = self.polish(min(points, key=f.value))
        if not self.best.converged:
            self.best = min(self.best, self.polish(points[0]), key=lambda point: point.loss)
        self.doubt = 20 * f.rounding(self.best.theta, EXTENDED_EPS)
        self.is_flat = None

    def polish(self, theta):
        return reference._minimise(self.f, theta, descent_steps=0, max_iter=60)

    def is_feasible(self, theta):
        f = self.f
        if not np.all(np.isfinite(theta) & (f.lower <= theta) & (theta <= f.upper)):
            return False
        return f.total is None or abs(theta.sum() - f.total) <= 8 * EPS * len(theta) * f.total

    def minimum_beside(self, theta):
        """Return the best loss at the sum of `theta`, which meets `total` only to rounding."""
        f, best = self.f, self.best.theta.copy()
        if f.total is None:
            return self.best.loss
        best[np.argmax(np.minimum(best - f.lower, f.upper - best))] += theta.sum() - best.sum()
        return f.value(np.clip(best, f.lower, f.upper))

    def faults(self, result):
        """Return a description of each thing that is wrong with `result`."""
        f, theta = self.f, result.theta.astype(np.longdouble)
        if result.loss == result.gap == np.inf and not result.converged:
            return []  # it found no start and says so, which counts as unconverged
        if not self.is_feasible(result.theta) or not np.isfinite(true := f.value(theta)):
            return [f"infeasible: theta = {result.theta}"]
        excess = true - self.minimum_beside(theta) - self.doubt
        allowed = TOL * (true - self.floor) + self.allowance
        found = []
        if result.converged and excess > allowed:
            found.append(f"false converged: excess {excess:.3g}, allowed {allowed:.3g}")
        if not result.gap >= max(excess, 0):
            found.append(f"low gap: gap {result.gap:.3g}, excess {excess:.3g}")
        # That bound is a Taylor series, which fails where rounding moves an exponent by over 1.
        doubt = self.allowance + f.rounding(theta, 200 * EPS)
        if self.is_exponential and EPS * np.max(np.abs(f.A) @ theta) > 1 and not result.converged:
            doubt = np.inf
        if not abs(result.loss - true) <= doubt:
            found.append(f"wrong loss: reported {result.loss:.17g}, true {true:.17g}")
        if result.unique:
            if self.is_flat is None:
                self.is_flat = self.best.converged and self.has_flat_direction()
            if self.is_flat:
                found.append("false unique: θ can move without changing any row")
        return found

    def has_flat_direction(self):
        """Whether the best θ can move, within the constraints, and change no row's argument."""
        f, theta = self.f, self.best.theta
        size = np.abs(f.A) @ theta + np.abs(f.b) + f.positive
        size = np.where(size > 0, size, np.abs(f.A) @ self.case.planted)
        A = f.A / np.where(size > 0, size, 1)[:, None]
        if f.total is not None:
            A = np.vstack([A, np.full(len(theta), 1 / f.total)])
        movable = f.lower < f.upper
        A, reach = A[:, movable], np.abs(A[:, movable]).max(axis=0)
        if not reach.size or not reach.all():
            return bool(reach.size)
        A = (A / reach).astype(float)
        null = linalg.null_space(A, rcond=1e-14)
        if not null.size:
            return False
        # A coefficient very near a bound may truly be on it, so it may only move away.
        at_lower = (theta - f.lower)[movable] * reach < 1e-4
        at_upper = (f.upper - theta)[movable] * reach < 1e-4
        walls = np.vstack([-null[at_lower], null[at_upper], np.zeros(null.shape[1])])
        aim = np.random.default_rng(0).standard_normal(null.shape[1])
        for sign in (1, -1):
            found = optimize.linprog(sign * aim, walls, np.zeros(len(walls)), bounds=(-1, 1))
            d = null @ found.x if found.success else np.zeros(len(null))
            d[(np.abs(d) < 1e-9) | (at_lower & (d < 0)) | (at_upper & (d > 0))] = 0
            if d.any() and np.all(np.abs(A @ d) <= 1e-14 * (np.abs(A) @ np.abs(d))):
                return True
        return False
