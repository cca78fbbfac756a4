from semilog._core.runtime.memory cimport Arena
from semilog._core.objective.objective cimport Objective
from semilog._core.objective.row_term cimport RowTerm


cdef struct Entry:
    int column  # -1 before the first entry of each row
    float value


cdef class Correlations:
    cdef Objective objective
    cdef Py_ssize_t p, capacity, size
    cdef double pairs
    cdef Entry* entries
    cdef unsigned* places  # of each column's entries
    cdef Py_ssize_t* starts  # of each column in `places`

    cdef int gather(self, const double* scale, Arena arena) except -1 nogil
    cdef void append(self, RowTerm term, const double* scale) noexcept nogil
    cdef Py_ssize_t add_row(self, Py_ssize_t j, float* row) noexcept nogil
    cdef void clear_row(
        self, Py_ssize_t j, Py_ssize_t additions, float* row, Entry* best
    ) noexcept nogil
