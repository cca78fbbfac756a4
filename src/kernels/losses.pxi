# The formulas of every loss that `solve` takes, for truth t and prediction mu.
#
# To add one: write its two functions, name them in `loss_point` and `loss_scale`, add it to
# `LossKind`, and give it a class in semilog/losses. Every kernel and test then picks it up.

cdef const double WALL = 4e-15  # any nearer to an edge, and rounding could put mu on its wrong side


cdef struct Point:
    vec value  # infinite outside the domain
    vec slope
    vec curvature
    # 1 / the move in mu that changes the curvature by about its own size. It is positive where
    # the curvature grows as mu falls.
    vec stiffness


cdef struct Scale:
    # loss >= pull * mu - intercept for every mu. This line bounds the size of the minimiser,
    # which proves `gap`, and X'pull is the unit of the gradient.
    vec pull
    vec intercept
    vec unit  # the data's own size in units of the loss; rounding is measured against it


cdef struct Ratio:
    vec excess  # mu / t - 1
    vec log  # log(mu / t)
    vec per_t
    vec per_mu


cdef inline vec log_ratio(vec mu, vec t, vec octaves) noexcept nogil:
    """log(mu / t) + octaves log 2, for positive normal numbers.

    A library's log would take the rounded ratio, and so lose the digits that mu and t share.
    Instead t is moved by whole octaves to within a factor of 1.5 of mu, through its exponent
    bits, and the rest is 2 atanh(s) for s = (mu - t) / (mu + t), whose series has converged to
    rounding after twelve terms.
    """
    # The number of moves, plus 2048 so that it is never negative.
    cdef mask moves = (as_bits(mu) - as_bits(t) + (4097ULL << 51)) >> 52
    t = from_bits(as_bits(t) + ((moves - 2048ULL) << 52))
    octaves += from_bits(as_bits(splat(2.0 ** 52)) + moves) - (2.0 ** 52 + 2048)  # as floats
    cdef vec s = (mu - t) / (mu + t)
    cdef vec u = s * s
    cdef vec v = u * u
    cdef vec odd = 2.0 / 3 + v * (
        2.0 / 7 + v * (2.0 / 11 + v * (2.0 / 15 + v * (2.0 / 19 + v * (2.0 / 23))))
    )
    cdef vec even = 2.0 / 5 + v * (2.0 / 9 + v * (2.0 / 13 + v * (2.0 / 17 + v * (2.0 / 21))))
    return octaves * M_LN2 + s * (2 + u * (odd + u * even))


cdef inline vec lift(vec x) noexcept nogil:
    """The octaves, 64, 0 or -64, that take x well inside the normal range."""
    cdef mask tiny = below(x, splat(1e-290)), huge = below(splat(1e290), x)
    return where(tiny, splat(64), where(huge, splat(-64), splat(0)))


cdef inline vec lifted(vec x) noexcept nogil:
    return from_bits(as_bits(splat(1)) + (as_bits(lift(x) + 1.5 * 2.0 ** 52) << 52)) * x


cdef inline Ratio ratio(vec t, vec mu, bint extreme) noexcept nogil:
    """With `extreme` it holds over the whole range of floats, and not only the solver's."""
    cdef Ratio r
    cdef vec per_product
    if extreme:
        r.per_t, r.per_mu, r.excess = 1 / t, 1 / mu, (mu - t) / t
        r.log = log_ratio(lifted(mu), lifted(t), lift(t) - lift(mu))
    else:
        per_product = 1 / (t * mu)  # one division serves both
        r.per_t, r.per_mu = per_product * mu, per_product * t
        r.excess, r.log = (mu - t) * r.per_t, log_ratio(mu, t, splat(0))
    return r


cdef inline vec barrier(vec mu, vec value) noexcept nogil:
    return where(positive(mu), value, splat(INFINITY))


