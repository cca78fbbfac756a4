from semilog._core.matrix.base cimport Matrix
from semilog._core.runtime.abi cimport Band
from semilog._core.runtime.memory cimport Arena
from semilog._core.runtime.threads cimport Watch


cdef struct Share:  # what one thread owns
    double* sums  # its own copy of the output
    double* scratch


cdef class Sandwich:
    cdef Arena arena
    cdef int threads
    cdef Share* shares
    cdef Py_ssize_t copy_size
    # The call under way.
    cdef void* matrix
    cdef const double* weights
    cdef Band* out
    cdef Py_ssize_t start, stop
    cdef bint by_rows

    cdef int add(
        self, Matrix matrix, const double* weights, Band* out, Watch* watch
    ) except -1 nogil
    cdef int sweep(self, Matrix matrix, Watch* watch) except -1 nogil
    cdef int allocate(self, Matrix matrix, int parts) except -1 nogil
    cdef void add_part(self, int k, int parts) noexcept nogil
