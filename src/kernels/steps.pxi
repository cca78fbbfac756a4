# The work for every column in a step. The mathematics is in the methods that call it.

cdef const double LEAST_SIZE = 1e-3  # of its typical one, for a coefficient that is to leave 0
cdef const double KEPT_SHARE = 0.2  # 1 - MOST_FALL, without its rounding
cdef const double BOLDNESS = 10  # BFGS itself would correct one column in every p steps
cdef const double MOST_CORRECTION = 3  # in one step, up or down, as each rests on that step alone
cdef const double LEAST_CORRECTION = 0.3


cdef void descend(
    const Columns* c, const double* scale, const double* typical, double length, double* metric,
    double* target, double* floor,
) noexcept nogil:
    cdef vec slope, theta, unit, size, lower
    cdef mask lifted
    cdef Py_ssize_t j = 0, left
    while j < c.p:
        slope, left = slopes(c, j), c.p - j
        theta, unit, lower = take(c.theta + j, left), take(scale + j, left), take(c.lower + j, left)
        # Without a least size, a coefficient could never leave 0.
        lifted = ~positive(theta) | below(slope, splat(0)) & below(-unit, slope)
        size = where(lifted, vmax(theta, LEAST_SIZE * take(typical + j, left)), theta)
        size /= 2 * (unit + vabs(multipliers(c, j))) + vmax(slope, splat(0))
        put(metric + j, size, left)
        put(target + j, theta - length * size * slope, left)
        put(floor + j, lower + KEPT_SHARE * (theta - lower), left)
        j += LANES


cdef void hold_near_bounds(
    const Columns* c, const double* diagonal, double share, double* free, double* inverse,
    double* edges,
) noexcept nogil:
    """`free` is 0 where this share of a diagonal step would reach the bound, written to `edges`.

    `inverse` is free / diagonal.
    """
    cdef vec slope, edge, distance, is_free
    cdef Py_ssize_t j = 0, left
    while j < c.p:
        slope, left = slopes(c, j), c.p - j
        edge = where(below(slope, splat(0)), take(c.upper + j, left), take(c.lower + j, left))
        distance = vabs(take(c.theta + j, left) - edge) * take(diagonal + j, left)
        is_free = where(below(share * vabs(slope), distance), splat(1), splat(0))
        put(free + j, is_free, left)
        put(inverse + j, is_free / take(diagonal + j, left), left)
        put(edges + j, edge, left)
        j += LANES


cdef double differences(
    const Columns* old, const Columns* new, double* s, double* y
) noexcept nogil:
    """Write the changes in theta and in the gradient. Return the change in the loss."""
    cdef vec before, after, move, total = splat(0)
    cdef Py_ssize_t j = 0, left
    while j < old.p:
        before, after, left = slopes(old, j), slopes(new, j), old.p - j
        move = take(new.theta + j, left) - take(old.theta + j, left)
        put(s + j, move, left)
        put(y + j, after - before, left)
        total += move * (before + after)
        j += LANES
    return 0.5 * lane_sum(total)


cdef Line clamped_dot(
    const Columns* c, const double* weights, const double* x, const double* direction, double length
) noexcept nogil:
    """weights . (x + length direction), after clamping to the bounds, as a function of length."""
    cdef vec weight, move, free, held, value = splat(0), slope = splat(0)
    cdef Py_ssize_t j = 0, left
    while j < c.p:
        left = c.p - j
        weight, move = take(weights + j, left), take(direction + j, left)
        free = take(x + j, left) + length * move
        held = vmin(vmax(free, take(c.lower + j, left)), take(c.upper + j, left))
        value += weight * held
        slope += where(positive(vabs(held - free)), splat(0), weight * move)
        j += LANES
    return Line(lane_sum(value), lane_sum(slope))


cdef void correct_diagonal(
    const double* s, const double* y, const double* free, const double* inverse,
    double* diagonal, double* correction, Py_ssize_t p,
) noexcept nogil:
    """A column with a larger share of y than of the step s is stiffer than was thought.

    Misjudged columns come to dominate the steps, so they are the ones corrected. This is the
    diagonal of the BFGS update, made bolder and kept positive. `inverse` is
    free / diagonal.
    """
    cdef double per_s = BOLDNESS / dot(s, s, diagonal, p)
    cdef double per_y = BOLDNESS / dot(y, y, inverse, p)
    cdef vec step, change, factor
    cdef Py_ssize_t j = 0, left
    while j < p and per_s < INFINITY and per_y < INFINITY:
        left = p - j
        step, change = take(s + j, left), take(y + j, left)
        factor = (1 + per_y * change * take(inverse + j, left) * change) / (
            1 + per_s * step * take(diagonal + j, left) * step
        )
        factor = vmin(splat(MOST_CORRECTION), vmax(splat(LEAST_CORRECTION), factor))
        factor = where(positive(take(free + j, left)), factor, splat(1))
        put(correction + j, factor * take(correction + j, left), left)
        put(diagonal + j, factor * take(diagonal + j, left), left)
        j += LANES
