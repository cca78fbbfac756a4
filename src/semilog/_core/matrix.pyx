"""A matrix as the solver sees it: a few products on a range of rows, each added to its output.

Vectors with a value for each row begin at row `start`. Making a matrix scans it once, and it never
changes afterwards, so threads share it.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt

import numpy as np

from semilog._core.abi cimport (
    PADDING, PLAIN, Band, Csr, CsrShape, Entries, Lines, Range, line_at,
)
from semilog._core.dispatch cimport kernels
from semilog._core.linalg cimport lapack
from semilog._core.memory cimport Arena, clip, fill, prefetch
from semilog._core.threads cimport parallel, parts_for, share

cnp.import_array()


cdef enum:
    MOST_SCANNERS = 64
    GRAM_ROWS = 256
    FEW_COLUMNS = 256  # up to here, BLAS spends longer packing a block than the kernels take in all
    IN_CACHE = 1 << 17  # entries


cdef struct Findings:
    Range values
    CsrShape shape


cdef struct Scan:
    void* matrix
    Findings[MOST_SCANNERS] found


cdef Findings NOTHING  # zeros, as any static is
NOTHING.values = Range(INFINITY, -INFINITY, False)


cdef inline void widen(Range* whole, Range part) noexcept nogil:
    whole.low, whole.high = min(whole.low, part.low), max(whole.high, part.high)
    whole.has_nan |= part.has_nan


cdef Findings scan_all(Matrix matrix, void (*task)(void*, int, int) noexcept nogil, int threads):
    cdef Scan scan
    cdef Findings whole = NOTHING
    cdef CsrShape* shape
    cdef int part, parts = parts_for(matrix.pass_cost, min(threads, MOST_SCANNERS))
    scan.matrix = <void*>matrix
    if matrix.pass_cost < 1e4:
        task(&scan, 0, 1)
    else:
        with nogil:
            parallel(task, &scan, parts)
    for part in range(parts):
        widen(&whole.values, scan.found[part].values)
        shape = &scan.found[part].shape
        whole.shape.least_index = min(whole.shape.least_index, shape.least_index)
        whole.shape.greatest_index = max(whole.shape.greatest_index, shape.greatest_index)
        whole.shape.reach = max(whole.shape.reach, shape.reach)
        whole.shape.disorders += shape.disorders
        whole.shape.singletons += shape.singletons
        whole.shape.empty += shape.empty
        whole.shape.pairs += shape.pairs
        whole.shape.run_pairs += shape.run_pairs
    matrix.finite = not whole.values.has_nan and -INFINITY < whole.values.low and (
        whole.values.high < INFINITY
    )
    matrix.largest = max(whole.values.high, -whole.values.low, 0.0)
    matrix.has_negatives = whole.values.low < 0
    matrix.has_empty_rows = whole.shape.empty > 0
    return whole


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
    cdef int part, parts = parts_for(0.1 * size, min(threads, MOST_SCANNERS))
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
    """A subclass gives the three products of its stored columns."""

    def append_ones(self):
        """Add a last column for an intercept, without storing it, before the matrix is used."""
        self.n_cols, self.reach = self.n_stored + 1, self.n_stored
        self.largest, self.has_empty_rows = max(self.largest, 1.0), False
        self.gram_cost += self.pass_cost / 2
        self.gram_scratch += self.n_stored

    cdef Py_ssize_t split(self, int part, int parts) noexcept nogil:
        """The first row of a part, when parts hold equal work."""
        return share(self.n_rows, part, parts)

    cdef void forward(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        """out += X v"""
        cdef Py_ssize_t i
        cdef double intercept
        if self.n_cols > self.n_stored:
            intercept = v[self.n_stored]
            for i in range(stop - start):
                out[i] += intercept
        self.stored_forward(start, stop, v, out)

    cdef void backward(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        """out += X' factors, after mapping the entries of X."""
        if self.n_cols > self.n_stored:
            out[self.n_stored] += sum_of(factors, stop - start)
        self.stored_backward(start, stop, entries, factors, out)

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
            self.stored_backward(start, start + n, PLAIN, weight, last_row)
            start, weight = start + n, weight + n
        for j in range(first, last):
            out.data[j * out.stride + p] += last_row[j]

    cdef void stored_forward(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        pass

    cdef void stored_backward(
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


cdef void scan_dense(void* context, int part, int parts) noexcept nogil:
    cdef Scan* scan = <Scan*>context
    cdef Py_ssize_t n = (<Matrix>scan.matrix).n_rows
    scan.found[part] = NOTHING
    (<DenseMatrix>scan.matrix).scan(share(n, part, parts), share(n, part + 1, parts),
                                    &scan.found[part])


@cython.final
@cython.no_gc
cdef class DenseMatrix(Matrix):
    """Wraps an aligned, contiguous float64 array in either order, or a list of such columns."""

    def __init__(self, held, int threads):
        self.held = held
        if type(held) is list:
            self.take_columns(held)
        else:
            self.take_array(held)
        cdef Py_ssize_t n = self.n_rows, p = self.n_stored
        self.n_cols, self.reach, self.threadable = p, p - 1, True
        self.block = min(max(32768 // p // PADDING * PADDING, 512 if self.by_column else 16), 1024)
        self.pass_cost = n * (p * (0.08 if n * p <= IN_CACHE else 0.25) + 1.5)
        self.gram_cost = self.pass_cost / 2 + 0.014 * n * p * p
        self.gram_uses_lapack = p > FEW_COLUMNS and (n * p > IN_CACHE or not self.by_column)
        if self.gram_uses_lapack or not self.by_column:
            self.gram_scratch = GRAM_ROWS * (p + PADDING)
        self.full = scan_all(self, scan_dense, threads).values.low > 0

    cdef int take_array(self, object array) except -1:
        cdef Py_ssize_t i, j, first, n = cnp.PyArray_DIM(<cnp.ndarray?>array, 0)
        cdef Py_ssize_t p = cnp.PyArray_DIM(array, 1)
        cdef Py_ssize_t padded = (n + PADDING - 1) // PADDING * PADDING
        cdef const double* data = <const double*>cnp.PyArray_DATA(array)
        cdef double* columns
        self.n_rows, self.n_stored, self.by_column = n, p, cnp.PyArray_IS_F_CONTIGUOUS(array)
        self.data, self.lines = data, Lines(n if self.by_column else p, NULL)
        if not self.by_column and (p < PADDING or (n * p <= IN_CACHE and p <= 4 * n)):
            # Vectors run along lines, so short rows are worth a transposed copy.
            self.arena = Arena()
            columns = self.arena.doubles(padded * p)
            for first in range(0, n, 32):  # in strips whose rows stay in the nearest cache
                for j in range(p):
                    for i in range(4):  # this order hides the next strip from the prefetcher
                        prefetch(data + (first + 32) * p + 32 * j + 8 * i)
                    for i in range(first, min(first + 32, n)):
                        columns[j * padded + i] = data[i * p + j]
            self.by_column, self.data, self.lines = True, columns, Lines(padded, NULL)
        return 0

    cdef int take_columns(self, list columns) except -1:
        self.n_rows, self.n_stored, self.by_column = len(columns[0]), len(columns), True
        self.arena = Arena()
        cdef Py_ssize_t* starts = <Py_ssize_t*>self.arena.take(len(columns) * sizeof(Py_ssize_t))
        cdef const double* first = <const double*>cnp.PyArray_DATA(columns[0])
        cdef Py_ssize_t j
        for j in range(len(columns)):
            starts[j] = <const double*>cnp.PyArray_DATA(columns[j]) - first
        self.data, self.lines = first, Lines(0, starts)
        return 0

    @property
    def array(self):
        """All the columns as one array, which is a copy unless they are held as one."""
        array = np.array(self.held).T if type(self.held) is list else self.held
        return np.insert(array, self.n_stored, 1, axis=1) if self.n_cols > self.n_stored else array

    cdef const double* from_row(self, Py_ssize_t start) noexcept nogil:
        return self.data + (start if self.by_column else start * self.lines.stride)

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop, void* findings) noexcept nogil:
        cdef Findings* found = <Findings*>findings
        cdef Range values
        cdef Py_ssize_t i, j, n, p = self.n_stored
        cdef const double* block
        while start < stop:
            n, values, block = min(self.block, stop - start), NOTHING.values, self.from_row(start)
            if self.by_column:
                for j in range(p):
                    widen(&values, kernels.span(line_at(block, self.lines, j), n))
            else:
                values = kernels.span(block, n * p)
            widen(&found.values, values)
            for i in range(n if values.low <= 0 else 0):
                j = 0
                while j < p and not (
                    line_at(block, self.lines, j)[i] if self.by_column else block[i * p + j]
                ):
                    j += 1
                found.shape.empty += j == p
            start += n

    cdef void stored_forward(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        cdef const double* block = self.from_row(start)
        if self.by_column:
            kernels.combine(block, self.lines, self.n_stored, stop - start, PLAIN, v, out)
        else:
            kernels.dots(block, self.lines, stop - start, self.n_stored, PLAIN, v, out, 0)

    cdef void stored_backward(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        cdef const double* block = self.from_row(start)
        cdef Py_ssize_t ahead, n = stop - start, p = self.n_stored
        if self.by_column:  # memory would be idle while this block is read again, so fetch the next
            ahead = n if self.n_rows * p > 8 * IN_CACHE else 0
            kernels.dots(block, self.lines, p, n, entries, factors, out, ahead)
        else:
            kernels.combine(block, self.lines, n, p, entries, factors, out)

    cdef void stored_gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil:
        cdef Py_ssize_t i, n, p = self.n_stored
        cdef double* scaled = scratch + GRAM_ROWS if scratch else NULL
        cdef const double* block
        while start < stop:
            n, block = min(<Py_ssize_t>GRAM_ROWS, stop - start), self.from_row(start)
            if not self.gram_uses_lapack and self.by_column:
                kernels.gram(block, self.lines, n, weight, out, first, last)
            elif not self.gram_uses_lapack:
                n = min(n, max(64, 2048 // p))
                kernels.gram_of_rows(block, n, weight, out, first, last, scratch)
            else:
                for i in range(n):
                    scratch[i] = sqrt(weight[i])
                if self.by_column:
                    kernels.scale_lines(block, self.lines, p, n, scratch, False, scaled)
                else:
                    kernels.scale_lines(block, self.lines, n, p, scratch, True, scaled)
                lapack.update(out, first, last, 1, scaled, n if self.by_column else p, n,
                              self.by_column)
            start, weight = start + n, weight + n


cdef void scan_csr(void* context, int part, int parts) noexcept nogil:
    cdef Scan* scan = <Scan*>context
    cdef Findings found = NOTHING
    cdef Py_ssize_t start = (<CsrMatrix>scan.matrix).split(part, parts)
    cdef Py_ssize_t stop = (<CsrMatrix>scan.matrix).split(part + 1, parts)
    cdef Csr* csr = &(<CsrMatrix>scan.matrix).csr
    cdef Py_ssize_t first = index_at(csr.indptr, csr.wide, start)
    found.values = kernels.span(csr.data + first, index_at(csr.indptr, csr.wide, stop) - first)
    while start < stop:
        kernels.csr_shape(csr, start, min(start + 256, stop), &found.shape)
        start += 256
    scan.found[part] = found


@cython.final
@cython.no_gc
cdef class CsrMatrix(Matrix):
    """Wraps contiguous float64 data, with indices and a sound indptr both int32 or both int64.

    It may be used only if the scan finds it `in_range` and `canonical`.
    """

    def __init__(
        self, cnp.ndarray data not None, cnp.ndarray indices not None, cnp.ndarray indptr not None,
        Py_ssize_t n_cols, int threads,
    ):
        self.data, self.indices, self.indptr = data, indices, indptr
        self.csr = Csr(<const double*>cnp.PyArray_DATA(data), cnp.PyArray_DATA(indices),
                       cnp.PyArray_DATA(indptr), cnp.PyArray_ITEMSIZE(indices) == 8, False)
        self.n_rows, self.threadable = cnp.PyArray_DIM(indptr, 0) - 1, True
        self.n_cols = self.n_stored = n_cols
        cdef Py_ssize_t entries = index_at(self.csr.indptr, self.csr.wide, self.n_rows)
        self.block = min(max(32768 * self.n_rows // (entries + 1) // PADDING * PADDING, 8), 256)
        self.pass_cost = 0.8 * entries + 3.0 * self.n_rows
        cdef Findings found = scan_all(self, scan_csr, threads)
        cdef CsrShape shape = found.shape
        self.csr.uniform = self.finite and found.values.low == found.values.high
        self.in_range = shape.least_index >= 0 and shape.greatest_index < n_cols
        self.canonical = shape.disorders == 0
        self.reach, self.singletons, self.pairs = shape.reach, shape.singletons, shape.pairs
        # As the reach grows, H leaves one cache after another.
        cdef double per_pair = clip(0.5 * (shape.reach / 500.0) ** 2, 0.5, 3)
        self.gram_cost = (
            self.pass_cost + 0.1 * shape.run_pairs + per_pair * (shape.pairs - shape.run_pairs)
        )

    def append_ones(self):
        Matrix.append_ones(self)
        self.singletons = 0

    cdef Py_ssize_t split(self, int part, int parts) noexcept nogil:
        cdef Py_ssize_t middle, low = 0, high = self.n_rows
        cdef Py_ssize_t work = index_at(self.csr.indptr, self.csr.wide, high) + 4 * high
        if part == 0 or part == parts:
            return high if part else 0
        while low < high:
            middle = (low + high) // 2
            if (index_at(self.csr.indptr, self.csr.wide, middle) + 4 * middle
                    < share(work, part, parts)):
                low = middle + 1
            else:
                high = middle
        return low

    cdef void stored_forward(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        kernels.csr_forward(&self.csr, start, stop, v, out)

    cdef void stored_backward(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        kernels.csr_backward(&self.csr, start, stop, entries, factors, out)

    cdef void stored_gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil:
        kernels.csr_gram(&self.csr, start, stop, weight, out, first, last)
