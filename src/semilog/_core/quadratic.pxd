from semilog._core.box_qp cimport BoxQP, Side
from semilog._core.face cimport Face
from semilog._core.memory cimport Arena, Spacer


cdef class Quadratic(BoxQP):
    cdef Face face
    cdef double* step  # of each member of the face
    cdef double most_steps, rounding
    cdef bint bold
    cdef Spacer spacer

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef void free_all(self) noexcept nogil
    cdef void start_at(self, const double* theta) noexcept nogil
    cdef void start_at_vertex(self) noexcept nogil
    cdef void measure_moves(self) noexcept nogil
    cdef int update_gradient(self) except -1 nogil
    cdef int find_step(self) except -1 nogil
    cdef double pressure(self, Py_ssize_t j) noexcept nogil
    cdef void hold(self, Py_ssize_t position, Side side) noexcept nogil
    cdef int exchange(self) except -1 nogil
    cdef int walk(self) except -1 nogil
    cdef int stretch(self) except -1 nogil
    cdef bint step_to_first_bound(self, Py_ssize_t newest) noexcept nogil
