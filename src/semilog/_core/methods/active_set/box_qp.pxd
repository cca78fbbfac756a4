from semilog._core.objective.feasible cimport FeasibleSet
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.memory cimport Arena


cdef enum Side:
    FREE
    AT_LOWER
    AT_UPPER
    BETWEEN  # held off its bounds


cdef enum Finding:
    FAILED
    SOLVED
    FLAT


cdef class BoxQP:
    cdef Objective objective
    cdef Py_ssize_t p
    # The problem in hand.
    cdef void* feasible
    cdef const double* lower
    cdef const double* upper
    cdef const double* centre
    cdef const double* centre_gradient
    cdef double flat  # the curvature at which to stop with FLAT, or 0
    # Its answer.
    cdef double* x
    cdef double* move  # x - centre, with the digits of a step too small to change x
    cdef double* gradient  # of the model at x
    cdef double* multiplier  # of the equalities
    cdef const double* diagonal  # of H; never 0
    cdef signed char* side
    cdef bint* barred  # from being freed again, as only rounding wanted that

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef int refresh(self) except -1 nogil
    cdef int solve(self, const double* centre, const double* gradient) except -1 nogil
    cdef int find_flat(
        self, FeasibleSet cone, const double* zeros, const double* pull
    ) except -1 nogil
    cdef int flatten(self) except -1 nogil
    cdef double decrease(self) noexcept nogil
    cdef void pose(
        self, FeasibleSet feasible, const double* centre, const double* gradient, double flat
    ) noexcept nogil
    cdef bint is_flat(self) noexcept nogil


cdef inline Side side_at(BoxQP qp, Py_ssize_t j, double x) noexcept nogil:
    return AT_LOWER if x <= qp.lower[j] else AT_UPPER if x >= qp.upper[j] else BETWEEN


cdef inline void hold_at(BoxQP qp, Py_ssize_t j, Side side) noexcept nogil:
    qp.side[j], qp.x[j] = side, qp.lower[j] if side == AT_LOWER else qp.upper[j]
    qp.move[j] = qp.x[j] - qp.centre[j]


cdef inline double room_along(BoxQP qp, Py_ssize_t j, double step) noexcept nogil:
    return qp.x[j] - qp.lower[j] if step < 0 else qp.upper[j] - qp.x[j]


cdef inline void advance(BoxQP qp, Py_ssize_t j, double step) noexcept nogil:
    qp.move[j] += step
    qp.x[j] = min(max(qp.centre[j] + qp.move[j], qp.lower[j]), qp.upper[j])


cdef inline double dual_violation(BoxQP qp, Py_ssize_t j) noexcept nogil:
    """How hard the model pulls a held coefficient away; negative if a bound holds it."""
    if qp.side[j] == FREE or qp.lower[j] == qp.upper[j]:
        return 0
    cdef double slope = qp.gradient[j] + qp.multiplier[j]
    return slope if qp.side[j] == AT_UPPER or qp.side[j] == BETWEEN and slope > 0 else -slope
