from semilog._core.memory cimport Spacer
from semilog._core.model cimport Field, Model
from semilog._core.term cimport RowTerm


cdef class FieldTerm(RowTerm):
    cdef Model model

    cdef double* buffer_for(self, const Field* field) except? NULL


cdef class DataTerm(FieldTerm):
    cdef double* target
    cdef double* weight
    cdef double* base
    cdef double* low
    cdef double* high
    cdef double* movable
    cdef double* counted
    cdef const double* true_weight
    cdef double total_weight, squares  # of the targets, under a loss of the difference
    cdef Spacer spacer

    cdef int drop_invalid(self, const double* upper) except -1 nogil
    cdef void measure(self) noexcept nogil


cdef class PriorTerm(FieldTerm):
    cdef double* target
    cdef double* weight
    cdef Spacer spacer


cdef class PenaltyTerm(FieldTerm):
    cdef double* weight
    cdef Spacer spacer
