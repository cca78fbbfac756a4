from semilog._core.runtime.abi cimport Csr
from semilog._core.matrix.base cimport Matrix
from semilog._core.runtime.memory cimport Arena


cdef class CsrMatrix(Matrix):
    cdef readonly object data, indices, indptr
    cdef readonly bint in_range, canonical
    cdef Csr csr
    cdef Py_ssize_t singletons
    cdef double pairs

    cdef int copy_columns(self, CsrMatrix whole, const double* kept, Arena arena) except -1 nogil
    cdef int own_structure(self) except -1


cdef inline Py_ssize_t index_at(const void* indices, bint wide, Py_ssize_t k) noexcept nogil:
    return (<const long long*>indices)[k] if wide else (<const int*>indices)[k]
