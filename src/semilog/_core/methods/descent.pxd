from semilog._core.methods.method cimport Method
from semilog._core.objective.objective cimport COUPLING, DENSE, OPERATOR, REMOTE, SIGNED, TOTAL
from semilog._core.runtime.memory cimport Spacer


cdef enum:
    DESCENT_SUPPORTS = TOTAL | SIGNED | DENSE | OPERATOR | REMOTE | COUPLING


cdef class Descent(Method):
    cdef double* metric
    cdef double* floor
    cdef double length
    cdef Spacer spacer
