from semilog._core.matrix.base cimport Matrix
from semilog._core.matrix.sandwich cimport Sandwich
from semilog._core.methods.interior.band_system cimport System
from semilog._core.objective.objective cimport DENSE, SIGNED, TOTAL
from semilog._core.runtime.abi cimport Band


cdef enum:
    WIDE_SUPPORTS = TOTAL | SIGNED | DENSE


cdef class WideSystem(System):
    cdef Matrix matrix, transposed
    cdef Sandwich sandwich
    cdef Band rows
    cdef double* added  # D
    cdef double* per_added
    cdef double* root  # sqrt(C)
    cdef double* scaled
    cdef double* image
    cdef double* residual
    cdef double* given

    cdef void solve_roughly(self, double* v) noexcept nogil
