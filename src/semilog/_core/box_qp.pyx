"""Newton's model over a feasible region: minimise g . d + d' H d / 2, for x = centre + d."""

cimport cython
from libc.math cimport fabs

from semilog._core.dispatch cimport kernels
from semilog._core.memory cimport clip
from semilog._core.objective cimport Objective
from semilog._core.region cimport Region


@cython.no_gc
cdef class BoxQP:
    def __cinit__(self, Objective objective not None):
        self.objective, self.p = objective, objective.p

    cdef int refresh(self) except -1 nogil:
        """Take H at the point last evaluated."""
        return 0

    cdef int solve(self, const double* centre, const double* gradient) except -1 nogil:
        """Leave the minimum over the objective's region in `x`, or return FAILED."""
        return FAILED

    cdef int find_flat(
        self, const Region* cone, const double* zeros, const double* pull
    ) except -1 nogil:
        """After `solve`, minimise over a cone with `pull` for g, stopping at a FLAT `move`."""
        return FAILED

    cdef int flatten(self) except -1 nogil:
        """Take out of a flat `move` what rounding in H has put in. False if it cannot."""
        return False

    cdef double decrease(self) noexcept nogil:
        cdef double decrease = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            decrease -= self.move[j] * (
                0.5 * (self.centre_gradient[j] + self.gradient[j]) + self.shift
            )
        return decrease

    cdef bint is_flat(self) noexcept nogil:
        """At the minimum on a face through the centre, -g . d is the curvature d' H d."""
        return self.flat > 0 and (
            fabs(kernels.dot(self.centre_gradient, self.move, NULL, self.p))
            < self.flat * kernels.dot(self.move, self.move, self.diagonal, self.p)
        )

    cdef void hold_at(self, Py_ssize_t j, Side side) noexcept nogil:
        self.side[j] = side
        self.x[j] = self.region.lower[j] if side == AT_LOWER else self.region.upper[j]
        self.move[j] = self.x[j] - self.centre[j]

    cdef double room(self, Py_ssize_t j, double step) noexcept nogil:
        """How far x[j] can go in the direction of `step`."""
        return self.x[j] - self.region.lower[j] if step < 0 else self.region.upper[j] - self.x[j]

    cdef void advance(self, Py_ssize_t j, double step) noexcept nogil:
        self.move[j] += step
        self.x[j] = clip(self.centre[j] + self.move[j], self.region.lower[j], self.region.upper[j])

    cdef double violation(self, Py_ssize_t j) noexcept nogil:
        """How hard the model pulls a held coefficient away; negative if a bound holds it."""
        if self.side[j] == FREE or self.region.lower[j] == self.region.upper[j]:
            return 0
        cdef double slope = self.gradient[j] + self.shift
        if self.side[j] == BETWEEN:
            return fabs(slope)
        return slope if self.side[j] == AT_UPPER else -slope
