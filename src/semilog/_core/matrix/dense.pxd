from semilog._core.runtime.abi cimport Entries, Lines
from semilog._core.matrix.base cimport Matrix
from semilog._core.runtime.memory cimport Arena


cdef class DenseMatrix(Matrix):
    cdef object held
    cdef Arena arena
    cdef const double* data
    cdef Lines lines
    cdef bint by_column

    cdef int take_array(self, object array) except -1
    cdef int take_columns(self, list columns) except -1
    cdef const double* from_row(self, Py_ssize_t start) noexcept nogil
    cdef void times(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* v, double* out
    ) noexcept nogil
