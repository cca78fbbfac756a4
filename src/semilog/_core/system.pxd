from semilog._core.abi cimport Band
from semilog._core.memory cimport Arena
from semilog._core.objective cimport Objective


cdef class Layout:
    cdef readonly Py_ssize_t reach, n_border
    cdef object order_array, matrices
    cdef const Py_ssize_t* order
    cdef void* reordered[3]


cdef class System:
    cdef Objective objective
    cdef Layout layout
    cdef Py_ssize_t p
    cdef double ridge
    cdef Band band, corner
    cdef double* border
    cdef double* solved_border
    cdef double* work
    cdef double* column
    cdef double* ones

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef Py_ssize_t index(self, Py_ssize_t position) noexcept nogil
    cdef int factor(self, const double* extra, double* diagonal) except -1 nogil
    cdef void prepare_total(self) noexcept nogil
    cdef int factor_border(self, const double* extra, double* diagonal) except -1 nogil
    cdef void divide(self, double* x) noexcept nogil
    cdef double solve(self, double* x, double shortfall) noexcept nogil
