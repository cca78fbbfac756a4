from semilog._core.methods.active_set.cholesky_qp cimport CholeskyQP
from semilog._core.methods.active_set.qr_qp cimport QrQP
from semilog._core.methods.method cimport Goal, Method
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport (
    COUPLING, DENSE, OPERATOR, REMOTE, SIGNED, TOTAL, Objective,
)
from semilog._core.runtime.costs cimport qr_step_cost
from semilog._core.runtime.memory cimport Spacer


cdef enum:
    ACTIVE_SET_SUPPORTS = TOTAL | SIGNED | DENSE | OPERATOR | REMOTE | COUPLING
    QR_SUPPORTS = TOTAL | SIGNED | DENSE | OPERATOR | REMOTE | COUPLING


cdef class Newton(Method):
    cdef CholeskyQP cholesky
    cdef QrQP qr
    cdef void* qp  # the one of those in use
    cdef bint primed  # `start` has left a Hessian and a free set to begin with
    cdef bint solved  # `qp` holds its answer at the point last proposed from
    cdef bint stale  # H must be taken again
    cdef bint starts_by_qr
    cdef int n_steps
    cdef double drift, rise  # of curvatures: in all since H was taken, and in the last step
    cdef double contraction  # of the last step, in the norm of H
    cdef double refresh_passes  # what a new Hessian costs
    cdef Spacer spacer

    cdef void choose_qr(self, bint from_the_start) noexcept nogil
    cdef int use_cholesky(self) except -1 nogil
    cdef int use_qr(self, double budget) except -1 nogil
    cdef void* solve_by_qr(self, const Iterate* at, double budget) except? NULL nogil
    cdef double patience(self) noexcept nogil
    cdef void remove_bias(self, Iterate* at) noexcept nogil
    cdef void measure_step(self, const Iterate* at, const Goal* goal) noexcept nogil
    cdef int mend_lost_digits(self, const Iterate* at, const Goal* goal) except -1 nogil
    cdef double steps_left(self, double optimality) noexcept nogil


cdef inline double qr_cost(Objective objective) noexcept nogil:
    return qr_step_cost(&objective.size, objective.features & OPERATOR)
