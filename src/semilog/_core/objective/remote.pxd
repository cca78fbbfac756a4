from semilog._core.objective.term cimport Term


cdef class RemoteTerm(Term):
    cdef object session
    cdef Py_ssize_t p
