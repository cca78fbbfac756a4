"""What the gradient proves about a point.

By convexity F(t) >= F(theta) + g . (t - theta) for every t. The minimiser t is feasible, and also
has pull . t <= F(theta) + intercept =: R, because F lies above that plane. Pricing this constraint
at any rho >= 0, and the equalities at any multiplier nu, leaves a bound that separates by column:

    F(theta) - min F <= rho (R - pull . theta) + sum_j max_t -(g + nu + rho pull)_j (t - theta_j)

with each t between its bounds. It is the Frank-Wolfe gap (Jaggi, 2013) over that simplex. It needs
no pass over X, and holds for every loss and option.
"""

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.objective.iterate cimport Iterate, columns_of
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.abi cimport MAGNITUDES, Columns, Lines
from semilog._core.runtime.dispatch cimport kernels

cdef const double SUM_ROUNDINGS = 16  # in a sum, relative to the size of its terms
cdef const double ROUNDING = 2.0 ** -48  # so many of float64's
cdef const double PRICE_ROUNDING = 2.0 ** -50  # so that the price surely cancels a slope


cdef double first_order_bound(
    const Columns* columns, const double* pull, double limit
) noexcept nogil:
    """The bound above, given pull . t <= limit; `pull` is NULL if there is no such plane."""
    cdef double price = (
        kernels.gap_price(columns, pull, limit) * (1 + PRICE_ROUNDING) if pull else 0
    )
    cdef double bound = kernels.gap_sum(columns, pull, price, ROUNDING)
    if price:
        bound += price * (
            limit * (1 + ROUNDING) - kernels.dot(pull, columns.theta, NULL, columns.p)
        )
    return bound if bound >= 0 else INFINITY  # NaN proves nothing


cdef double floor_bound(Objective objective, const Iterate* at) noexcept nogil:
    """The floor is a lower bound too. Rounding in predictions adds to the root of the height."""
    cdef double height = max(at.value - objective.floor, 0.0), steepness = 0
    if objective.unit > 0:
        height += ROUNDING * at.size / objective.unit * (
            2 * sqrt(height) * sqrt(objective.unit) + ROUNDING * at.size
        )
    height += 0.5 * ROUNDING * (height + objective.unit) + (DBL_MIN if at.size else 0)
    if objective.has_box:  # against one of its walls, the loss is far steeper than that
        kernels.dots(at.gradient, Lines(0, NULL), 1, objective.p, MAGNITUDES, at.theta,
                     &steepness, 0)
    return height + ROUNDING * steepness


cdef double gap_rounding(Objective objective, const Iterate* at) noexcept nogil:
    return SUM_ROUNDINGS * objective.precision * (fabs(at.value) + at.size + objective.unit)


cdef void tighten(
    Objective objective, Iterate* at, const double* curvature, const double* stiffness
) noexcept nogil:
    """Set the gaps, using the curvature of rows with one entry unless that is NULL."""
    cdef Columns columns = columns_of(objective, at)
    cdef double height = floor_bound(objective, at)
    columns.curvature, columns.stiffness = curvature, stiffness
    columns.ceiling = objective.feasible.ceiling
    cdef double bound = first_order_bound(
        &columns, NULL if objective.signed else objective.pull, at.value + objective.intercept
    )
    at.gap = min(height, gap_rounding(objective, at) + bound) if at.exact else height
    if bound >= height and (objective.signed or objective.n_unseen or objective.relaxed):
        # The scale of an unseen column assumes a unit of 1 where there is none.
        bound = first_order_bound(&columns, objective.scale, (objective.unit or 1) + 2 * at.size)
    at.heuristic_gap = min(height, bound)


cdef void assess(Objective objective, Iterate* at, double* multiplier) noexcept nogil:
    """Fill in what follows from the point's gradient. `multiplier` has room for its own."""
    at.multiplier, at.optimality, at.gap, at.heuristic_gap = NULL, INFINITY, INFINITY, INFINITY
    at.size = kernels.dot(objective.scale, at.theta, NULL, objective.p)
    if at.value == INFINITY:
        return
    if objective.feasible.n_equalities:
        objective.feasible.estimate_multiplier(at.theta, at.gradient, objective.scale, multiplier)
        at.multiplier = multiplier
    cdef Columns columns = columns_of(objective, at)
    at.optimality = kernels.worst_slope(&columns, objective.scale, objective.typical)
    tighten(objective, at, NULL, NULL)
