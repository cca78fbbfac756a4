"""Newton's step by conjugate gradients, for when the gradient is lost in rounding.

Rounding in the predictions keeps a computed gradient from ever becoming as small as a close fit
needs to show that it has converged. But the model's gradient r = g + H d has no such floor, and for
any step d, feasible or not, the model has

    F(t) >= F(theta) - d' H d / 2 + r . (t - theta).

So the loss is within the step's `decrease`, plus the `leftover` that r could gain, of its minimum.
Equalities are kept by the projected form (Gould, Hribar and Nocedal, 2001).
"""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.methods.lbfgs.preconditioner cimport Preconditioner
from semilog._core.methods.method cimport Goal
from semilog._core.objective.iterate cimport Iterate, multiplier_at, slope_at
from semilog._core.objective.objective cimport Objective
from semilog._core.objective.term cimport Rounding
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, fill
from semilog._core.runtime.threads cimport now, poll

cdef const double WORTH_RELEASING = 0.1  # of its share of the leftover wanted, for a held column


@cython.final
cdef class ConjugateGradients:
    def __cinit__(self, Objective objective not None, Preconditioner metric not None):
        self.objective, self.metric, self.p = objective, metric, objective.p

    cdef int allocate(self, Arena arena) except -1 nogil:
        cdef Py_ssize_t p = self.p
        if not self.step:
            self.residual, self.preconditioned = arena.doubles(p), arena.doubles(p)
            self.direction, self.product = arena.doubles(p), arena.doubles(p)
            self.slope_errors, self.step = arena.doubles(p), arena.doubles(p)
        return 0

    cdef int solve(self, const Iterate* at, const Goal* goal, Py_ssize_t budget) except -1 nogil:
        """Bring `leftover` within half the tolerance, in at most `budget` products, by a step of
        the preconditioner's free columns and of any others that come to need it."""
        cdef double wanted = 0.5 * goal.tolerance / goal.leftover_safety
        cdef Rounding unused
        cdef Py_ssize_t j
        cdef bint released = True
        self.objective.rounding(at.theta, &unused, self.slope_errors)
        for j in range(self.p):
            self.step[j], self.residual[j] = 0, slope_at(at, j)
            self.slope_errors[j] += self.objective.precision * fabs(multiplier_at(at, j))
        self.decrease, self.n_products, self.gap_safety = 0, 0, goal.gap_safety
        while released:
            self.iterate(at, wanted / 2, budget)
            self.leftover, released = self.measure_leftover(at, False), False
            if self.leftover <= wanted or self.n_products >= budget:
                break
            for j in range(self.p):
                if not self.metric.free[j] and self.gain(at, j) > WORTH_RELEASING * wanted / self.p:
                    self.metric.release(j)
                    released = True
        return 0

    cdef int iterate(self, const Iterate* at, double wanted, Py_ssize_t budget) except -1 nogil:
        cdef double norm, curvature, previous = INFINITY
        cdef Py_ssize_t p = self.p
        self.metric.restrict()
        fill(self.direction, 0, p)
        while True:
            self.objective.feasible.reduce(self.metric, self.residual)
            if self.n_products >= budget or self.measure_leftover(at, True) <= wanted:
                return 0
            kernels.multiply(1, self.residual, self.metric.free, self.preconditioned, p)
            norm = self.metric.apply(self.preconditioned, True)
            kernels.multiply(norm / previous, self.direction, NULL, self.direction, p)
            kernels.axpy(-1, self.preconditioned, NULL, self.direction, p)
            self.objective.product(self.direction, self.product)
            self.n_products += 1
            curvature = kernels.dot(self.direction, self.product, NULL, p)
            if not (curvature > 0 and norm > 0):
                return 0
            kernels.axpy(norm / curvature, self.direction, NULL, self.step, p)
            kernels.axpy(norm / curvature, self.product, NULL, self.residual, p)
            self.decrease, previous = self.decrease + 0.5 * norm * (norm / curvature), norm
            poll(&self.objective.watch, now())

    cdef double gain(self, const Iterate* at, Py_ssize_t j) noexcept nogil:
        """What one column's slope, beyond its rounding, gains over a move of its own size."""
        cdef double slope = self.residual[j], theta = at.theta[j]
        cdef double room = (
            self.objective.feasible.upper[j] - theta if slope < 0
            else theta - self.objective.feasible.lower[j]
        )
        return max(fabs(slope) - self.slope_errors[j], 0.0) * min(
            room, max(theta, self.objective.typical[j])
        )

    cdef double measure_leftover(self, const Iterate* at, bint free_only) noexcept nogil:
        """By the two measures that the stopping rule takes of a gradient: see its PROGRESS."""
        cdef double gain, total = 0, squares = 0, unit = self.objective.unit + fabs(at.value)
        cdef Py_ssize_t j
        for j in range(self.p):
            if self.metric.free[j] or not free_only:
                gain = self.gain(at, j) / unit
                total, squares = total + gain, squares + gain * gain
        return unit * max(total / self.gap_safety, 2 * sqrt(squares))
