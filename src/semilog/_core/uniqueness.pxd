from semilog._core.box_qp cimport BoxQP
from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Arena
from semilog._core.method cimport Uniqueness
from semilog._core.objective cimport Objective


cdef struct Cone:  # scratch memory, taken on first use
    double* lower
    double* upper
    double* zeros
    double* pull
    double* sizes


cdef Uniqueness by_counting(Objective objective, const Iterate* at, bint converged) noexcept nogil
cdef int by_search(BoxQP qp, const Iterate* at, Cone* cone, Arena arena) except -2 nogil
