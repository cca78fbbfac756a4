from libc.math cimport INFINITY

from semilog._core.abi cimport Change, Columns
from semilog._core.objective cimport Objective


cdef struct Iterate:
    double* theta
    double* gradient
    double value
    Change change  # from the iterate before
    bint exact  # False if the gradient of some columns at 0 is stale; then nothing is proved
    # Set by `assess`.
    double shift  # the total's multiplier: gradient + shift is 0 off the bounds at the minimum
    double optimality
    double gap
    double slack  # `gap`, supposing where need be that the minimiser is of ordinary size


cdef int evaluate(Objective objective, Iterate* at) except -1 nogil
cdef void assess(Objective objective, Iterate* at) noexcept nogil
cdef void tighten(
    Objective objective, Iterate* at, const double* curvature, const double* stiffness
) noexcept nogil


cdef inline Columns columns_of(Objective objective, const Iterate* at) noexcept nogil:
    return Columns(objective.p, at.theta, at.gradient, at.shift, objective.lower, objective.upper,
                   INFINITY, NULL, NULL)


cdef inline double allowance(Objective objective, const Iterate* at, double tol) noexcept nogil:
    """How far above the minimum a converged loss may be."""
    return tol * max(at.value - objective.floor, 0.0) + 1e-14 * objective.unit
