from semilog._core.term cimport Term


cdef class RemoteTerm(Term):
    cdef object session
    cdef Py_ssize_t p
