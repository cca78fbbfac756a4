from semilog._core.objective cimport Objective
from semilog._core.region cimport Region


cdef enum Side:
    FREE
    AT_LOWER
    AT_UPPER
    BETWEEN  # held off its bounds


cdef enum Finding:
    FAILED
    SOLVED
    FLAT


cdef class BoxQP:
    cdef Objective objective
    cdef Py_ssize_t p
    cdef const Region* region
    cdef const double* centre
    cdef const double* centre_gradient
    cdef double* x
    cdef double* move  # x - centre, with the digits of a step too small to change x
    cdef double* gradient  # of the model at x. Adding `shift` gives the bounds' multipliers.
    cdef double* diagonal  # of H; never 0
    cdef signed char* side
    cdef bint* barred
    cdef double shift
    cdef double flat  # the curvature at which to stop with FLAT, or 0

    cdef int refresh(self) except -1 nogil
    cdef int solve(self, const double* centre, const double* gradient) except -1 nogil
    cdef int find_flat(
        self, const Region* cone, const double* zeros, const double* pull
    ) except -1 nogil
    cdef int flatten(self) except -1 nogil
    cdef double decrease(self) noexcept nogil
    cdef bint is_flat(self) noexcept nogil
    cdef void hold_at(self, Py_ssize_t j, Side side) noexcept nogil
    cdef double room(self, Py_ssize_t j, double step) noexcept nogil
    cdef void advance(self, Py_ssize_t j, double step) noexcept nogil
    cdef double violation(self, Py_ssize_t j) noexcept nogil
