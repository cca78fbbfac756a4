"""The feasible set: a box, perhaps cut by the plane on which theta sums to a total."""

from libc.math cimport fabs

from semilog._core.dispatch cimport kernels
from semilog._core.memory cimport clip


cdef void project(
    const Region* region, const double* floor, double* metric, double* x
) noexcept nogil:
    """Move x to the nearest point of the region that is at or above `floor`.

    To meet a total each x[j] moves in proportion to metric[j], which is overwritten. Each round
    pegs the coefficients on the side that is violated more, as they are there in the answer.
    """
    cdef Py_ssize_t j
    cdef double shift, weight, under = 1, over = 1
    while region.has_total and (under > 0 or over > 0):
        weight = under = over = 0
        for j in range(region.p):
            weight += metric[j]
        if not weight > 0:
            break
        shift = -excess_total(region, x) / weight
        for j in range(region.p):
            if metric[j] > 0:
                x[j] += shift * metric[j]
                under += max(floor[j] - x[j], 0.0)
                over += max(x[j] - region.upper[j], 0.0)
        for j in range(region.p):
            if x[j] < floor[j] if under >= over else x[j] > region.upper[j]:
                x[j], metric[j] = clip(x[j], floor[j], region.upper[j]), 0
    kernels.clamp(floor, region.upper, x, region.p)
    tidy_total(region, x)


cdef inline double leeway(
    const Region* region, const double* x, Py_ssize_t j, double excess
) noexcept nogil:
    return x[j] - region.lower[j] if excess > 0 else min(region.upper[j], region.total) - x[j]


cdef void tidy_total(const Region* region, double* x) noexcept nogil:
    """Remove what rounding left of the total's error, keeping coefficients on their bounds."""
    cdef Py_ssize_t j
    cdef double excess, weight = 0
    if not region.has_total:
        return
    excess = excess_total(region, x)
    for j in range(region.p):
        weight += room(region, x, j)
    if 0 < fabs(excess) <= weight:
        for j in range(region.p):
            x[j] -= excess / weight * room(region, x, j)
            x[j] = clip(x[j], region.lower[j], region.upper[j])
    elif fabs(excess) > 1e-15 * region.total:  # some must leave their bounds after all
        weight = 0
        for j in range(region.p):
            weight += leeway(region, x, j, excess)
        for j in range(region.p if weight > 0 else 0):
            x[j] -= excess / weight * leeway(region, x, j, excess)
            x[j] = clip(x[j], region.lower[j], region.upper[j])
    if fabs(excess) > 1e-3 * region.total and fabs(excess_total(region, x)) < 0.5 * fabs(excess):
        tidy_total(region, x)  # a large correction leaves rounding of its own


cdef void enter(const Region* region, double* scratch, double* x) noexcept nogil:
    """Bring x into the region without taking any coefficient down to its lower bound."""
    cdef Py_ssize_t j
    cdef double spare = region.total, used = 0
    kernels.clamp(region.lower, region.upper, x, region.p)
    if not region.has_total:
        return
    for j in range(region.p):
        spare -= region.lower[j]
        used += x[j] - region.lower[j]
    if used > spare:
        for j in range(region.p):
            x[j] = region.lower[j] + (x[j] - region.lower[j]) * (max(spare, 0.0) / used)
        tidy_total(region, x)
    elif spare - used > 1e-15 * region.total:
        for j in range(region.p):
            scratch[j] = x[j] - region.lower[j] + 1e-30 * spare
        project(region, region.lower, scratch, x)
