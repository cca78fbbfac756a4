cdef struct Field:
    # An option as the caller holds it: a scalar, a vector, or a column for each problem.
    const char* data  # NULL if it was not given
    Py_ssize_t step
    Py_ssize_t problem_step
    bint single  # float32


cdef Field field_of(object array) except *
cdef bint is_everywhere(object array, double value) except -1
cdef const double* read(
    const Field* field, Py_ssize_t problem, Py_ssize_t n, double* buffer
) noexcept nogil
cdef void read_into(
    const Field* field, Py_ssize_t problem, Py_ssize_t n, double default, double* out
) noexcept nogil
