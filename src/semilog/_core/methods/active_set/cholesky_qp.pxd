from semilog._core.methods.active_set.box_qp cimport BoxQP, Side
from semilog._core.methods.active_set.free_factor cimport FreeFactor
from semilog._core.runtime.memory cimport Spacer


cdef class CholeskyQP(BoxQP):
    cdef FreeFactor free
    cdef double* step  # of each free coefficient
    cdef double* direction  # for `stretch`, with its product
    cdef double* product
    cdef double most_steps, least_slope
    cdef double least_eigenvalue  # of the scaled H when it was examined; 0 if it is singular
    cdef bint block_pivoting
    cdef Spacer spacer

    cdef int examine(self) except -1 nogil
    cdef void start_at(self, const double* theta) noexcept nogil
    cdef void start_at_multiple(self, const double* theta) noexcept nogil
    cdef void start_at_vertex(self) noexcept nogil
    cdef void measure_moves(self) noexcept nogil
    cdef int update_gradient(self) except -1 nogil
    cdef int find_step(self) except -1 nogil
    cdef double clear_violation(self, Py_ssize_t j) noexcept nogil
    cdef void hold(self, Py_ssize_t position, Side side) noexcept nogil
    cdef int pivot_blocks(self) except -1 nogil
    cdef int pivot_singly(self) except -1 nogil
    cdef bint step_to_first_bound(self, Py_ssize_t newest) noexcept nogil
    cdef int stretch(self) except -1 nogil
    cdef double ridge_leftover(self) noexcept nogil
    cdef double pricing_leftover(self) noexcept nogil
    cdef double leftover(self, double linear, double curved) noexcept nogil
