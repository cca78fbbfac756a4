# What a gradient shows about a point, summed over the columns. Branches here would be mispredicted
# half the time. The mathematics is in solver/certificate.pyx.

cdef inline vec multipliers(const Columns* c, Py_ssize_t j) noexcept nogil:
    return take(c.multiplier + j, c.p - j) if c.multiplier else splat(0)


cdef inline vec slopes(const Columns* c, Py_ssize_t j) noexcept nogil:
    return take(c.gradient + j, c.p - j) + multipliers(c, j)


cdef inline vec downhill(const Columns* c, Py_ssize_t j, vec slope) noexcept nogil:
    """How far each coefficient can move against its slope."""
    cdef vec theta = take(c.theta + j, c.p - j)
    return where(
        below(slope, splat(0)), vmin(take(c.upper + j, c.p - j), splat(c.ceiling)) - theta,
        theta - take(c.lower + j, c.p - j),
    )


cdef inline mask is_curved(const Columns* c, Py_ssize_t j, vec slope) noexcept nogil:
    """Whether a column's own curvature stops it before that curvature can fade by half."""
    if not c.curvature:
        return as_bits(splat(0))
    return below(2 * vabs(slope) * take(c.stiffness + j, c.p - j), take(c.curvature + j, c.p - j))


cdef double worst_slope(
    const Columns* c, const double* scale, const double* typical
) noexcept nogil:
    """The optimality measure; infinite if the gradient is not finite."""
    cdef vec slope, unit, room, worst = splat(0), check = splat(0)
    cdef Py_ssize_t j = 0
    while j < c.p:
        slope, unit = slopes(c, j), take(scale + j, c.p - j) + vabs(multipliers(c, j))
        room = downhill(c, j, slope) / take(typical + j, c.p - j)
        worst = vmax(worst, vmin(vabs(slope) / unit, room))
        check += 0 * slope
        j += LANES
    return lane_max(worst) if lane_sum(check) == 0 else INFINITY


cdef double gap_price(const Columns* c, const double* pull, double limit) noexcept nogil:
    cdef vec slope, weight, price = splat(0)
    cdef Py_ssize_t j = 0
    while j < c.p:
        slope, weight = slopes(c, j), take(pull + j, c.p - j)
        # A near upper bound holds a column back more cheaply than the price does.
        price = vmax(price, where(
            below(splat(limit / c.p), downhill(c, j, slope) * weight) & ~is_curved(c, j, slope),
            -slope / weight, splat(0),
        ))
        j += LANES
    return lane_max(price)


cdef double gap_sum(
    const Columns* c, const double* pull, double price, double rounding
) noexcept nogil:
    """`pull` is read only if there is a price. Gradients are in doubt by a relative `rounding`."""
    cdef vec slope, gain, curved_gain, total = splat(0)
    cdef Py_ssize_t j = 0
    while j < c.p:
        slope = slopes(c, j)
        if price:
            slope += price * take(pull + j, c.p - j)
        gain = vabs(slope) * downhill(c, j, slope)
        if c.curvature:
            curved_gain = slope * slope / take(c.curvature + j, c.p - j)
            gain = where(is_curved(c, j, slope), vmin(curved_gain, gain), gain)
        total += gain + rounding * vabs(take(c.gradient + j, c.p - j)) * take(c.theta + j, c.p - j)
        j += LANES
    return lane_sum(total)


cdef double flat_gain(const Columns* c, const double* typical, double unit) noexcept nogil:
    """The norm of what each slope gains over a move of its coefficient's size, in this unit."""
    cdef vec slope, size, gain, total = splat(0)
    cdef Py_ssize_t j = 0
    while j < c.p:
        slope, size = slopes(c, j), vmax(take(c.theta + j, c.p - j), take(typical + j, c.p - j))
        gain = slope * vmin(size, downhill(c, j, slope)) * (1 / unit)
        total += gain * gain
        j += LANES
    return sqrt(lane_sum(total))


cdef double slope_along(const Columns* c, const double* start, const double* end) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t j = 0
    while j < c.p:
        total += slopes(c, j) * (take(end + j, c.p - j) - take(start + j, c.p - j))
        j += LANES
    return lane_sum(total)
