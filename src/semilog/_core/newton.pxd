from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Spacer
from semilog._core.method cimport Method
from semilog._core.orthogonal cimport OrthogonalQP
from semilog._core.quadratic cimport Quadratic


cdef class Newton(Method):
    cdef Quadratic model
    cdef OrthogonalQP orthogonal
    cdef void* qp  # the one of those in use
    cdef bint primed, stale, held_back, by_qr, starts_by_qr, solved
    cdef int n_steps
    cdef double trust, drift, rise, decrease, contraction, step_size, least
    cdef double refresh_passes  # what a new Hessian costs
    cdef double step_cost
    cdef Spacer spacer

    cdef int prepare(self) except -1 nogil
    cdef int first_hessian(self) except -1 nogil
    cdef int fit_linearised(self, Iterate* at) except -1 nogil
    cdef void remove_bias(self, Iterate* at) noexcept nogil
    cdef int use_qr(self, double budget) except -1 nogil
    cdef double patience(self) noexcept nogil
    cdef double steps_left(self, double optimality) noexcept nogil
    cdef double ridge_hides(self) noexcept nogil
    cdef double pricing_hides(self) noexcept nogil
    cdef bint is_settled(self, const Iterate* at, double tol) noexcept nogil
