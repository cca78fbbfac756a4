cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)  # any address will do


cdef struct Spacer:
    # It ends whatever one thread keeps writing, as another thread's may come next in memory and
    # must not share a cache line with it.
    char[64] unused


cdef class Arena:
    cdef void** newest  # of the small blocks
    cdef tuple arrays  # the newest large block, and then likewise those before
    cdef char* cursor
    cdef Py_ssize_t left, taken

    cdef void* take(self, Py_ssize_t size) except NULL nogil
    cdef double* doubles(self, Py_ssize_t n) except NULL nogil
    cdef int grow(self, Py_ssize_t size) except -1 nogil
    cdef void* large_block(self, Py_ssize_t size) except NULL with gil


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


cdef inline double scattered(Py_ssize_t k) noexcept nogil:
    """Entry k of a fixed vector that no structure is likely to be orthogonal to (Weyl's)."""
    return (1.7320508075688772 * (k + 1) * (k + 2)) % 1 - 0.5
