from semilog._core.methods.method cimport Method
from semilog._core.objective.iterate cimport Iterate


cdef int search(
    Method method, Iterate* at, Iterate* trial, double rounding, bint trusted
) except -1 nogil
