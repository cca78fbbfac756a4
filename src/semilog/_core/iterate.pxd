from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, fabs

from semilog._core.abi cimport Change, Columns
from semilog._core.objective cimport Objective


cdef struct Iterate:
    double* theta
    double* gradient
    double value
    Change change  # from the iterate before
    bint exact  # False if the gradient of some columns at 0 is stale; then nothing is proved
    double rounding  # what that hides of the loss, as last measured; 0 until it could matter
    # Set by `assess`.
    double shift  # the total's multiplier: gradient + shift is 0 off the bounds at the minimum
    double size  # scale . theta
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
    cdef double height = at.value - objective.floor - 1e-14 * fabs(objective.floor)
    return tol * max(height, 0.0) + at.rounding + DBL_MIN


cdef inline bint is_proved(Objective objective, const Iterate* at, double tol) noexcept nogil:
    """By the gap or, in a fit that is exact to rounding, by the loss's floor."""
    cdef double height = at.value - objective.floor + 1e-14 * fabs(objective.floor)
    return min(at.gap, 2 * height) <= allowance(objective, at, tol)


cdef inline double slope_noise(Objective objective, const Iterate* at) noexcept nogil:
    """About the least `slack` that rounding in the predictions allows."""
    return 16 * objective.precision * (at.size + objective.unit)


cdef inline double looseness(Objective objective) noexcept nogil:
    """How far the gap may be taken to overstate an excess that nothing else shows. It charges
    the worst component of the gradient to all p columns, where such an excess lies in a few."""
    return min(max(objective.p / 10.0 - 10, 1.0), 1e3)
