from semilog._core.methods.interior.band_system cimport System
from semilog._core.methods.method cimport Goal, Method
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport COUPLING, DENSE, OPERATOR, REMOTE, SIGNED, TOTAL


cdef enum:
    INTERIOR_SUPPORTS = TOTAL | SIGNED | DENSE | OPERATOR | REMOTE | COUPLING


cdef struct BoundDuals:
    # Of the lower or the upper bounds. A coefficient that has no such bound has a dual of 0.
    double sign
    const double* bound
    double* dual
    double* per_slack
    double* target  # what each slack * dual should become
    double* dual_step


cdef class Interior(Method):
    cdef System system
    cdef BoundDuals sides[2]
    cdef int n_sides, n_steps
    cdef Py_ssize_t n_pairs
    cdef bint is_inside
    cdef double* outside  # theta before it was moved inside
    cdef double* inside  # a point well inside, towards which it was moved
    cdef double* hessian_diagonal
    cdef double* extra  # what the barrier adds to that
    cdef double* slopes  # of the barrier problem
    cdef double* multiplier
    cdef double* step
    cdef double* damping
    cdef double mu  # the barrier parameter
    cdef double primal_length, dual_length

    cdef int use(self, System system) except -1
    cdef double linearise(self, const Iterate* at) noexcept nogil
    cdef double find_step(self, const Iterate* at, double mu) noexcept nogil
    cdef double next_mu(self, const Iterate* at, double complementarity) noexcept nogil
    cdef void inspect(self, const Iterate* at) noexcept nogil
