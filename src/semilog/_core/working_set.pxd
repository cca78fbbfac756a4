from semilog._core.csr cimport CsrMatrix
from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Arena
from semilog._core.objective cimport Objective


cdef class WorkingSet:
    cdef Objective objective
    cdef Arena arena
    cdef CsrMatrix narrow
    cdef Py_ssize_t p, size, unchecked
    cdef double* kept
    cdef double* wanted
    cdef bint active

    cdef int reset(self) except -1 nogil
    cdef Py_ssize_t choose(self, const Iterate* at) noexcept nogil
    cdef int review(self, const Iterate* at) except -1 nogil
    cdef int compact(self) except -1 nogil
    cdef void plan(self, bint exact) noexcept nogil
    cdef void complete(self, const double* known, double* partial) noexcept nogil