cdef inline vec exp_remainder(vec x, vec exp_minus_one) noexcept nogil:
    """exp(x) - 1 - x, by its series where the difference would cancel."""
    cdef vec series = 1 + x * (1.0 / 3 + x * (1.0 / 12 + x * (1.0 / 60 + x * (1.0 / 360 + x * (
        1.0 / 2520 + x * (1.0 / 20160 + x * (1.0 / 181440 + x * (1.0 / 1814400 + x * (
            1.0 / 19958400 + x * (1.0 / 239500800))))))))))
    return where(below(vabs(x), splat(0.25)), 0.5 * x * x * series, exp_minus_one - x)


cdef inline Point semilog(vec t, vec mu, double c, bint extreme) noexcept nogil:
    cdef Ratio r = ratio(t, mu, extreme)
    cdef Point point
    cdef vec shifted = r.excess - (c - 1)
    if extreme and c != 1:  # keep the digits near the second root, z = c
        shifted = where(below(t, splat(1e300)), (mu - c * t) / t, c * ((mu * (1 / c) - t) / t))
    point.value = barrier(mu, shifted * r.log)
    point.slope = r.log * r.per_t + shifted * r.per_mu
    point.curvature = (r.per_t + c * r.per_mu) * r.per_mu
    point.stiffness = r.per_mu
    return point


cdef inline Scale ratio_scale(vec t, double slope, double intercept) noexcept nogil:
    """For a loss of z = mu / t that lies above slope * z - intercept."""
    cdef Scale scale
    scale.pull, scale.intercept, scale.unit = splat(slope) / t, splat(intercept), splat(1)
    return scale


cdef inline Point box_side(vec t, vec mu, vec edge, double sign, double knee) noexcept nogil:
    """The semilog loss of the distance from one edge; an infinite edge has none.

    A positive `knee` relaxes it into a loss that only seeks the inside of the box: a parabola
    below z = knee, so that every mu has a finite loss, and flat above z = 1.
    """
    cdef mask finite = below(vabs(edge), splat(INFINITY))
    cdef vec room = where(finite, sign * (t - edge), splat(1))
    cdef vec distance = where(finite, sign * (mu - edge), splat(1)), anchor = distance
    if knee:
        room = where(positive(vabs(edge)) & below(vabs(edge), room), vabs(edge), room)
        finite &= below(distance, room)
        distance = where(finite, distance, room)
        anchor = vmax(distance, knee * room)
    cdef Point point = semilog(room, anchor, 1, False)
    if knee:
        distance -= anchor
        point.value += distance * (point.slope + 0.5 * distance * point.curvature)
        point.slope += distance * point.curvature
    else:
        point.value = barrier(where(finite, distance - WALL * vabs(edge), distance), point.value)
    point.slope *= sign
    point.curvature = where(finite, point.curvature, splat(0))
    point.stiffness = where(finite, point.stiffness, splat(0))
    return point


cdef inline Point box(vec t, vec mu, vec low, vec high, double knee) noexcept nogil:
    cdef Point point = box_side(t, mu, low, 1, knee), other = box_side(t, mu, high, -1, knee)
    point.value += other.value
    point.slope += other.slope
    point.curvature += other.curvature
    point.stiffness = where(
        below(point.stiffness, other.stiffness), -other.stiffness, point.stiffness
    )
    return point


cdef inline Scale box_scale(vec t, vec low, vec high, double knee) noexcept nogil:
    cdef Scale scale
    cdef vec up = 1 / (t - low), down = 1 / (high - t)
    scale.pull, scale.unit = up + down, splat(1)
    scale.intercept = (
        where(positive(up), low * up + 1.34, splat(0))
        + where(positive(down), high * down, splat(0))
    )
    if knee:  # the relaxed loss does not rise with mu, but every point in the box is below `high`
        scale.intercept = where(positive(scale.pull), scale.pull * high, splat(0))
    return scale


cdef inline Point squared(vec error, vec per_unit) noexcept nogil:
    """(error * per_unit)^2, where error = mu - t."""
    cdef Point point
    point.value = (error * per_unit) * (error * per_unit)
    point.curvature = 2 * per_unit * per_unit
    point.slope = point.curvature * error
    point.stiffness = splat(0)
    return point


