from semilog._core.objective.field cimport Field
from semilog._core.objective.row_term cimport RowTerm
from semilog._core.objective.term cimport Term
from semilog._core.runtime.memory cimport Spacer


cdef class PriorTerm(RowTerm):
    cdef Field prior, prior_weight
    cdef double* target
    cdef double* weight
    cdef Spacer spacer


cdef class QuadraticTerm(RowTerm):
    cdef Field l2
    cdef double* weight
    cdef Spacer spacer


cdef class LinearTerm(Term):
    cdef Field l1
    cdef Py_ssize_t p
    cdef double* slopes
    cdef Spacer spacer


cdef dict PENALTIES
