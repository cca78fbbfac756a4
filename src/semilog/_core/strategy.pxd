from semilog._core.descent cimport Descent
from semilog._core.interior cimport Interior
from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Arena, Spacer
from semilog._core.newton cimport Newton
from semilog._core.objective cimport Objective
from semilog._core.quasi_newton cimport QuasiNewton
from semilog._core.system cimport Layout


cdef enum Route:
    NO_ROUTE
    BY_DESCENT
    ACTIVE_SET
    INTERIOR
    MATRIX_FREE
    BY_QR


cdef class Strategy:
    cdef Objective objective
    cdef Arena arena
    cdef Descent descent
    cdef Newton newton
    cdef Interior interior
    cdef QuasiNewton quasi_newton
    cdef Layout layout, ordered_layout
    cdef double costs[6]  # by route; infinite once it has been tried, or if it cannot fit
    cdef bint ordered, is_wide
    cdef Route route, forced
    cdef Route main_route  # the one to take once descent has come close
    cdef Py_ssize_t n_steps, next_review
    cdef double last_value, last_gain, next_ordering
    cdef Spacer spacer

    cdef void reset(self, Route forced) noexcept nogil
    cdef double interior_cost(self, Py_ssize_t reach, Py_ssize_t n_border) noexcept nogil
    cdef Route cheapest(self) noexcept nogil
    cdef void* enter(self, Route route) except NULL nogil
    cdef int create(self, Route route) except -1 with gil
    cdef int find_order(self, double budget) except -1 with gil
    cdef int review(self, const Iterate* at, double tol) except -1 nogil
    cdef int should_factor(self, double gain, double allowed) except -1 nogil
    cdef bint has_surer_route(self) noexcept nogil
    cdef int fallback(self) except -1 nogil
