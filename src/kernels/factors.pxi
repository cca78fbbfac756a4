# Cholesky factors too small or too narrow for LAPACK, whose calls would cost more than the work.
# A factor L holds the reciprocals of its diagonal, which takes divisions out of every solve.

cdef bint cholesky(Band* A) noexcept nogil:
    """Overwrite A with L, or return False. A band needs PADDING zeros after each column."""
    cdef Py_ssize_t i, j, k, end, stride = A.stride, bandwidth = A.bandwidth
    cdef double* column
    cdef const double* earlier
    cdef double scale = 0
    cdef vec total, other
    for j in range(A.n):
        column, i, end = A.data + j * stride, j, min(A.n, j + bandwidth + 1)
        while i < end:
            total, other, k = take(column + i, end - i), splat(0), max(0, i - bandwidth)
            earlier = A.data + k * stride
            while k + 2 <= j:
                total -= earlier[j] * take(earlier + i, end - i)
                other -= earlier[stride + j] * take(earlier + stride + i, end - i)
                k, earlier = k + 2, earlier + 2 * stride
            if k < j:
                total -= earlier[j] * take(earlier + i, end - i)
            total += other
            if i == j:
                if not 0 < lane(total, 0) < INFINITY:
                    return False
                scale = sqrt(lane(total, 0)) * (1 / lane(total, 0))
            put(column + i, total * scale, end - i)
            i += LANES
        column[j] = scale
    return True


cdef void solve_lower(const Band* L, double* x) noexcept nogil:
    """Overwrite x with inverse(L) x."""
    cdef Py_ssize_t i, j, n = L.n, stride = L.stride
    cdef const double* column
    cdef double total
    if L.bandwidth < 32:  # overlapping vector stores would stall each next column
        for i in range(n):
            total = x[i]
            for j in range(max(0, i - L.bandwidth), i):
                total -= L.data[j * stride + i] * x[j]
            x[i] = total * L.data[i * stride + i]
        return
    for j in range(n):
        column = L.data + j * stride
        x[j] *= column[j]
        if x[j] != 0:
            axpy(-x[j], column + j + 1, NULL, x + j + 1, min(n - 1 - j, L.bandwidth))


cdef void solve_upper(const Band* L, double* x) noexcept nogil:
    """Overwrite x with inverse(L') x."""
    cdef Py_ssize_t i, j, end, near
    cdef const double* column
    cdef double total
    for j in range(L.n - 1, -1, -1):
        column, end, total = L.data + j * L.stride, min(L.n, j + L.bandwidth + 1), x[j]
        near = min(end, j + 9)  # values just stored are quicker to read back one by one
        if near < end:
            total -= dot(column + near, x + near, NULL, end - near)
        for i in range(near - 1, j, -1):
            total -= column[i] * x[i]
        x[j] = total * column[j]


cdef void regress(
    const float* grams, const int* neighbours, const double* free, double damping,
    const int* columns, Py_ssize_t count, float* out,
) noexcept nogil:
    """For each listed column, the last row of the inverse Cholesky factor of its local Gram matrix.

    Neighbours whose `free` is 0 are left out. One column is handled in each lane.
    """
    cdef vec L[NEIGHBOUR_PAIRS]
    cdef vec keep[NEIGHBOURS]
    cdef vec x[NEIGHBOURS]
    cdef vec total
    cdef vec* row
    cdef vec* earlier
    cdef Py_ssize_t done = 0, column
    cdef int a, b, k, slot
    while done < count:
        for slot in range(LANES):
            column = columns[min(done + slot, count - 1)]
            for a in range(NEIGHBOURS):
                set_lane(keep[a], slot, free[neighbours[column * NEIGHBOURS + a]])
            for a in range(NEIGHBOUR_PAIRS):
                set_lane(L[a], slot, grams[column * NEIGHBOUR_PAIRS + a])
        for a in range(NEIGHBOURS):
            row = L + a * (a + 1) // 2
            for b in range(a):
                earlier, total = L + b * (b + 1) // 2, row[b] * keep[a] * keep[b]
                for k in range(b):
                    total -= row[k] * earlier[k]
                row[b] = total * earlier[b]
            total = splat(1 + damping)
            for k in range(a):
                total -= row[k] * row[k]
            row[a] = 1 / vsqrt(vmax(total, splat(damping)))
            x[a] = splat(0)
        x[NEIGHBOURS - 1] = keep[NEIGHBOURS - 1]
        for a in range(NEIGHBOURS - 1, -1, -1):
            row = L + a * (a + 1) // 2
            x[a] *= row[a]
            for b in range(a):
                x[b] -= row[b] * x[a]
        for slot in range(min(<Py_ssize_t>LANES, count - done)):
            column = columns[done + slot]
            for a in range(NEIGHBOURS):
                out[column * NEIGHBOURS + a] = lane(x[a], slot)
        done += LANES
