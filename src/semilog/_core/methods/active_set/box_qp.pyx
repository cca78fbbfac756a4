"""Newton's model over a feasible set: minimise g . d + d' H d / 2, for x = centre + d."""

cimport cython
from libc.math cimport fabs

from semilog._core.objective.feasible cimport FeasibleSet
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, fill


@cython.no_gc
cdef class BoxQP:
    def __cinit__(self, Objective objective not None):
        self.objective, self.p = objective, objective.p

    cdef int allocate(self, Arena arena) except -1 nogil:
        self.move, self.gradient = arena.doubles(self.p), arena.doubles(self.p)
        self.multiplier, self.side = arena.doubles(self.p), <signed char*>arena.take(self.p)
        self.barred = <bint*>arena.take(self.p * sizeof(bint))
        self.x = arena.doubles(self.p)
        fill(self.multiplier, 0, self.p)
        return 0

    cdef int refresh(self) except -1 nogil:
        """Take H at the point last evaluated."""
        return 0

    cdef int solve(self, const double* centre, const double* gradient) except -1 nogil:
        """Leave the minimum over the objective's feasible set in `x`, or return FAILED."""
        return FAILED

    cdef int find_flat(
        self, FeasibleSet cone, const double* zeros, const double* pull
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
                0.5 * (self.centre_gradient[j] + self.gradient[j]) + self.multiplier[j]
            )
        return decrease

    cdef void pose(
        self, FeasibleSet feasible, const double* centre, const double* gradient, double flat
    ) noexcept nogil:
        self.feasible, self.lower, self.upper = <void*>feasible, feasible.lower, feasible.upper
        self.centre, self.centre_gradient, self.flat = centre, gradient, flat

    cdef bint is_flat(self) noexcept nogil:
        """At the minimum on a face through the centre, -g . d is the curvature d' H d."""
        return self.flat > 0 and (
            fabs(kernels.dot(self.centre_gradient, self.move, NULL, self.p))
            < self.flat * kernels.dot(self.move, self.move, self.diagonal, self.p)
        )
