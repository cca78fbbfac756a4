from semilog._core.objective.field cimport Field
from semilog._core.objective.model cimport RowLoss
from semilog._core.objective.row_term cimport RowTerm
from semilog._core.runtime.memory cimport Spacer


cdef struct Input:
    Field field
    double* buffer  # for values that cannot be read in place, or that are derived from them


cdef class DataTerm(RowTerm):
    cdef RowLoss loss
    cdef Input y, weights, noise_floor, offset, low, high
    cdef double* base  # the offset plus the noise floor
    cdef double* movable  # 1 for each column that may be positive
    cdef double* counted  # 1 for each row that counts
    cdef const double* true_weight
    cdef const double* true_offset
    cdef double total_weight, squares  # of the targets, under a loss of the difference
    cdef Spacer spacer

    cdef int drop_invalid(self, const double* upper) except -1 nogil
    cdef bint is_valid(self, Py_ssize_t i, bint stuck) noexcept nogil
    cdef void measure(self) noexcept nogil
    cdef void set_size(self, double size) noexcept nogil
