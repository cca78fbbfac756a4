"""A sparse matrix, stored by rows."""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs

from semilog._core.abi cimport PADDING, Band, Csr, CsrShape, Entries
from semilog._core.dispatch cimport kernels
from semilog._core.matrix cimport Findings, Matrix
from semilog._core.memory cimport clip
from semilog._core.threads cimport share

cnp.import_array()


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
        cdef Findings found = self.scan_all(threads)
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

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop, Findings* found) noexcept nogil:
        cdef Py_ssize_t first = index_at(self.csr.indptr, self.csr.wide, start)
        cdef Py_ssize_t last = index_at(self.csr.indptr, self.csr.wide, stop)
        found.values = kernels.span(self.csr.data + first, last - first)
        while start < stop:
            kernels.csr_shape(&self.csr, start, min(start + 256, stop), &found.shape)
            start += 256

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

    cdef void stored_magnitudes(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        cdef Csr A = self.csr
        cdef Py_ssize_t i, k
        for i in range(start, stop):
            for k in range(index_at(A.indptr, A.wide, i), index_at(A.indptr, A.wide, i + 1)):
                out[i - start] += fabs(A.data[k]) * v[index_at(A.indices, A.wide, k)]

    cdef void stored_backward(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        kernels.csr_backward(&self.csr, start, stop, entries, factors, out)

    cdef void stored_gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil:
        kernels.csr_gram(&self.csr, start, stop, weight, out, first, last)
