# Operations on contiguous vectors.

cdef Range span(const double* values, Py_ssize_t n) noexcept nogil:
    """The least and greatest value, ignoring NaN, and whether there is any NaN."""
    cdef vec v, high = splat(-INFINITY), negated_low = high
    cdef mask magnitudes = as_bits(splat(0))
    cdef Py_ssize_t i = 0
    while i < n:
        if i + LANES <= n:
            v = load(values + i)
        else:
            v = where(first_lanes(n - i), load_first(values + i, n - i), splat(values[i]))
        high, negated_low = vmax(high, v), vmax(negated_low, -v)
        magnitudes |= as_bits(splat(INFINITY)) - as_bits(vabs(v))  # negative only for NaN
        i += LANES
    cdef vec signs = from_bits(magnitudes & as_bits(splat(-0.0)) | as_bits(splat(1)))
    return Range(-lane_max(negated_low), lane_max(high), lane_max(-signs) > 0)


cdef inline double dot(
    const double* a, const double* b, const double* weight, Py_ssize_t n
) noexcept nogil:
    """The sum of a * b * weight; `weight` may be NULL."""
    cdef vec first = splat(0), second = splat(0), term
    cdef Py_ssize_t i = 0
    while i + 2 * LANES <= n:
        if weight:
            first += load(a + i) * load(weight + i) * load(b + i)
            second += load(a + i + LANES) * load(weight + i + LANES) * load(b + i + LANES)
        else:
            first += load(a + i) * load(b + i)
            second += load(a + i + LANES) * load(b + i + LANES)
        i += 2 * LANES
    while i < n:
        term = take(a + i, n - i)
        if weight:
            term *= take(weight + i, n - i)
        first += term * take(b + i, n - i)
        i += LANES
    return lane_sum(first + second)


cdef inline void axpy(
    double factor, const double* x, const double* weight, double* y, Py_ssize_t n
) noexcept nogil:
    """y += factor * x * weight; `weight` may be NULL."""
    cdef Py_ssize_t i = 0
    cdef vec term
    while i < n:
        term = take(x + i, n - i)
        if weight:
            term *= take(weight + i, n - i)
        put(y + i, take(y + i, n - i) + factor * term, n - i)
        i += LANES


cdef void multiply(
    double factor, const double* a, const double* b, double* out, Py_ssize_t n
) noexcept nogil:
    """out = factor * a * b; `b` may be NULL."""
    cdef Py_ssize_t i = 0
    cdef vec term
    while i < n:
        term = factor * take(a + i, n - i)
        put(out + i, term * take(b + i, n - i) if b else term, n - i)
        i += LANES


cdef void clamp(const double* low, const double* high, double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i = 0
    while i < n:
        put(x + i, vmin(vmax(take(x + i, n - i), take(low + i, n - i)), take(high + i, n - i)),
            n - i)
        i += LANES