cdef inline Point relative(vec t, vec mu, bint extreme) noexcept nogil:
    if extreme:  # 1 / t can overflow, and so can mu - t if their signs differ
        return squared(where(positive(mu), (mu - t) / t, mu / t - 1), splat(1))
    return squared(mu - t, 1 / t)


cdef inline Scale squared_scale(vec t, double size) noexcept nogil:
    cdef Scale scale
    scale.pull, scale.intercept, scale.unit = splat(size), size * (t + size / 4), t * t
    return scale


cdef inline Point reverse_entropy(vec t, vec mu, bint extreme) noexcept nogil:
    cdef Ratio r = ratio(t, mu, extreme)
    cdef Point point
    point.value = barrier(mu, exp_remainder(r.log, r.excess))
    point.slope = r.excess * r.per_mu
    point.curvature = r.per_mu * r.per_mu
    point.stiffness = r.per_mu
    return point


cdef inline Point poisson(vec t, vec mu, bint extreme) noexcept nogil:
    """A zero count contributes mu alone: it has no curvature and allows mu = 0."""
    cdef mask counted = positive(t)
    cdef Ratio r = ratio(where(counted, t, splat(1)), where(counted, mu, splat(1)), extreme)
    cdef Point point
    cdef vec value = where(
        below(vabs(r.log), splat(0.25)), t * exp_remainder(r.log, r.excess), mu - t - t * r.log
    )
    point.value = where(counted, barrier(mu, value), mu)
    point.slope = where(counted, (mu - t) * r.per_mu, splat(1))
    point.curvature = t * r.per_mu * r.per_mu
    point.stiffness = where(counted, r.per_mu, splat(0))
    return point


cdef inline Scale poisson_scale(vec t) noexcept nogil:
    cdef Scale scale
    scale.pull, scale.intercept, scale.unit = splat(0.5), 0.7 * t, t
    return scale


cdef inline Point linex(vec t, vec mu, double k) noexcept nogil:
    cdef Point point
    # Halving keeps the difference finite, and the cap keeps inf - inf out of the value.
    cdef vec x = -vmax((2 * k) * (0.5 * mu - 0.5 * t), splat(-1000))
    cdef vec growth = vexp(x)
    point.value = exp_remainder(x, growth - 1)
    point.slope = -k * where(below(vabs(x), splat(0.25)), point.value + x, growth - 1)
    point.curvature = k * k * growth
    point.stiffness = splat(k)
    return point


cdef inline Scale linex_scale(vec t, double k, double size) noexcept nogil:
    cdef Scale scale
    cdef double q = min(1.0, fabs(k) * size)  # below 1 the loss is all but quadratic
    scale.pull, scale.unit = splat(fabs(k) * q), splat(q * q)
    scale.intercept = scale.pull * t + q * q
    return scale


cdef inline Point loss_point(
    LossKind kind, double parameter, vec t, vec mu, bint extreme
) noexcept nogil:
    if kind == SEMILOG:
        return semilog(t, mu, parameter, extreme)
    elif kind == SQUARED:
        return squared(mu - t, splat(1))
    elif kind == RELATIVE:
        return relative(t, mu, extreme)
    elif kind == REVERSE_ENTROPY:
        return reverse_entropy(t, mu, extreme)
    elif kind == POISSON:
        return poisson(t, mu, extreme)
    elif kind == LINEX:
        return linex(t, mu, parameter)
    return squared(splat(NAN), splat(NAN))


cdef inline Scale loss_scale(LossKind kind, double parameter, vec t, double size) noexcept nogil:
    """`size` is the root mean square of t. Each intercept is the conjugate, rounded up."""
    if kind == SEMILOG:
        return ratio_scale(t, 1, parameter + 0.34)
    elif kind == SQUARED:
        return squared_scale(t, size)
    elif kind == RELATIVE:
        return ratio_scale(t, 1, 1.25)
    elif kind == REVERSE_ENTROPY:
        return ratio_scale(t, 0.5, 0.7)
    elif kind == POISSON:
        return poisson_scale(t)
    elif kind == LINEX:
        return linex_scale(t, parameter, size)
    return ratio_scale(t, NAN, NAN)
