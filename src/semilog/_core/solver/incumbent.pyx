"""The solver's point, every way in which it moves, and the best point and bound so far."""

cimport cython
from libc.math cimport INFINITY, fabs

from semilog._core.methods.method cimport Method
from semilog._core.objective.iterate cimport evaluate, slope_at
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.memory cimport Arena, copy
from semilog._core.solver.certificate cimport assess, tighten
from semilog._core.solver.line_search cimport search

cdef const double HELPFUL = 0.9  # a step helps if it lowers the loss, or optimality to this share
cdef const double NEAR_BOUND = 1e-3  # of its size: no method leaves a held coefficient further off
cdef const double SETTLING_COST = 0.1  # of the tolerance, that exact bounds may add to the loss
cdef const double BOUND_ROUNDING = 1e-14  # of a lower bound that was found at another point
cdef const double TINY_PASS = 1e3  # nanoseconds: so tiny a problem would feel a tighter gap


@cython.final
@cython.no_gc
cdef class Incumbent:
    def __cinit__(self, Objective objective not None, Arena arena not None):
        cdef Py_ssize_t p = objective.p
        self.objective, self.p = objective, p
        self.at.theta, self.at.gradient = arena.doubles(p), arena.doubles(p)
        self.trial.theta, self.trial.gradient = arena.doubles(p), arena.doubles(p)
        self.best, self.previous = arena.doubles(p), arena.doubles(p)
        self.multiplier, self.diagonal = arena.doubles(p), arena.doubles(p)
        self.curvature, self.stiffness = arena.doubles(p), arena.doubles(p)

    cdef void forget(self) noexcept nogil:
        self.at.value = self.at.optimality = INFINITY

    cdef int arrive(self) except -1 nogil:
        """Take stock at a point that no line search led to."""
        evaluate(self.objective, &self.at)
        self.objective.accept()
        assess(self.objective, &self.at, self.multiplier)
        return 0

    cdef int move_to(self, const double* theta) except -1 nogil:
        copy(self.at.theta, theta, self.p)
        return self.arrive()

    cdef int start_from(self, const double* given) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.p):
            self.at.theta[j] = 0 if self.objective.is_idle(j) else given[j]
        self.objective.feasible.enter(self.at.theta)
        return self.arrive()

    cdef int start_by(self, Method method) except -1 nogil:
        if not method.start(&self.at):
            return False
        self.arrive()
        return True

    cdef int try_start(self, bint at_bounds, double to_beat) except -1 nogil:
        """Move to the plain start, which gives each column a like share of the data, or else to
        the lower bounds. Come back if its loss is above `to_beat`."""
        cdef Py_ssize_t j
        if to_beat < INFINITY:
            copy(self.previous, self.at.theta, self.p)
        for j in range(self.p):
            self.at.theta[j] = 0
            if self.objective.pull[j] > 0 and not at_bounds:
                self.at.theta[j] = self.objective.typical[j]
        self.start_from(self.at.theta)
        return self.move_to(self.previous) if to_beat < self.at.value else 0

    cdef int enter(self, Method method) except -1 nogil:
        """Go to where a method can begin."""
        self.widen()
        self.n_idle = 0
        if method.enter(&self.at):
            assess(self.objective, &self.at, self.multiplier)
        return 0

    cdef int widen(self) except -1 nogil:
        """Go back to the whole of X, and to a gradient from it."""
        if self.objective.narrowed or not self.at.exact:
            self.objective.narrow_to(NULL)
            self.arrive()
        return 0

    cdef void begin_run(self) noexcept nogil:
        self.best_value, self.best_optimality, self.least_possible = INFINITY, INFINITY, -INFINITY
        self.strictly_convex = False
        self.note_progress()

    cdef int step(self, Method method, double rounding, bint trusted) except -1 nogil:
        if not search(method, &self.at, &self.trial, rounding, trusted):
            return False
        assess(self.objective, &self.at, self.multiplier)
        return True

    cdef void note_progress(self) noexcept nogil:
        self.least_possible = max(self.least_possible, self.at.value - self.at.gap)
        self.n_idle += 1
        if self.at.value < self.best_value or self.at.optimality < HELPFUL * self.best_optimality:
            self.n_idle = 0
        self.best_optimality = min(self.best_optimality, self.at.optimality)
        if self.at.value < self.best_value:
            self.best_value = self.at.value
            copy(self.best, self.at.theta, self.p)

    cdef int tighten_gap(self) except -1 nogil:
        """By the curvature of rows with one entry: priors, ridges and the like."""
        cdef Py_ssize_t j
        if not self.objective.has_singletons:
            return 0
        self.objective.separable(self.curvature, self.stiffness)
        tighten(self.objective, &self.at, self.curvature, self.stiffness)
        for j in range(self.p):
            if self.objective.feasible.lower[j] < self.objective.feasible.upper[j]:
                if not self.curvature[j] > 0:
                    return 0
        self.strictly_convex = True
        return 0

    cdef int settle_on_bounds(self, const double* diagonal, double tolerance) except -1 nogil:
        """Put on its bound each coefficient that the gradient holds against it, if that is free.

        `diagonal` is about that of the Hessian, or NULL.
        """
        cdef double slope, distance, edge, limit = self.at.value + SETTLING_COST * tolerance
        cdef bint moved = False
        cdef Py_ssize_t j
        copy(self.previous, self.at.theta, self.p)
        for j in range(self.p):
            slope = slope_at(&self.at, j)
            edge = (
                self.objective.feasible.lower[j] if slope > 0 else self.objective.feasible.upper[j]
            )
            distance = fabs(self.at.theta[j] - edge)
            if 0 < distance < NEAR_BOUND * self.objective.typical[j]:
                if not diagonal:
                    self.objective.diagonal(self.diagonal)
                    diagonal = self.diagonal
                if distance * diagonal[j] <= fabs(slope):
                    self.at.theta[j], moved = edge, True
        if moved:
            self.objective.feasible.restore(self.at.theta)
            self.arrive()
        return 0 if self.at.value <= limit else self.move_to(self.previous)

    cdef int return_to_best(self, bint or_plain) except -1 nogil:
        """End an unfinished solve on its best point, or on a plain start if that is better."""
        if self.at.value > self.best_value:
            self.move_to(self.best)
        if or_plain:
            self.try_start(False, self.at.value)
            if not self.objective.has_barrier:
                self.try_start(True, self.at.value)
        return 0

    cdef int best_gap(self, double tolerance) except -1 nogil:
        if self.at.gap > tolerance and (
            self.objective.size.pass_cost > TINY_PASS or self.objective.signed
        ):
            self.tighten_gap()
        cdef double rounding = BOUND_ROUNDING * (fabs(self.at.value) + self.objective.unit)
        self.at.gap = min(self.at.gap, max(self.at.value - self.least_possible, 0.0) + rounding)
        return 0
