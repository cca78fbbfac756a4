"""Reading y and the options where the caller holds them, one problem of a batch at a time."""

cimport numpy as cnp

from semilog._core.runtime.memory cimport copy, fill

cnp.import_array()


cdef extern from * nogil:
    void __builtin_prefetch(const void* address, int writing, int cache)


cdef enum:
    LINE = 8  # doubles in a cache line


cdef Field field_of(object array) except *:
    """`array` is None, or aligned float32 or float64 with up to two dimensions."""
    cdef Field field = Field(NULL, 0, 0, False)
    if array is None:
        return field
    cdef cnp.ndarray values = <cnp.ndarray?>array
    cdef int ndim = cnp.PyArray_NDIM(values)
    field.data = <const char*>cnp.PyArray_DATA(values)
    field.single = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT
    if ndim > 0:
        field.step = cnp.PyArray_STRIDE(values, 0)
    if ndim > 1:
        field.problem_step = cnp.PyArray_STRIDE(values, 1)
    return field


cdef bint is_everywhere(object array, double value) except -1:
    """Whether every entry has this value. It stops at the first that has not."""
    cdef Field field = field_of(array)
    cdef Py_ssize_t i, k
    cdef const char* entry
    cdef int ndim = cnp.PyArray_NDIM(<cnp.ndarray>array)
    for i in range(cnp.PyArray_DIM(<cnp.ndarray>array, 0) if ndim else 1):
        for k in range(cnp.PyArray_DIM(<cnp.ndarray>array, 1) if ndim > 1 else 1):
            entry = field.data + i * field.step + k * field.problem_step
            if ((<const float*>entry)[0] if field.single else (<const double*>entry)[0]) != value:
                return False
    return True


cdef const double* read(
    const Field* field, Py_ssize_t problem, Py_ssize_t n, double* buffer
) noexcept nogil:
    """One problem's values: in place where they are contiguous float64, and else in `buffer`."""
    if not field.data:
        return NULL
    cdef const char* first = field.data + problem * field.problem_step
    cdef Py_ssize_t i, step = field.step
    if field.single:
        for i in range(n):
            buffer[i] = (<const float*>(first + i * step))[0]
    elif step == sizeof(double):
        return <const double*>first
    else:
        for i in range(n):
            buffer[i] = (<const double*>(first + i * step))[0]
        if field.problem_step == sizeof(double):  # problems share lines, so fetch those of the next
            i = problem % LINE
            while i < n:
                __builtin_prefetch(first + i * step + LINE * sizeof(double), 0, 2)
                i += LINE
    return buffer


cdef void read_into(
    const Field* field, Py_ssize_t problem, Py_ssize_t n, double default, double* out
) noexcept nogil:
    if field.data:
        copy(out, read(field, problem, n, out), n)
    else:
        fill(out, default, n)
