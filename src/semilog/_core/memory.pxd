cdef class Arena:
    cdef list blocks
    cdef char* cursor
    cdef Py_ssize_t left

    cdef int grow(self, Py_ssize_t size) except -1
    cdef void* take(self, Py_ssize_t size) except NULL nogil
    cdef double* doubles(self, Py_ssize_t n) except NULL nogil


cdef inline void fill(double* values, double value, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        values[i] = value


cdef inline void copy(double* target, const double* source, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        target[i] = source[i]


cdef inline double clip(double value, double low, double high) noexcept nogil:
    return min(max(value, low), high)
