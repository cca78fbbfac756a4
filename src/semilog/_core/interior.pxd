from semilog._core.iterate cimport Iterate
from semilog._core.method cimport Method
from semilog._core.system cimport System


cdef struct Wall:
    # The lower or the upper bounds. A coefficient that has no such bound has a dual of 0.
    double sign
    const double* bound
    double* dual
    double* per_slack
    double* aim  # what each slack * dual should become
    double* dual_step


cdef class Interior(Method):
    cdef System system
    cdef Wall walls[2]
    cdef int n_walls, n_steps
    cdef Py_ssize_t n_pairs
    cdef double* extra
    cdef double* step
    cdef double* tether
    cdef double centre, shift, primal_length, dual_length

    cdef int move_inside(self, Iterate* at) except -1 nogil
    cdef double linearise(self, const Iterate* at) noexcept nogil
    cdef double find_step(self, const Iterate* at, double centre) noexcept nogil
    cdef double lone_gain(self, const Iterate* at) noexcept nogil
    cdef double aim(self, const Iterate* at, double complementarity) noexcept nogil
