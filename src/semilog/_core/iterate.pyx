"""A point, and what its gradient proves about it.

By convexity F(t) >= F(theta) + g . (t - theta) for every t. The minimiser t lies in the region,
and also has pull . t <= F(theta) + intercept =: R, because F lies above that plane. Pricing this
constraint at any rho >= 0, and the total at any nu, leaves a bound that separates by column:

    F(theta) - min F <= rho (R - pull . theta) + sum_j max_t -(g_j + nu + rho pull_j) (t - theta_j)

with each t between its bounds. It needs no pass over X, and holds for every loss and option.
"""

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.objective cimport Objective
from semilog._core.region cimport Region, room


cdef int evaluate(Objective objective, Iterate* at) except -1 nogil:
    objective.evaluate(at.theta, at.gradient, &at.change)
    at.value = at.change.value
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


cdef inline bint is_curved(
    double slope, const double* curvature, const double* stiffness, Py_ssize_t j
) noexcept nogil:
    """Whether column j's own curvature stops it before that curvature can fade by half."""
    return curvature != NULL and 2 * fabs(slope) * stiffness[j] < curvature[j]


cdef double excess_bound(
    Objective objective, const Iterate* at, const double* pull, double limit,
    const double* curvature, const double* stiffness,
) noexcept nogil:
    """The bound above, given pull . t <= limit; `pull` is NULL if there is no such plane."""
    cdef const Region* region = &objective.region
    cdef Py_ssize_t j
    cdef double slope, gain, headroom, price = 0, used = 0, bound = 0, magnitude = fabs(at.value)
    cdef double ceiling = region.total if region.has_total else INFINITY
    for j in range(region.p if pull else 0):
        slope = at.gradient[j] + at.shift
        used += pull[j] * at.theta[j]
        if -slope > price * pull[j] and not is_curved(slope, curvature, stiffness, j):
            # A near upper bound holds a column back more cheaply than the price does.
            headroom = min(region.upper[j], ceiling) - at.theta[j]
            if headroom * pull[j] * region.p > limit:
                price = -slope / pull[j] * (1 + 4 * DBL_EPSILON)
    for j in range(region.p):
        slope = at.gradient[j] + at.shift
        magnitude += (objective.scale[j] + fabs(at.gradient[j])) * at.theta[j]
        if pull:
            slope += price * pull[j]
        if slope >= 0:
            gain = slope * (at.theta[j] - region.lower[j])
        else:
            gain = -slope * (min(region.upper[j], ceiling) - at.theta[j])
        if is_curved(slope, curvature, stiffness, j):
            gain = min(gain, slope * slope / curvature[j])
        bound += gain
    if price:
        bound += price * (limit - used + 8 * DBL_EPSILON * limit)
    bound += 16 * DBL_EPSILON * (magnitude + objective.unit)
    return bound if bound >= 0 else INFINITY  # NaN proves nothing


cdef void tighten(
    Objective objective, Iterate* at, const double* curvature, const double* stiffness
) noexcept nogil:
    """Set the gap, using the curvature of rows with one entry unless that is NULL."""
    cdef double height = max(at.value - objective.floor, 0.0), size = 0
    cdef Py_ssize_t j
    for j in range(objective.p):
        size += objective.scale[j] * at.theta[j]
    # The floor is a lower bound too. Rounding in the predictions adds to the root of the height.
    if objective.unit > 0:
        height = (sqrt(height) + 16 * DBL_EPSILON * size / sqrt(objective.unit)) ** 2
    height += 8 * DBL_EPSILON * (height + objective.unit) + (DBL_MIN if size else 0)
    at.slack = at.gap = min(height, excess_bound(
        objective, at, NULL if objective.signed else objective.pull,
        at.value + objective.intercept, curvature, stiffness,
    ))
    if at.gap >= height and (objective.signed or objective.n_unseen):
        at.slack = min(height, excess_bound(
            objective, at, objective.scale, objective.unit + 2 * size, NULL, NULL
        ))


cdef void assess(Objective objective, Iterate* at) noexcept nogil:
    cdef const Region* region = &objective.region
    cdef Py_ssize_t j
    cdef double slope, distance, worst = 0
    at.shift = 0
    if at.value == INFINITY:
        at.optimality = at.gap = at.slack = INFINITY
        return
    if region.has_total:
        at.shift = total_multiplier(objective, at)
    for j in range(region.p):
        slope = at.gradient[j] + at.shift
        distance = at.theta[j] - region.lower[j] if slope > 0 else region.upper[j] - at.theta[j]
        slope = fabs(slope) / (objective.scale[j] + fabs(at.shift))
        if not slope <= worst:
            worst = max(worst, min(slope if slope >= 0 else INFINITY, distance / objective.typical[j]))
    at.optimality = worst
    tighten(objective, at, NULL, NULL)
