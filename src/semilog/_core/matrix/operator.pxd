from semilog._core.matrix.base cimport Matrix


cdef object owned(const double* values, Py_ssize_t n)


cdef class OperatorMatrix(Matrix):
    cdef object products, error, last
    cdef Matrix dense
