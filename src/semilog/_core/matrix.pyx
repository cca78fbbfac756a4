"""A matrix as the solver sees it: a few products on a range of rows, each added to its output.

Vectors with a value for each row begin at row `start`. Making a matrix scans it once, and it never
changes afterwards, so threads share it.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt

from semilog._core.abi cimport PADDING, PLAIN, Band, Csr, CsrShape, Entries, Range
from semilog._core.dispatch cimport kernels
from semilog._core.linalg cimport lapack
from semilog._core.memory cimport Arena, clip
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


@cython.no_gc
cdef class Matrix:
    cdef Py_ssize_t split(self, int part, int parts) noexcept nogil:
        """The first row of a part, when parts hold equal work."""
        return share(self.n_rows, part, parts)

    cdef void forward(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        """out += X v"""

    cdef void backward(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        """out += X' factors, after mapping the entries of X."""

    cdef void gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil:
        """Columns first .. last of out += X' diag(weight) X"""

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
    """Wraps an aligned, contiguous float64 array in either order."""

    def __init__(self, cnp.ndarray array not None, int threads):
        cdef Py_ssize_t i, j, n = cnp.PyArray_DIM(array, 0), p = cnp.PyArray_DIM(array, 1)
        cdef double* columns
        self.n_rows, self.n_cols, self.reach = n, p, p - 1
        self.array, self.data = array, <const double*>cnp.PyArray_DATA(array)
        self.by_column = cnp.PyArray_IS_F_CONTIGUOUS(array)
        self.stride = n if self.by_column else p
        if not self.by_column and (p < PADDING or (n * p <= IN_CACHE and p <= 4 * n)):
            # Vectors run along lines, so short rows are worth a transposed copy.
            self.arena = Arena()
            self.by_column, self.stride = True, (n + PADDING - 1) // PADDING * PADDING
            columns = self.arena.doubles(self.stride * p)
            for i in range(n):
                for j in range(p):
                    columns[j * self.stride + i] = self.data[i * p + j]
            self.data = columns
        self.threadable = True
        self.block = min(max(32768 // p // PADDING * PADDING, 512 if self.by_column else 16), 1024)
        self.pass_cost = n * (p * (0.08 if n * p <= IN_CACHE else 0.25) + 1.5)
        self.gram_cost = self.pass_cost / 2 + 0.014 * n * p * p
        self.gram_uses_lapack = p > FEW_COLUMNS and (n * p > IN_CACHE or not self.by_column)
        if self.gram_uses_lapack or not self.by_column:
            self.gram_scratch = GRAM_ROWS * (p + PADDING)
        self.full = scan_all(self, scan_dense, threads).values.low > 0

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop, void* findings) noexcept nogil:
        cdef Findings* found = <Findings*>findings
        cdef Range values
        cdef Py_ssize_t i, j, n, step = self.stride if self.by_column else 1
        cdef const double* row
        while start < stop:
            n, values = min(self.block, stop - start), NOTHING.values
            if self.by_column:
                for j in range(self.n_cols):
                    widen(&values, kernels.span(self.data + j * step + start, n))
            else:
                values = kernels.span(self.data + start * self.stride, n * self.stride)
            widen(&found.values, values)
            for i in range(start, start + n if values.low <= 0 else start):
                row, j = self.data + (i if self.by_column else i * self.stride), 0
                while j < self.n_cols and row[j * step] == 0:
                    j += 1
                found.shape.empty += j == self.n_cols
            start += n

    cdef void forward(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        if self.by_column:
            kernels.combine(self.data + start, self.stride, self.n_cols, stop - start,
                            PLAIN, v, out)
        else:
            kernels.dots(self.data + start * self.stride, self.stride, stop - start, self.n_cols,
                         PLAIN, v, out)

    cdef void backward(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        if self.by_column:
            kernels.dots(self.data + start, self.stride, self.n_cols, stop - start, entries,
                         factors, out)
        else:
            kernels.combine(self.data + start * self.stride, self.stride, stop - start, self.n_cols,
                            entries, factors, out)

    cdef void gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil:
        cdef Py_ssize_t i, n, p = self.n_cols
        cdef double* scaled = scratch + GRAM_ROWS if scratch else NULL
        while start < stop:
            n = min(<Py_ssize_t>GRAM_ROWS, stop - start)
            if not self.gram_uses_lapack and self.by_column:
                kernels.gram(self.data + start, self.stride, n, weight, out, first, last)
            elif not self.gram_uses_lapack:
                n = min(n, max(64, 2048 // p))
                kernels.gram_of_rows(self.data + start * p, n, weight, out, first, last, scratch)
            else:
                for i in range(n):
                    scratch[i] = sqrt(weight[i])
                if self.by_column:
                    kernels.scale_lines(self.data + start, self.stride, p, n, scratch, False,
                                        scaled)
                else:
                    kernels.scale_lines(self.data + start * p, p, n, p, scratch, True, scaled)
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
                       cnp.PyArray_DATA(indptr), cnp.PyArray_ITEMSIZE(indices) == 8)
        self.n_rows, self.n_cols, self.threadable = cnp.PyArray_DIM(indptr, 0) - 1, n_cols, True
        cdef Py_ssize_t entries = index_at(self.csr.indptr, self.csr.wide, self.n_rows)
        self.block = min(max(32768 * self.n_rows // (entries + 1) // PADDING * PADDING, 8), 256)
        self.pass_cost = 0.8 * entries + 3.0 * self.n_rows
        cdef CsrShape shape = scan_all(self, scan_csr, threads).shape
        self.in_range = shape.least_index >= 0 and shape.greatest_index < n_cols
        self.canonical = shape.disorders == 0
        self.reach, self.singletons, self.pairs = shape.reach, shape.singletons, shape.pairs
        # As the reach grows, H leaves one cache after another.
        cdef double per_pair = clip(0.5 * (shape.reach / 500.0) ** 2, 0.5, 3)
        self.gram_cost = (
            self.pass_cost + 0.1 * shape.run_pairs + per_pair * (shape.pairs - shape.run_pairs)
        )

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

    cdef void forward(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        kernels.csr_forward(&self.csr, start, stop, v, out)

    cdef void backward(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        kernels.csr_backward(&self.csr, start, stop, entries, factors, out)

    cdef void gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil:
        kernels.csr_gram(&self.csr, start, stop, weight, out, first, last)
