# Kernels on rows start .. stop of a CSR matrix whose rows are sorted and free of duplicates.
# Vectors with a value for each row begin at row `start`.

ctypedef fused index:
    int32_t
    int64_t


cdef enum:
    # Short rows cost a mispredicted branch each. So a block of them is swept as one flat run of
    # entries, through a buffer in which any SHORT values can be read or written without a loop.
    SHORT = 16
    FLAT = 4096


cdef inline bint are_short(const index* indptr, Py_ssize_t rows) noexcept nogil:
    return rows >= 64 and indptr[rows] - indptr[0] <= min(FLAT, SHORT * rows)


cdef inline bint is_run(const index* columns, Py_ssize_t n) noexcept nogil:
    return n > 0 and (columns[n - 1] - columns[0] == n - 1) & (n >= 8)


cdef inline const double* values_at(const Csr* A, Py_ssize_t place) noexcept nogil:
    """Where all values are equal, the first few serve for any, and stay in cache."""
    return A.data + (0 if A.uniform else place)


cdef inline vec gather(const double* v, const index* columns) noexcept nogil:
    cdef vec values = splat(0)
    cdef int j
    for j in range(LANES):
        set_lane(values, j, v[columns[j]])
    return values


cdef void shape_of(
    const index* indices, const index* indptr, Py_ssize_t rows, CsrShape* shape
) noexcept nogil:
    cdef Py_ssize_t i, k, n, bandwidth, first = indptr[0], last = indptr[rows]
    cdef Py_ssize_t disorders = 0
    cdef size_t pairs = 0, run_pairs = 0
    cdef CsrShape s = shape[0]
    cdef index least, greatest
    if first < last:
        least = greatest = indices[first]
        for k in range(first + 1, last):
            least, greatest = min(least, indices[k]), max(greatest, indices[k])
            disorders += indices[k] <= indices[k - 1]
        s.least_index, s.greatest_index = min(s.least_index, least), max(s.greatest_index, greatest)
    for i in range(rows):
        k, n = indptr[i], indptr[i + 1] - indptr[i]
        if n == 0:
            s.empty += 1
            continue
        if k > first:
            disorders -= indices[k] <= indices[k - 1]  # a new row may start anywhere
        bandwidth = <Py_ssize_t>indices[k + n - 1] - indices[k]
        s.bandwidth = max(s.bandwidth, bandwidth)
        s.singletons += n == 1
        pairs += n * (n + 1)
        run_pairs += n * (n + 1) * ((n >= 8) & (bandwidth == n - 1))
    s.disorders += disorders
    s.pairs, s.run_pairs = s.pairs + 0.5 * pairs, s.run_pairs + 0.5 * run_pairs
    shape[0] = s


