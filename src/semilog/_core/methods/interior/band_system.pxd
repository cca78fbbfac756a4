from semilog._core.objective.feasible cimport Inverse
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.abi cimport Band
from semilog._core.runtime.memory cimport Arena


cdef class System(Inverse):
    cdef Objective objective
    cdef double ridge

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef int factor(self, const double* extra, double* diagonal) except -1 nogil


cdef class BandSystem(System):
    cdef object order_array
    cdef list matrices
    cdef const Py_ssize_t* order
    cdef void** reordered
    cdef Band band, corner
    cdef double* border
    cdef double* solved_border
    cdef double* permuted
    cdef double* unit_vector
    cdef double* column

    cdef Py_ssize_t index(self, Py_ssize_t position) noexcept nogil
    cdef int factor_border(self, const double* extra, double* diagonal) except -1 nogil
