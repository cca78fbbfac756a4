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
cdef double flat_excess(Objective objective, const Iterate* at) noexcept nogil


cdef inline Columns columns_of(Objective objective, const Iterate* at) noexcept nogil:
    return Columns(objective.p, at.theta, at.gradient, at.shift, objective.lower, objective.upper,
                   INFINITY, NULL, NULL)


cdef inline double allowance(Objective objective, const Iterate* at, double tol) noexcept nogil:
    """How far above the minimum a converged loss may be."""
    cdef double rounding = 1e-14 * objective.unit if objective.unit else 1e-280  # if y is all 0
    return tol * max(at.value - objective.floor, 0.0) + rounding


cdef inline double roaming(Objective objective, const Iterate* at) noexcept nogil:
    """How far a slope has to be supposed to last. One at rounding level is let off only where
    the active-set method, which can follow it further, is too costly to fall back on."""
    return 1 if at.optimality <= 1e-14 and objective.p > 200 else objective.roaming


cdef inline double looseness(Objective objective) noexcept nogil:
    """How far the gap may be taken to overstate an excess that nothing else shows. It charges
    the worst component of the gradient to all p columns, where such an excess lies in a few."""
    return min(max(objective.p / 10.0 - 10, 1.0), 1e3)
