"""A sparse matrix, stored by rows."""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs

from semilog._core.runtime.abi cimport PADDING, Band, Csr, CsrShape, Entries
from semilog._core.runtime.costs cimport csr_pairs_cost, csr_pass_cost
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.matrix.base cimport Findings, Matrix
from semilog._core.runtime.memory cimport Arena
from semilog._core.runtime.threads cimport share

cnp.import_array()


cdef enum:
    BLOCK_ENTRIES = 32768  # of a block of rows, which must still be cached for its second product
    BLOCK_ROWS = 256  # at most, which is as many short rows as the kernels sweep in one run
    ROW_ENTRIES = 4  # that a row costs as much as, in sharing out the work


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
        self.block = BLOCK_ENTRIES * self.n_rows // (entries + 1) // PADDING * PADDING
        self.block = min(max(self.block, <Py_ssize_t>PADDING), <Py_ssize_t>BLOCK_ROWS)
        self.pass_cost = csr_pass_cost(self.n_rows, entries)
        cdef Findings found = self.scan_all(threads)
        cdef CsrShape shape = found.shape
        self.csr.uniform = self.finite and found.values.low == found.values.high
        self.in_range = shape.least_index >= 0 and shape.greatest_index < n_cols
        self.canonical = shape.disorders == 0
        self.bandwidth, self.singletons, self.pairs = shape.bandwidth, shape.singletons, shape.pairs
        self.gram_cost = self.pass_cost + csr_pairs_cost(
            shape.pairs - shape.run_pairs, shape.run_pairs, shape.bandwidth
        )

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop, Findings* found) noexcept nogil:
        cdef Py_ssize_t first = index_at(self.csr.indptr, self.csr.wide, start)
        cdef Py_ssize_t last = index_at(self.csr.indptr, self.csr.wide, stop)
        found.values = kernels.span(self.csr.data + first, last - first)
        while start < stop:
            kernels.csr_shape(&self.csr, start, min(start + BLOCK_ROWS, stop), &found.shape)
            start += BLOCK_ROWS

    cdef int copy_columns(self, CsrMatrix whole, const double* kept, Arena arena) except -1 nogil:
        """Make this blank matrix a copy of the columns whose `kept` is 1, for products alone."""
        cdef Csr source = whole.csr
        cdef Py_ssize_t i, j, k, size = 0, n = whole.n_rows
        if not self.csr.data:  # only the pages that are written take memory
            k = index_at(source.indptr, source.wide, n) + 1
            self.csr = Csr(arena.doubles(k), arena.take(k * sizeof(int)),
                           arena.take((n + 1) * sizeof(int)), False, source.uniform)
            self.n_rows, self.n_cols, self.n_stored = n, whole.n_cols, whole.n_stored
        cdef double* data = <double*>self.csr.data
        cdef int* indices = <int*>self.csr.indices
        cdef int* indptr = <int*>self.csr.indptr
        indptr[0] = 0
        for i in range(n):
            for k in range(index_at(source.indptr, source.wide, i),
                           index_at(source.indptr, source.wide, i + 1)):
                j = index_at(source.indices, source.wide, k)
                data[size], indices[size] = source.data[k], j
                size += <Py_ssize_t>kept[j]
            indptr[i + 1] = size
        self.pass_cost = csr_pass_cost(n, size)
        return 0

    cdef int own_structure(self) except -1:
        """Stop sharing the indices, which the caller might change."""
        self.indices, self.indptr = self.indices.copy(), self.indptr.copy()
        self.csr.indices = cnp.PyArray_DATA(self.indices)
        self.csr.indptr = cnp.PyArray_DATA(self.indptr)
        return 0

    def append_ones(self):
        Matrix.append_ones(self)
        self.singletons = 0

    cdef Py_ssize_t split(self, int part, int parts) noexcept nogil:
        cdef Py_ssize_t middle, low = 0, high = self.n_rows
        cdef Py_ssize_t work = index_at(self.csr.indptr, self.csr.wide, high) + ROW_ENTRIES * high
        if part == 0 or part == parts:
            return high if part else 0
        while low < high:
            middle = (low + high) // 2
            if (index_at(self.csr.indptr, self.csr.wide, middle) + ROW_ENTRIES * middle
                    < share(work, part, parts)):
                low = middle + 1
            else:
                high = middle
        return low

    cdef void stored_matvec(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        kernels.csr_matvec(&self.csr, start, stop, v, out)

    cdef void stored_magnitudes(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        cdef Csr A = self.csr
        cdef Py_ssize_t i, k
        for i in range(start, stop):
            for k in range(index_at(A.indptr, A.wide, i), index_at(A.indptr, A.wide, i + 1)):
                out[i - start] += fabs(A.data[k]) * v[index_at(A.indices, A.wide, k)]

    cdef void stored_rmatvec(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        kernels.csr_rmatvec(&self.csr, start, stop, entries, factors, out)

    cdef void stored_gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil:
        kernels.csr_gram(&self.csr, start, stop, weight, out, first, last)
