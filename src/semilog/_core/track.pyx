"""The solver's point, and what its way there has shown: the best point and the best bound."""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.iterate cimport allowance, assess, evaluate, is_proved, slope_noise, tighten
from semilog._core.memory cimport Arena, copy, fill
from semilog._core.method cimport UNIQUE
from semilog._core.objective cimport Objective
from semilog._core.region cimport Region, enter, tidy_total
from semilog._core.term cimport Rounding


@cython.final
@cython.no_gc
cdef class Track:
    def __cinit__(self, Objective objective not None, Arena arena not None):
        self.objective, self.p = objective, objective.p
        self.at.theta, self.at.gradient = arena.doubles(self.p), arena.doubles(self.p)
        self.trial.theta, self.trial.gradient = arena.doubles(self.p), arena.doubles(self.p)
        self.curvature, self.stiffness = arena.doubles(self.p), arena.doubles(self.p)
        self.saved = arena.doubles(self.p)

    cdef int arrive(self) except -1 nogil:
        """Take stock at a point that no line search led to."""
        evaluate(self.objective, &self.at)
        self.objective.accept()
        assess(self.objective, &self.at)
        self.measured = False
        return 0

    cdef int measure_rounding(self) except -1 nogil:
        cdef Rounding found
        if not (self.measured or self.objective.relaxed):
            self.objective.rounding(self.at.theta, &found, NULL)
            self.at.rounding = found.first + found.second + 4 * DBL_EPSILON * max(
                self.at.value - self.objective.floor, 0.0
            )
            if not self.at.rounding < INFINITY:
                self.at.rounding = 0
            self.misfit, self.measured = found.misfit, True
        return 0

    cdef int review_rounding(self, double tol, Py_ssize_t n_steps) except -1 nogil:
        """Measure it, at ever longer intervals, where a rough bound says that it could matter."""
        cdef double height = max(self.at.value - self.objective.floor, 0.0)
        cdef double error = slope_noise(self.objective, &self.at) / sqrt(self.objective.unit)
        if n_steps >= self.next_rounding and not tol * height > error * (error + sqrt(height)):
            self.next_rounding = n_steps + 1 + n_steps // 8
            self.measure_rounding()
        return 0

    cdef int start_from(self, const double* given) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.p):
            self.at.theta[j] = 0 if self.objective.is_idle(j) else given[j]
        enter(&self.objective.region, self.trial.theta, self.at.theta)
        return self.arrive()

    cdef int start_plainly(self) except -1 nogil:
        """Give each column a like share of the data, unless the start in hand is better."""
        # A prediction that is all but 0 costs little, yet takes long to climb away from.
        cdef double other = self.at.value if self.at.optimality < 1e9 else INFINITY
        cdef Py_ssize_t j
        if other < INFINITY:
            copy(self.saved, self.at.theta, self.p)
        for j in range(self.p):
            self.at.theta[j] = self.objective.typical[j] if self.objective.pull[j] > 0 else 0
        self.start_from(self.at.theta)
        return self.return_to_saved() if other < self.at.value else 0

    cdef int try_plain_starts(self) except -1 nogil:
        """Move to the plain start, or to the lower bounds, if either is better."""
        cdef double value = self.at.value
        self.at.optimality = 0
        self.start_plainly()
        if not self.objective.has_barrier:
            value = self.at.value
            copy(self.saved, self.at.theta, self.p)
            fill(self.at.theta, 0, self.p)
            self.start_from(self.at.theta)
            if not self.at.value < value:
                self.return_to_saved()
        return 0

    cdef int return_to_saved(self) except -1 nogil:
        copy(self.at.theta, self.saved, self.p)
        return self.arrive()

    cdef int widen(self) except -1 nogil:
        """Go back to the whole of X, and to a gradient from it."""
        if self.objective.narrowed or not self.at.exact:
            self.objective.narrow_to(NULL)
            self.arrive()
        return 0

    cdef void begin_run(self) noexcept nogil:
        self.best_value, self.best_optimality, self.least_possible = INFINITY, INFINITY, -INFINITY
        self.next_rounding = 0
        # A start need not be found to the last digit.
        self.at.rounding = 1e-14 * self.objective.unit if self.objective.relaxed else 0
        self.note_progress()

    cdef void note_progress(self) noexcept nogil:
        self.least_possible = max(self.least_possible, self.at.value - self.at.gap)
        self.n_idle, self.measured = self.n_idle + 1, False
        if self.at.value < self.best_value or self.at.optimality < 0.9 * self.best_optimality:
            self.n_idle = 0
        self.best_optimality = min(self.best_optimality, self.at.optimality)
        if self.at.value < self.best_value:
            self.best_value = self.at.value
            copy(self.saved, self.at.theta, self.p)

    cdef int prove_more(self) except -1 nogil:
        """Tighten the gap by the curvature of rows with one entry: priors, ridges and the like."""
        cdef Py_ssize_t j
        if not self.objective.has_singletons:
            return 0
        self.objective.separable(self.curvature, self.stiffness)
        tighten(self.objective, &self.at, self.curvature, self.stiffness)
        for j in range(self.p):
            if not self.curvature[j] > 0 and self.objective.lower[j] < self.objective.upper[j]:
                return 0
        self.unique = UNIQUE
        return 0

    cdef int settle_on_bounds(self, const double* diagonal, double tol) except -1 nogil:
        """Put on its bound each coefficient that the gradient holds against it, if that is free.

        `diagonal` is about that of the Hessian, or NULL.
        """
        cdef const Region* region = &self.objective.region
        cdef double slope, distance, edge
        cdef double limit = self.at.value + 0.1 * allowance(self.objective, &self.at, tol)
        cdef bint moved = False
        cdef Py_ssize_t j
        copy(self.saved, self.at.theta, self.p)
        for j in range(self.p):
            slope = self.at.gradient[j] + self.at.shift
            edge = region.lower[j] if slope > 0 else region.upper[j]
            distance = fabs(self.at.theta[j] - edge)
            if 0 < distance < 1e-3 * self.objective.typical[j]:
                if not diagonal:
                    self.objective.diagonal(self.curvature)
                    diagonal = self.curvature
                if distance * diagonal[j] <= fabs(slope):
                    self.at.theta[j], moved = edge, True
        if moved:
            tidy_total(region, self.at.theta)
            self.arrive()
        return 0 if self.at.value <= limit else self.return_to_saved()

    cdef int conclude(self, bint converged, bint thorough, double tol) except -1 nogil:
        """End on the best point, with the best gap. True if that gap proves convergence."""
        if not converged and self.at.value > self.best_value:
            self.return_to_saved()
        if not converged and thorough:
            self.try_plain_starts()
        cdef double allowed = allowance(self.objective, &self.at, tol)
        if self.at.gap > allowed and (self.objective.pass_cost > 1e3 or self.objective.signed):
            self.prove_more()
        cdef double rounding = 1e-14 * (fabs(self.at.value) + self.objective.unit)
        self.at.gap = min(self.at.gap, max(self.at.value - self.least_possible, 0.0) + rounding)
        if self.objective.precision > DBL_EPSILON or self.objective.signed and (
            self.at.rounding or not converged
        ):
            self.measure_rounding()
            self.at.gap += self.at.rounding
            if not converged and DBL_EPSILON * self.at.size > 1e-6 * self.objective.unit > 0:
                self.at.gap = INFINITY  # the curvature itself is in doubt, as under an exponential
        return self.at.gap <= allowed
