from semilog._core.abi cimport Csr
from semilog._core.matrix cimport Matrix


cdef class CsrMatrix(Matrix):
    cdef readonly object data, indices, indptr
    cdef readonly bint in_range, canonical
    cdef Csr csr
    cdef Py_ssize_t singletons
    cdef double pairs


cdef inline Py_ssize_t index_at(const void* indices, bint wide, Py_ssize_t k) noexcept nogil:
    return (<const long long*>indices)[k] if wide else (<const int*>indices)[k]