cdef void matvec_of(
    const Csr* A, const index* indices, const index* indptr, Py_ssize_t rows,
    const double* v, double* out,
) noexcept nogil:
    cdef double products[FLAT + SHORT]
    cdef Py_ssize_t i, k, n, first = indptr[0]
    cdef const double* x
    cdef const index* columns
    cdef double a
    cdef vec total
    if are_short(indptr, rows):
        x, columns, n = values_at(A, first), indices + first, indptr[rows] - first
        for k in range(n):
            products[k] = x[k] * v[columns[k]]
        memset(products + n, 0, SHORT * sizeof(double))
        for i in range(rows):
            x, n = products + (indptr[i] - first), indptr[i + 1] - indptr[i]
            total = splat(0)
            for k in range(SHORT // LANES):
                total += where(first_lanes(n - k * LANES), load(x + k * LANES), splat(0))
            a = lane_sum(total)
            for k in range(SHORT, n):
                a += x[k]
            out[i] += a
        return
    for i in range(rows):
        x, columns, n = values_at(A, indptr[i]), indices + indptr[i], indptr[i + 1] - indptr[i]
        if is_run(columns, n):
            out[i] += dot(x, v + columns[0], NULL, n)
            continue
        total, a = splat(0), 0
        for k in range(n // LANES):
            total += load(x + k * LANES) * gather(v, columns + k * LANES)
        for k in range(n - n % LANES, n):
            a += x[k] * v[columns[k]]
        out[i] += lane_sum(total) + a


cdef inline double mapped_entry(double x, Entries entries) noexcept nogil:
    return lane(mapped(splat(x), entries), 0) if entries != PLAIN else x


cdef inline void scatter(
    const double* x, const index* columns, Py_ssize_t n, Entries entries, const double* factors,
    Py_ssize_t step, double* out, Py_ssize_t ahead,
) noexcept nogil:
    """out[columns] += x * factors, where a `step` of 0 repeats one factor.

    The block is in cache by now. Memory would be idle, so fetch the next, which lies `ahead`.
    """
    cdef double terms[LANES]
    cdef vec factor = splat(factors[0])
    cdef Py_ssize_t k = 0
    cdef int j
    while k + LANES <= n:
        prefetch(x + k + ahead)
        prefetch(columns + k + ahead)
        store(terms, mapped(load(x + k), entries) * (load(factors + k) if step else factor))
        for j in range(LANES):
            out[columns[k + j]] += terms[j]
        k += LANES
    for k in range(k, n):
        out[columns[k]] += mapped_entry(x[k], entries) * factors[k * step]


cdef void rmatvec_of(
    const Csr* A, const index* indices, const index* indptr, Py_ssize_t rows,
    Entries entries, const double* factors, double* out,
) noexcept nogil:
    cdef double spread[FLAT + SHORT]
    cdef Py_ssize_t i, k, n, first = indptr[0], size = indptr[rows] - first
    cdef double* slots
    if are_short(indptr, rows):
        for i in range(rows):
            slots, n = spread + (indptr[i] - first), indptr[i + 1] - indptr[i]
            for k in range(SHORT // LANES):  # the next row overwrites the excess
                store(slots + k * LANES, splat(factors[i]))
            for k in range(SHORT, n):
                slots[k] = factors[i]
        scatter(values_at(A, first), indices + first, size, entries, spread, 1, out, size)
        return
    for i in range(rows):
        k, n = indptr[i], indptr[i + 1] - indptr[i]
        if factors[i] == 0:
            continue
        if entries == PLAIN and is_run(indices + k, n):
            axpy(factors[i], values_at(A, k), NULL, out + indices[k], n)
        else:
            scatter(values_at(A, k), indices + k, n, entries, factors + i, 0, out, size)


cdef void gram_of(
    const double* data, const index* indices, const index* indptr, Py_ssize_t rows,
    const double* weight, Band* out, Py_ssize_t first, Py_ssize_t last,
) noexcept nogil:
    cdef Py_ssize_t i, a, b, n, stride = out.stride
    cdef const double* x
    cdef const index* columns
    cdef double* column
    cdef double factor
    cdef bint run
    for i in range(rows):
        x, columns, n = data + indptr[i], indices + indptr[i], indptr[i + 1] - indptr[i]
        if weight[i] == 0 or n == 0 or columns[n - 1] < first:
            continue
        run = is_run(columns, n)
        for a in range(n):
            if columns[a] < first:
                continue
            if columns[a] >= last:
                break
            column, factor = out.data + columns[a] * stride, weight[i] * x[a]
            if run:
                axpy(factor, x + a, NULL, column + columns[a], n - a)
            else:
                for b in range(a, n):
                    column[columns[b]] += factor * x[b]


cdef void csr_shape(const Csr* A, Py_ssize_t start, Py_ssize_t stop, CsrShape* out) noexcept nogil:
    """Add these rows to `out`. It needs only a sound indptr, and shows whether the rest is."""
    if A.wide:
        shape_of(<const int64_t*>A.indices, <const int64_t*>A.indptr + start, stop - start, out)
    else:
        shape_of(<const int32_t*>A.indices, <const int32_t*>A.indptr + start, stop - start, out)


cdef void csr_matvec(
    const Csr* A, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
) noexcept nogil:
    """out += A v"""
    cdef Py_ssize_t n = stop - start
    if A.wide:
        matvec_of(A, <const int64_t*>A.indices, <const int64_t*>A.indptr + start, n, v, out)
    else:
        matvec_of(A, <const int32_t*>A.indices, <const int32_t*>A.indptr + start, n, v, out)


cdef void csr_rmatvec(
    const Csr* A, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors,
    double* out,
) noexcept nogil:
    """out += A' factors"""
    if A.wide:
        rmatvec_of(A, <const int64_t*>A.indices, <const int64_t*>A.indptr + start,
                   stop - start, entries, factors, out)
    else:
        rmatvec_of(A, <const int32_t*>A.indices, <const int32_t*>A.indptr + start,
                   stop - start, entries, factors, out)


cdef void csr_gram(
    const Csr* A, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out,
    Py_ssize_t first, Py_ssize_t last,
) noexcept nogil:
    """Columns first .. last of out += A' diag(weight) A"""
    if A.wide:
        gram_of(A.data, <const int64_t*>A.indices, <const int64_t*>A.indptr + start,
                stop - start, weight, out, first, last)
    else:
        gram_of(A.data, <const int32_t*>A.indices, <const int32_t*>A.indptr + start,
                stop - start, weight, out, first, last)
