"""A matrix as the solver sees it: a few products on a range of rows, each added to its output.

Vectors with a value for each row begin at row `start`. Making a matrix scans it once, and it never
changes afterwards, so threads share it.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY

from semilog._core.runtime.abi cimport PADDING, PLAIN, Band, CsrShape, Entries, Range
from semilog._core.runtime.costs cimport BRIEF, scan_cost
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport fill
from semilog._core.runtime.threads cimport parallel, parts_for, share


cdef enum:
    MOST_SCANNERS = 64  # threads, so that their findings fit on the stack


cdef struct Scan:
    void* matrix
    Findings[MOST_SCANNERS] found


cdef Findings NOTHING  # zeros, as any static is
NOTHING.values = Range(INFINITY, -INFINITY, False)


cdef void scan_part(void* context, int part, int parts) noexcept nogil:
    cdef Scan* scan = <Scan*>context
    cdef Findings found = NOTHING
    (<Matrix>scan.matrix).scan((<Matrix>scan.matrix).split(part, parts),
                               (<Matrix>scan.matrix).split(part + 1, parts), &found)
    scan.found[part] = found


cdef struct Spans:
    const double* values
    Py_ssize_t size
    Range[MOST_SCANNERS] found


cdef void span_part(void* context, int part, int parts) noexcept nogil:
    cdef Spans* spans = <Spans*>context
    cdef Py_ssize_t first = share(spans.size, part, parts)
    cdef Py_ssize_t last = share(spans.size, part + 1, parts)
    spans.found[part] = kernels.span(spans.values + first, last - first)


cdef Range span_of(const double* values, Py_ssize_t size, int threads) except *:
    cdef Spans spans
    cdef int part, parts = parts_for(scan_cost(size), min(threads, MOST_SCANNERS))
    spans.values, spans.size = values, size
    with nogil:
        parallel(span_part, &spans, parts)
    for part in range(1, parts):
        widen(&spans.found[0], spans.found[part])
    return spans.found[0]


cdef inline double sum_of(const double* values, Py_ssize_t n) noexcept nogil:
    cdef double[PADDING] lanes
    cdef Py_ssize_t i, k
    fill(lanes, 0, PADDING)
    for i in range(n // PADDING):
        for k in range(PADDING):
            lanes[k] += values[i * PADDING + k]
    for k in range(n % PADDING):
        lanes[k] += values[n - 1 - k]
    for k in range(1, PADDING):
        lanes[0] += lanes[k]
    return lanes[0]


@cython.no_gc
cdef class Matrix:
    """A subclass gives the products of its stored columns."""

    cdef Findings scan_all(self, int threads) except *:
        cdef Scan scan
        cdef Findings whole = NOTHING
        cdef CsrShape* shape
        cdef int part, parts = parts_for(self.pass_cost, min(threads, MOST_SCANNERS))
        scan.matrix = <void*>self
        if self.pass_cost < BRIEF:
            scan_part(&scan, 0, 1)
        else:
            with nogil:
                parallel(scan_part, &scan, parts)
        for part in range(parts):
            widen(&whole.values, scan.found[part].values)
            shape = &scan.found[part].shape
            whole.shape.least_index = min(whole.shape.least_index, shape.least_index)
            whole.shape.greatest_index = max(whole.shape.greatest_index, shape.greatest_index)
            whole.shape.bandwidth = max(whole.shape.bandwidth, shape.bandwidth)
            whole.shape.disorders += shape.disorders
            whole.shape.singletons += shape.singletons
            whole.shape.empty += shape.empty
            whole.shape.pairs += shape.pairs
            whole.shape.run_pairs += shape.run_pairs
        self.finite = not whole.values.has_nan and -INFINITY < whole.values.low and (
            whole.values.high < INFINITY
        )
        self.largest = max(whole.values.high, -whole.values.low, 0.0)
        self.has_negatives = whole.values.low < 0
        self.has_empty_rows, self.precision = whole.shape.empty > 0, DBL_EPSILON
        return whole

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop, Findings* found) noexcept nogil:
        """Add these rows to `found`."""

    def append_ones(self):
        """Add a last column for an intercept, without storing it, before the matrix is used."""
        self.n_cols, self.bandwidth = self.n_stored + 1, self.n_stored
        self.largest, self.has_empty_rows = max(self.largest, 1.0), False
        self.gram_cost += self.pass_cost / 2
        self.gram_scratch += self.n_stored

    cdef Py_ssize_t split(self, int part, int parts) noexcept nogil:
        """The first row of a part, when parts hold equal work."""
        return share(self.n_rows, part, parts)

    cdef void matvec(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        """out += X v"""
        cdef Py_ssize_t i
        cdef double intercept
        if self.n_cols > self.n_stored:
            intercept = v[self.n_stored]
            for i in range(stop - start):
                out[i] += intercept
        self.stored_matvec(start, stop, v, out)

    cdef void rmatvec(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        """out += X' factors, after mapping the entries of X."""
        if self.n_cols > self.n_stored:
            out[self.n_stored] += sum_of(factors, stop - start)
        self.stored_rmatvec(start, stop, entries, factors, out)

    cdef void gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil:
        """Columns first .. last of out += X' diag(weight) X"""
        cdef Py_ssize_t j, n, p = self.n_stored
        if self.n_cols == p:
            self.stored_gram(start, stop, weight, out, first, last, scratch)
            return
        cdef Band stored = Band(out.data, p, p - 1, out.stride)
        cdef double* last_row = scratch + self.gram_scratch - p
        fill(last_row, 0, p)
        if last > p:
            out.data[p * (out.stride + 1)] += sum_of(weight, stop - start)
            last = p
        while start < stop and first < last:  # in blocks, so that X is read from memory once
            n = min(<Py_ssize_t>GRAM_ROWS, stop - start)
            self.stored_gram(start, start + n, weight, &stored, first, last, scratch)
            self.stored_rmatvec(start, start + n, PLAIN, weight, last_row)
            start, weight = start + n, weight + n
        for j in range(first, last):
            out.data[j * out.stride + p] += last_row[j]

    cdef void errors(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        """out = about the rounding error of X v, for v >= 0"""
        fill(out, v[self.n_stored] if self.n_cols > self.n_stored else 0, stop - start)
        if self.has_negatives:
            self.stored_magnitudes(start, stop, v, out)
        else:
            self.stored_matvec(start, stop, v, out)
        kernels.multiply(self.precision, out, NULL, out, stop - start)

    cdef void stored_magnitudes(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        pass

    cdef void* with_entries(self) except NULL nogil:
        """The same Matrix, in a form whose single rows are cheap to reach."""
        return <void*>self

    cdef void stored_matvec(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        pass

    cdef void stored_rmatvec(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        pass

    cdef void stored_gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil:
        pass

    cdef Matrix for_one_thread(self):
        return self

    cdef int check(self) except -1 nogil:
        """Raise whatever went wrong in a product since the last check."""
        return 0
