from semilog._core.matrix.csr cimport CsrMatrix
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport COUPLING, SIGNED, Objective
from semilog._core.runtime.memory cimport Arena


cdef enum:
    WORKING_SET_SUPPORTS = SIGNED | COUPLING


cdef class WorkingSet:
    cdef Objective objective
    cdef Arena arena
    cdef CsrMatrix narrow
    cdef Py_ssize_t p, size, unchecked
    cdef double* kept  # 1 for each column that the copy has
    cdef double* wanted  # and that it should have
    cdef bint active

    cdef int reset(self) except -1 nogil
    cdef Py_ssize_t choose(self, const Iterate* at) noexcept nogil
    cdef int review(self, const Iterate* at) except -1 nogil
    cdef void plan(self, bint exact) noexcept nogil
    cdef void complete(self, const double* known, double* partial) noexcept nogil
