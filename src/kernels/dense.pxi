# A dense block is `count` lines of `length` values. Its lines are rows in C order and columns in
# Fortran order, so the two orders swap `dots` and `combine`.

cdef inline vec mapped(vec x, Entries entries) noexcept nogil:
    if entries == PLAIN:
        return x
    elif entries == SQUARES:
        return x * x
    elif entries == MAGNITUDES:
        return vabs(x)
    return where(positive(vabs(x)), splat(1), splat(0))


cdef inline void four_dots(
    const double* block, Lines lines, Py_ssize_t first, Py_ssize_t count, Py_ssize_t length,
    Entries entries, const double* v, double* out, Py_ssize_t ahead,
) noexcept nogil:
    cdef const double* line[4]
    cdef vec total[4]
    cdef vec factor
    cdef Py_ssize_t i = 0
    cdef int k
    for k in range(4):
        line[k], total[k] = line_at(block, lines, min(first + k, count - 1)), splat(0)
    while i + LANES <= length:
        factor = load(v + i)
        for k in range(4):
            if ahead:
                prefetch(line[k] + i + ahead)
            total[k] += mapped(load(line[k] + i), entries) * factor
        i += LANES
    if i < length:
        factor = load_first(v + i, length - i)
        for k in range(4):
            total[k] += mapped(load_first(line[k] + i, length - i), entries) * factor
    for k in range(4):
        if first + k < count:
            out[first + k] += lane_sum(total[k])


cdef void dots(
    const double* block, Lines lines, Py_ssize_t count, Py_ssize_t length, Entries entries,
    const double* v, double* out, Py_ssize_t ahead,
) noexcept nogil:
    """out[k] += line k . v, while fetching what lies `ahead` of each value, unless that is 0."""
    cdef Py_ssize_t k
    for k in range(0, count, 4):
        if entries == PLAIN and not ahead:  # constants take the choices out of the inner loop
            four_dots(block, lines, k, count, length, PLAIN, v, out, 0)
        else:
            four_dots(block, lines, k, count, length, entries, v, out, ahead)


cdef inline void combine_strip(
    const double* block, Lines lines, Py_ssize_t first, Py_ssize_t last, int vectors,
    Py_ssize_t remaining, Entries entries, const double* factors, double* out,
) noexcept nogil:
    cdef vec total[8]
    cdef const double* line
    cdef Py_ssize_t k
    cdef int v
    for v in range(vectors):
        total[v] = take(out + v * LANES, remaining)
    for k in range(first, last):
        line = line_at(block, lines, k)
        for v in range(vectors):
            total[v] += factors[k] * mapped(take(line + v * LANES, remaining), entries)
    for v in range(vectors):
        put(out + v * LANES, total[v], remaining)


cdef void combine(
    const double* block, Lines lines, Py_ssize_t count, Py_ssize_t length, Entries entries,
    const double* factors, double* out,
) noexcept nogil:
    """out += the sum of factors[k] * line k"""
    cdef Py_ssize_t i, k, last
    for k in range(0, count, 16):  # more lines at once would defeat the prefetcher
        i, last = 0, min(k + 16, count)
        while entries == PLAIN and i + 8 * LANES <= length:
            combine_strip(block + i, lines, k, last, 8, LANES, PLAIN, factors, out + i)
            i += 8 * LANES
        while i + 4 * LANES <= length:
            combine_strip(block + i, lines, k, last, 4, LANES, entries, factors, out + i)
            i += 4 * LANES
        while i < length:
            combine_strip(block + i, lines, k, last, 1, length - i, entries, factors, out + i)
            i += LANES


cdef inline void gram_step(
    const double** left, const double** right, const double* weight, Py_ssize_t i,
    Py_ssize_t remaining, bint diagonal, vec* total,
) noexcept nogil:
    cdef vec scaled, w = take(weight + i, remaining)
    cdef int a, b
    for a in range(4):
        scaled = w * take(left[a] + i, remaining)
        for b in range(4):
            if b >= a or not diagonal:
                total[4 * a + b] += scaled * take(right[b] + i, remaining)


