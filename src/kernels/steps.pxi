# The work for every column in a step. The mathematics is in the methods that call it.

cdef void descend(
    const Columns* c, const double* scale, const double* typical, double reach, double* metric,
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
        size = where(lifted, vmax(theta, 1e-3 * take(typical + j, left)), theta)
        size /= 2 * (unit + fabs(c.shift)) + vmax(slope, splat(0))
        put(metric + j, size, left)
        put(target + j, theta - reach * size * slope, left)
        put(floor + j, lower + 0.2 * (theta - lower), left)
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
    const Columns* old, const Columns* new, double* step, double* turn
) noexcept nogil:
    """Write the changes in theta and in the shifted gradient. Return the change in the loss."""
    cdef vec before, after, move, total = splat(0)
    cdef Py_ssize_t j = 0, left
    while j < old.p:
        before, after, left = slopes(old, j), slopes(new, j), old.p - j
        move = take(new.theta + j, left) - take(old.theta + j, left)
        put(step + j, move, left)
        put(turn + j, after - before, left)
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
    const double* step, const double* turn, const double* free, const double* inverse,
    double* diagonal, double* correction, Py_ssize_t p,
) noexcept nogil:
    """A column with a larger share of the turn than of the step is stiffer than was thought.

    Misjudged columns come to dominate the steps, so they are the ones corrected. This is the
    diagonal of the BFGS update, made ten times bolder and kept positive. `inverse` is
    free / diagonal.
    """
    cdef double per_step = 10 / dot(step, step, diagonal, p)
    cdef double per_turn = 10 / dot(turn, turn, inverse, p)
    cdef vec s, t, factor
    cdef Py_ssize_t j = 0, left
    while j < p and per_step < INFINITY and per_turn < INFINITY:
        left = p - j
        s, t = take(step + j, left), take(turn + j, left)
        factor = (1 + per_turn * t * take(inverse + j, left) * t) / (
            1 + per_step * s * take(diagonal + j, left) * s
        )
        factor = vmin(splat(3), vmax(splat(0.3), factor))
        factor = where(positive(take(free + j, left)), factor, splat(1))
        put(correction + j, factor * take(correction + j, left), left)
        put(diagonal + j, factor * take(diagonal + j, left), left)
        j += LANES
