# A point, and what is known about it.

from libc.math cimport INFINITY

from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.abi cimport Change, Columns


cdef struct Iterate:
    double* theta
    double* gradient
    double value
    Change change  # from the iterate before
    bint exact  # False if the gradient of some columns at 0 is stale; then nothing is proved
    # The solver's certificate sets the rest.
    const double* multiplier  # of the equalities; NULL if there are none
    double size  # scale . theta
    double optimality
    double gap
    double heuristic_gap  # without rounding, and supposing that the minimiser is of ordinary size


cdef inline int evaluate(Objective objective, Iterate* at) except -1 nogil:
    objective.evaluate(at.theta, at.gradient, &at.change)
    at.value, at.exact = at.change.value, not objective.narrowed
    return 0


cdef inline double multiplier_at(const Iterate* at, Py_ssize_t j) noexcept nogil:
    return at.multiplier[j] if at.multiplier else 0


cdef inline double slope_at(const Iterate* at, Py_ssize_t j) noexcept nogil:
    return at.gradient[j] + multiplier_at(at, j)


cdef inline Columns columns_of(Objective objective, const Iterate* at) noexcept nogil:
    return Columns(objective.p, at.theta, at.gradient, at.multiplier, objective.feasible.lower,
                   objective.feasible.upper, INFINITY, NULL, NULL)
