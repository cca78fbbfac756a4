from semilog._core.face cimport Face
from semilog._core.memory cimport Arena, Spacer
from semilog._core.objective cimport Objective


cdef enum Side:
    FREE
    AT_LOWER
    AT_UPPER


cdef class Quadratic:
    cdef Objective objective
    cdef Face face
    cdef Py_ssize_t p
    cdef const double* centre  # the model is its gradient here, with the face's Hessian
    cdef const double* centre_gradient
    cdef double* x
    cdef double* gradient  # of the model, at x
    cdef double* move  # x - centre
    cdef double* step  # of each member of the face
    cdef signed char* side
    cdef bint* barred
    cdef double shift, most_steps, rounding
    cdef bint bold
    cdef Spacer spacer

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef void free_all(self) noexcept nogil
    cdef void start_at(self, const double* theta) noexcept nogil
    cdef void start_at_vertex(self) noexcept nogil
    cdef int solve(self, const double* centre, const double* gradient) except -1 nogil
    cdef void measure_moves(self) noexcept nogil
    cdef int update_gradient(self) except -1 nogil
    cdef int find_step(self) except -1 nogil
    cdef double pressure(self, Py_ssize_t j) noexcept nogil
    cdef void hold(self, Py_ssize_t position, Side side) noexcept nogil
    cdef int exchange(self) except -1 nogil
    cdef int walk(self) except -1 nogil
    cdef int stretch(self) except -1 nogil
    cdef bint step_to_first_bound(self, Py_ssize_t newest) noexcept nogil
