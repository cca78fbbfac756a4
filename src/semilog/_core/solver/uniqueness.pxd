from semilog._core.methods.active_set.box_qp cimport BoxQP
from semilog._core.objective.feasible cimport FeasibleSet
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport Objective
from semilog._core.solver.outcome cimport Uniqueness


cdef Uniqueness by_counting(Objective objective, const Iterate* at, bint converged) noexcept nogil


cdef class FlatSearch:
    cdef Objective objective
    cdef FeasibleSet cone
    cdef double* zeros
    cdef double* pull
    cdef double* sizes

    cdef int run(self, BoxQP qp, const Iterate* at) except -2 nogil
    cdef void find_cone(self, BoxQP qp, const Iterate* at) noexcept nogil
    cdef bint set_pull(self, BoxQP qp, bint off_bounds) noexcept nogil
    cdef int is_confirmed(self, BoxQP qp, const Iterate* at) except -1 nogil
