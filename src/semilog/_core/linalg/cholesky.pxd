from semilog._core.runtime.abi cimport Band, Lapack
from semilog._core.runtime.threads cimport Watch

cdef const Lapack* lapack

cdef int hold_lapack() except -1 with gil
cdef int release_lapack() except -1 with gil
cdef Band band_shape(Py_ssize_t n, Py_ssize_t bandwidth) noexcept nogil
cdef int cholesky(Band* A, int threads, Watch* watch) except -1 nogil
cdef void substitute(const Band* L, double* x) noexcept nogil
cdef void mirror(Band* A) noexcept nogil


cdef inline Py_ssize_t band_size(const Band* A) noexcept nogil:
    return (A.n - 1) * A.stride + A.n if A.n else 0
