from semilog._core.abi cimport Band
from semilog._core.objective cimport Objective
from semilog._core.system cimport System
from semilog._core.term cimport RowTerm


cdef class WideSystem(System):
    cdef RowTerm transposed
    cdef Band rows
    cdef double* added
    cdef double* root
    cdef double* image
    cdef double* residual
    cdef double* given

    cdef void apply_inverse(self, double* x) noexcept nogil


cdef double wide_cost(Objective objective) noexcept nogil
