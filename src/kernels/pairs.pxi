# What semilog.losses computes for truths t and actions a, in one pass with their domain checks.
# Each formula also takes two operands u and v, which are costs unless `PairKind` says otherwise.

cdef inline vec moved_poisson(vec t, vec a, vec move, double sign) noexcept nogil:
    """The Poisson loss of a moved, and so rounded, pair, rescaled to its exact difference."""
    cdef vec true = move + sign * t, taken = move + sign * a
    # If they round to one number, any nearby pair has the same loss per squared difference.
    cdef vec nearby = where(below(splat(2.0 ** -1022), true), true * (1 - 2.0 ** -52), splat(1))
    taken = where(positive(vabs(true - taken)), taken, nearby)
    cdef vec stretch = (t - a) / (true - taken)
    return poisson(true, taken, True).value * (stretch * stretch)


cdef inline vec pair_value(int kind, const Formula* f, vec t, vec a, vec u, vec v) noexcept nogil:
    cdef vec size, factor
    cdef mask holds
    if kind == TRUTH:
        return t
    elif kind == DIFFERENCE:
        return t - a
    elif kind == QUOTIENT:
        return t / a
    elif kind == LOG_QUOTIENT:
        return ratio(a, t, True).log
    elif kind == QUOTIENT_LOG:
        return t / a * ratio(a, t, True).log
    elif kind == LOG_SQUARED:
        size = ratio(t, a, True).log
        return size * size
    elif kind == LINEAR or kind == WEIGHTED_SQUARED:
        holds = below(vabs(t - a), splat(INFINITY))  # the loss may fit where t - a does not
        size = vabs(where(holds, t - a, 0.5 * t - 0.5 * a))
        factor = where(holds, splat(1), splat(2))
        if kind == LINEAR:
            return where(below(t, a), v, u) * size * factor
        return u * size * size * (factor * factor)
    elif kind == BINOMIAL:
        return u * (poisson(t, a, True).value + moved_poisson(t, a, splat(1), -1))
    elif kind == SHIFTED_POISSON:
        return u * moved_poisson(t, a, where(positive(t), splat(f.parameter), splat(0.5)), 1)
    elif kind == ZERO_ONE:
        holds = within(t, f.null)
        return where(positive(a), where(holds, v, splat(0)), where(holds, splat(0), u))
    elif kind == MISSED:
        return where(below(t, a) | below(u, t), splat(1), splat(0))
    return u * loss_point(<LossKind>kind, f.parameter, t, a, True).value


cdef inline mask within(vec x, Open allowed) noexcept nogil:
    return below(splat(allowed.low), x) & below(x, splat(allowed.high))


cdef inline double visible(double fence) noexcept nogil:
    """A fence that this thread can tell from 0.

    A closed end at 0 is fenced by the subnormal next to it. Where another library has made the
    thread read subnormals as 0, the nearest number outside is the least normal one.
    """
    cdef vec given = splat(1)
    set_lane(given, 0, fence)  # splat does arithmetic, which would flush it
    cdef mask sign = as_bits(given) & as_bits(splat(-0.0))
    cdef mask least_normal = (as_bits(vabs(given)) & 1) << 52  # of a true 0, it is 0
    return lane(where(positive(vabs(given)), given, from_bits(sign | least_normal)), 0)


cdef inline Open as_seen(Open fences) noexcept nogil:
    return Open(visible(fences.low), visible(fences.high))


cdef inline mask pair_allowed(int kind, const Formula* f, vec t, vec a, vec u) noexcept nogil:
    cdef mask allowed = within(t, f.truths)
    if kind == MISSED:  # the ends may be infinite, but not NaN
        return allowed & ~below(u, a) & below(splat(-1), vabs(a)) & below(splat(-1), vabs(u))
    if kind == ZERO_ONE:
        allowed &= ~positive(a * (1 - a))
    return allowed if kind == TRUTH else allowed & within(a, f.actions)


cdef inline bint pairs_of_kind(
    int kind, Formula f, const double** operands, Use use, double* out, Py_ssize_t n
) noexcept nogil:
    cdef const double* truths = operands[0]
    cdef const double* actions = operands[1]
    cdef const double* first = operands[2]
    cdef const double* second = operands[3]
    cdef const double* weights = operands[4]
    cdef Py_ssize_t i = 0
    cdef vec t, a, u, value, total = splat(0)
    cdef mask refused, any_refused = as_bits(splat(0))
    while i < n:
        prefetch(truths + i + 512)
        prefetch(actions + i + 512)
        t, a, u = take(truths + i, n - i), take(actions + i, n - i), take(first + i, n - i)
        refused = ~pair_allowed(kind, &f, t, a, u)
        value = pair_value(kind, &f, t, a, u, take(second + i, n - i))
        if n - i < LANES:
            refused &= first_lanes(n - i)
            value = where(first_lanes(n - i), value, splat(0))
        any_refused |= refused
        if use == STORE:
            put(out + i, value, n - i)
        elif use == ADD:
            put(out + i, take(out + i, n - i) + take(weights + i, n - i) * value, n - i)
        else:
            total += take(weights + i, n - i) * value
        i += LANES
    if use == ADD_UP:
        out[0] += lane_sum(total)
    return lane_max(where(any_refused, splat(1), splat(0))) == 0


cdef bint pairs(
    const Formula* given, const double** x, Use use, double* out, Py_ssize_t n
) noexcept nogil:
    """x holds the vectors t, a, u, v and the weights. Return whether all lay in the domain."""
    cdef Formula f = given[0]
    f.truths, f.actions, f.null = as_seen(f.truths), as_seen(f.actions), as_seen(f.null)
    # With a constant kind the compiler gives a formula a loop of its own, which the cheap ones
    # and the commonest need.
    if f.kind == TRUTH:
        return pairs_of_kind(TRUTH, f, x, use, out, n)
    elif f.kind == DIFFERENCE:
        return pairs_of_kind(DIFFERENCE, f, x, use, out, n)
    elif f.kind == QUOTIENT:
        return pairs_of_kind(QUOTIENT, f, x, use, out, n)
    elif f.kind == LINEAR:
        return pairs_of_kind(LINEAR, f, x, use, out, n)
    elif f.kind == WEIGHTED_SQUARED:
        return pairs_of_kind(WEIGHTED_SQUARED, f, x, use, out, n)
    elif f.kind == SQUARED:
        return pairs_of_kind(SQUARED, f, x, use, out, n)
    elif f.kind == ZERO_ONE:
        return pairs_of_kind(ZERO_ONE, f, x, use, out, n)
    elif f.kind == SEMILOG:
        return pairs_of_kind(SEMILOG, f, x, use, out, n)
    elif f.kind == POISSON:
        return pairs_of_kind(POISSON, f, x, use, out, n)
    elif f.kind == LINEX:
        return pairs_of_kind(LINEX, f, x, use, out, n)
    elif f.kind == LOG_QUOTIENT:
        return pairs_of_kind(LOG_QUOTIENT, f, x, use, out, n)
    return pairs_of_kind(f.kind, f, x, use, out, n)
