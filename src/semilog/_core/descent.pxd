from semilog._core.memory cimport Spacer
from semilog._core.method cimport Method


cdef class Descent(Method):
    cdef double* metric
    cdef double* weights
    cdef double* floor
    cdef double reach
    cdef Spacer spacer