cdef inline void gram_tile(
    const double* block, Lines lines, Py_ssize_t length, const double* weight, Band* out,
    Py_ssize_t column, Py_ssize_t row, bint diagonal,
) noexcept nogil:
    cdef const double* left[4]
    cdef const double* right[4]
    cdef vec total[16]
    cdef Py_ssize_t i = 0, n = out.n
    cdef double* corner = out.data + column * out.stride + row
    cdef int a, b
    for a in range(4):
        left[a] = line_at(block, lines, min(column + a, n - 1))
        right[a] = left[a] if diagonal else line_at(block, lines, min(row + a, n - 1))
    for a in range(16):
        total[a] = splat(0)
    while i + LANES <= length:
        gram_step(left, right, weight, i, LANES, diagonal, total)
        i += LANES
    if i < length:
        gram_step(left, right, weight, i, length - i, diagonal, total)
    for a in range(4):
        for b in range(4):
            if (b >= a or not diagonal) and row + b < n:
                corner[a * out.stride + b] += lane_sum(total[4 * a + b])


cdef void gram(
    const double* block, Lines lines, Py_ssize_t length, const double* weight, Band* out,
    Py_ssize_t first, Py_ssize_t last,
) noexcept nogil:
    """out(i, j) += the sum of line i * line j * weight, for so few lines that BLAS is slower.

    It does columns first .. last, which are multiples of 4 or the end.
    """
    cdef Py_ssize_t row, column
    for column in range(first, last, 4):
        gram_tile(block, lines, length, weight, out, column, column, True)
        for row in range(column + 4, out.n, 4):
            gram_tile(block, lines, length, weight, out, column, row, False)


cdef inline void outer_tile(
    const double* block, const double* scaled, Py_ssize_t stride, Py_ssize_t count, Band* out,
    Py_ssize_t column, Py_ssize_t row, int width, int vectors,
) noexcept nogil:
    cdef vec total[24]
    cdef Py_ssize_t k, n = out.n
    cdef double* target
    cdef int a, v
    for a in range(width):
        for v in range(vectors):
            total[a * vectors + v] = splat(0)
    for k in range(count):
        for a in range(width):
            for v in range(vectors):
                total[a * vectors + v] += (
                    block[k * n + column + a] * load(scaled + k * stride + row + v * LANES)
                )
    for a in range(width):
        for v in range(vectors):
            target, k = out.data + (column + a) * out.stride + row + v * LANES, n - row - v * LANES
            put(target, take(target, k) + total[a * vectors + v], k)


cdef inline void outer_strip(
    const double* block, const double* scaled, Py_ssize_t stride, Py_ssize_t count, Band* out,
    Py_ssize_t column, int width,
) noexcept nogil:
    cdef Py_ssize_t row = column // LANES * LANES
    while out.n - row > 2 * LANES:
        outer_tile(block, scaled, stride, count, out, column, row, width, 3)
        row += 3 * LANES
    if out.n - row > LANES:
        outer_tile(block, scaled, stride, count, out, column, row, width, 2)
    elif out.n > row:
        outer_tile(block, scaled, stride, count, out, column, row, width, 1)


cdef void gram_of_rows(
    const double* block, Py_ssize_t count, const double* weight, Band* out, Py_ssize_t first,
    Py_ssize_t last, double* scaled,
) noexcept nogil:
    """As `gram`, for contiguous lines that are rows. It also changes entries above the diagonal.

    `scaled` is scratch for the lines, each padded to a multiple of PADDING.
    """
    cdef Py_ssize_t i, k, n = out.n, stride = (n + PADDING - 1) // PADDING * PADDING
    for k in range(count):
        i = first // LANES * LANES
        while i < n:
            store(scaled + k * stride + i, weight[k] * take(block + k * n + i, n - i))
            i += LANES
    while LANES == 8 and first + 8 <= last:  # only then are there registers for it
        outer_strip(block, scaled, stride, count, out, first, 8)
        first += 8
    while first + 4 <= last:
        outer_strip(block, scaled, stride, count, out, first, 4)
        first += 4
    for first in range(first, last):
        outer_strip(block, scaled, stride, count, out, first, 1)


cdef void scale_lines(
    const double* block, Lines lines, Py_ssize_t count, Py_ssize_t length, const double* factors,
    bint per_line, double* out,
) noexcept nogil:
    """Pack the lines into `out`, times a factor for each line or for each position in a line."""
    cdef Py_ssize_t i, k
    cdef const double* line
    cdef vec factor
    for k in range(count):
        i, line = 0, line_at(block, lines, k)
        while i < length:
            factor = splat(factors[k]) if per_line else take(factors + i, length - i)
            put(out + k * length + i, factor * take(line + i, length - i), length - i)
            i += LANES
