"""A point, and what its gradient proves about it.

By convexity F(t) >= F(theta) + g . (t - theta) for every t. The minimiser t lies in the region,
and also has pull . t <= F(theta) + intercept =: R, because F lies above that plane. Pricing this
constraint at any rho >= 0, and the total at any nu, leaves a bound that separates by column:

    F(theta) - min F <= rho (R - pull . theta) + sum_j max_t -(g_j + nu + rho pull_j) (t - theta_j)

with each t between its bounds. It needs no pass over X, and holds for every loss and option.
"""

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.abi cimport MAGNITUDES, Columns, Lines
from semilog._core.dispatch cimport kernels
from semilog._core.objective cimport Objective
from semilog._core.region cimport Region, room

cdef double ROUNDING = 16 * DBL_EPSILON  # of a sum, relative to the size of its terms


cdef int evaluate(Objective objective, Iterate* at) except -1 nogil:
    objective.evaluate(at.theta, at.gradient, &at.change)
    at.value, at.exact = at.change.value, not objective.narrowed
    return 0


cdef double total_multiplier(Objective objective, const Iterate* at) noexcept nogil:
    cdef const Region* region = &objective.region
    cdef double weight, weights = 0, weighted = 0, from_lower = -INFINITY, from_upper = INFINITY
    cdef Py_ssize_t j
    for j in range(region.p):
        weight = room(region, at.theta, j) / objective.scale[j]
        weights, weighted = weights + weight, weighted - weight * at.gradient[j]
        if at.theta[j] < region.upper[j]:
            from_lower = max(from_lower, -at.gradient[j])
        elif at.theta[j] > region.lower[j]:
            from_upper = min(from_upper, -at.gradient[j])
    if weights > 0:
        return weighted / weights
    return from_lower if from_lower > -INFINITY else from_upper


cdef double excess_bound(const Columns* columns, const double* pull, double limit) noexcept nogil:
    """The bound above, given pull . t <= limit; `pull` is NULL if there is no such plane."""
    cdef double price = (
        kernels.gap_price(columns, pull, limit) * (1 + 4 * DBL_EPSILON) if pull else 0
    )
    cdef double bound = kernels.gap_sum(columns, pull, price, ROUNDING)
    if price:
        bound += price * (
            limit * (1 + ROUNDING) - kernels.dot(pull, columns.theta, NULL, columns.p)
        )
    return bound if bound >= 0 else INFINITY  # NaN proves nothing


cdef void tighten(
    Objective objective, Iterate* at, const double* curvature, const double* stiffness
) noexcept nogil:
    """Set the gap, using the curvature of rows with one entry unless that is NULL."""
    cdef Columns columns = columns_of(objective, at)
    cdef double size = at.size
    cdef double rounding = 16 * objective.precision * (fabs(at.value) + size + objective.unit)
    cdef double height = max(at.value - objective.floor, 0.0)
    # The floor is a lower bound too. Rounding in the predictions adds to the root of the height.
    if objective.unit > 0:
        height += ROUNDING * size / objective.unit * (
            2 * sqrt(height) * sqrt(objective.unit) + ROUNDING * size
        )
    height += 0.5 * ROUNDING * (height + objective.unit) + (DBL_MIN if size else 0)
    cdef double steepness = 0
    if objective.model.low.data:  # against a wall of the box, the loss is far steeper than that
        kernels.dots(at.gradient, Lines(0, NULL), 1, objective.p, MAGNITUDES, at.theta,
                     &steepness, 0)
        height += ROUNDING * steepness
    columns.curvature, columns.stiffness = curvature, stiffness
    if objective.region.has_total:
        columns.ceiling = objective.region.total
    cdef double bound = excess_bound(
        &columns, NULL if objective.signed else objective.pull, at.value + objective.intercept
    )
    at.slack, at.gap = min(height, bound), min(height, rounding + bound)
    if bound >= height and (objective.signed or objective.n_unseen or objective.relaxed):
        size = (objective.unit or 1) + 2 * size  # the scale of an unseen column assumes that 1
        at.slack = min(height, excess_bound(&columns, objective.scale, size))
    if not at.exact:
        at.gap = height


cdef double flat_excess(Objective objective, const Iterate* at) noexcept nogil:
    """What the gradient could gain along a direction with no curvature, which no step would show.

    Such a direction trades coefficients against one another, so each moves by about its own size.
    This bounds a trade among four of them, and is twice the usual gain of a trade among all.
    """
    cdef Columns columns = columns_of(objective, at)
    cdef double unit = objective.unit + fabs(at.value)
    return 2 * unit * kernels.flat_gain(&columns, objective.typical, unit)


cdef void assess(Objective objective, Iterate* at) noexcept nogil:
    at.shift, at.optimality, at.gap, at.slack = 0, INFINITY, INFINITY, INFINITY
    if at.value == INFINITY:
        return
    if objective.region.has_total:
        at.shift = total_multiplier(objective, at)
    cdef Columns columns = columns_of(objective, at)
    at.size = kernels.dot(objective.scale, at.theta, NULL, objective.p)
    at.optimality = kernels.worst_slope(&columns, objective.scale, objective.typical)
    tighten(objective, at, NULL, NULL)
