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
        w = np.broadcast_to(case.options.get("weights", 1.0), case.y.shape)[f.counted]
        self.is_exponential = name == "linex"
        self.floor = BY_NAME[name].floor * w.sum()

        points = [case.planted, *filter(self.is_feasible, answers)]
        points = [theta.astype(np.longdouble) for theta in points]
        self.best = self.polish(min(points, key=f.value))
        if not self.best.converged:
            self.best = min(self.best, self.polish(points[0]), key=lambda point: point.loss)
        self.doubt = 20 * f.rounding(self.best.theta, EXTENDED_EPS)

    def hidden(self, theta):
        """What rounding in float64 hides of the loss, as the meaning of converged has it."""
        value, first, second = self.f.rows(theta)
        error = 4 * EPS * (np.abs(self.f.A) @ theta + self.f.level)
        return (
            np.hypot.reduce(first * error)
            + second @ error**2 / 2
            + 4 * EPS * (value.sum() - self.floor)
        )

    def allowed(self, theta):
        """A better point is no witness if float64 could not show it to be better."""
        hidden = max(self.hidden(theta), self.hidden(self.best.theta))
        return TOL * (self.f.value(theta) - self.floor) + hidden + np.finfo(float).tiny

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
        if not self.is_feasible(result.theta):
            return [f"infeasible: theta = {result.theta}"]
        # Where rounding moves an exponent by over 1, float64 cannot tell what the loss is.
        unknowable = self.is_exponential and EPS * np.max(np.abs(f.A) @ theta) > 1
        excused = unknowable and not result.converged
        if not np.isfinite(true := f.value(theta)):
            return [] if excused else [f"infeasible: theta = {result.theta}"]
        excess = true - self.minimum_beside(theta) - self.doubt
        allowed = self.allowed(theta)
        found = []
        if result.converged and excess > allowed:
            found.append(f"false converged: excess {excess:.3g}, allowed {allowed:.3g}")
        if not result.gap >= max(excess, 0):
            found.append(f"low gap: gap {result.gap:.3g}, excess {excess:.3g}")
        doubt = f.rounding(theta, 200 * EPS) + np.finfo(float).tiny
        if excused:
            doubt = np.inf
        if not abs(result.loss - true) <= doubt:
            found.append(f"wrong loss: reported {result.loss:.17g}, true {true:.17g}")
        if result.unique and result.converged and self.can_move(theta, surely=True):
            found.append("false unique: θ can move without changing the loss")
        if result.unique is False and not self.can_move(theta, surely=False):
            found.append("false not unique: every feasible move changes the loss")
        return found

    def can_move(self, theta, surely):
        """Whether θ can move, within the constraints, and change no curved row nor the sum of the
        linear ones. What is in doubt counts against that if `surely`, and for it if not."""
        f = self.f
        size = np.abs(f.A) @ theta + f.level
        size = np.where(size > 0, size, np.abs(f.A) @ self.case.planted)
        _, slopes, curvatures = f.rows(theta)
        linear = curvatures < np.finfo(float).tiny
        A = np.vstack([f.A[~linear], slopes[linear] @ f.A[linear]])
        size = np.append(size[~linear], np.abs(slopes[linear]) @ size[linear])
        A = A / np.where(size > 0, size, 1)[:, None]
        if f.total is not None:
            A = np.vstack([A, np.full(len(theta), 1 / f.total)])
        movable = f.lower < f.upper
        A, reach = A[:, movable], np.abs(A[:, movable]).max(axis=0)
        if not reach.size or not reach.all():
            return bool(reach.size)
        A = (A / reach).astype(float)
        null = linalg.null_space(A, rcond=1e-14 if surely else 1e-10)
        if not null.size:
            return False
        # A coefficient very near a bound may truly be on it, so that it can only move away.
        near = 1e-4 / reach if surely else 0
        at_lower, at_upper = (theta - f.lower)[movable] <= near, (f.upper - theta)[movable] <= near
        walls = np.vstack([-null[at_lower], null[at_upper], np.zeros(null.shape[1])])
        aim = np.random.default_rng(0).standard_normal(null.shape[1])
        slack = np.full(len(walls), 0 if surely else 1e-7)
        for sign in (1, -1):
            found = optimize.linprog(sign * aim, walls, slack, bounds=(-1, 1))
            d = null @ found.x if found.success else np.zeros(len(null))
            if not surely and (not found.success or np.abs(d).max() > 1e-2):
                return True
            d[(np.abs(d) < 1e-9) | (at_lower & (d < 0)) | (at_upper & (d > 0))] = 0
            if d.any() and np.all(np.abs(A @ d) <= 1e-14 * (np.abs(A) @ np.abs(d))):
                return True
        return False
