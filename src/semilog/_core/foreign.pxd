from semilog._core.matrix cimport Matrix
from semilog._core.term cimport Term


cdef class OperatorMatrix(Matrix):
    cdef object products, error


cdef class RemoteTerm(Term):
    cdef object remote
    cdef Py_ssize_t p
