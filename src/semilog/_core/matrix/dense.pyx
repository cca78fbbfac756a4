"""A dense matrix in either order, or a frame's columns wherever they lie."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt

import numpy as np

from semilog._core.runtime.abi cimport (
    MAGNITUDES, PADDING, PLAIN, Band, Entries, Lines, Range, line_at,
)
from semilog._core.runtime.costs cimport IN_CACHE, dense_gram_cost, dense_pass_cost
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.linalg.cholesky cimport lapack
from semilog._core.matrix.base cimport GRAM_ROWS, Findings, Matrix, widen
from semilog._core.runtime.memory cimport Arena, prefetch

cnp.import_array()


cdef enum:
    FEW_COLUMNS = 256  # up to here, BLAS spends longer packing a block than the kernels take in all
    BLOCK_ENTRIES = 32768  # of a block of rows, which must still be cached for its second product
    STRIP = 32  # rows transposed at a time, which stay in the nearest cache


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
        self.n_cols, self.bandwidth, self.threadable = p, p - 1, True
        # Columns need long runs for the prefetcher, and the rows' own vectors must stay cached too.
        self.block = min(
            max(BLOCK_ENTRIES // p // PADDING * PADDING, 512 if self.by_column else 16), 1024
        )
        self.pass_cost, self.gram_cost = dense_pass_cost(n, p), dense_gram_cost(n, p)
        self.gram_uses_lapack = p > FEW_COLUMNS and (n * p > IN_CACHE or not self.by_column)
        if self.gram_uses_lapack or not self.by_column:
            self.gram_scratch = GRAM_ROWS * (p + PADDING)
        self.full = self.scan_all(threads).values.low > 0

    cdef int take_array(self, object array) except -1:
        cdef Py_ssize_t i, j, strip, first, n = cnp.PyArray_DIM(<cnp.ndarray?>array, 0)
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
            for strip in range((n + STRIP - 1) // STRIP):
                first = strip * STRIP
                for j in range(p):
                    for i in range(4):  # this order hides the next strip from the prefetcher
                        prefetch(data + (first + STRIP) * p + STRIP * j + 8 * i)
                    for i in range(first, min(first + STRIP, n)):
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

    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop, Findings* found) noexcept nogil:
        cdef Range values
        cdef Py_ssize_t i, j, n, p = self.n_stored
        cdef const double* block
        while start < stop:
            n, block = min(self.block, stop - start), self.from_row(start)
            values = Range(INFINITY, -INFINITY, False)
            if self.by_column:
                for j in range(p):
                    widen(&values, kernels.span(line_at(block, self.lines, j), n))
            else:
                values = kernels.span(block, n * p)
            widen(&found.values, values)
            if values.low <= 0:
                for i in range(n):
                    j = 0
                    while j < p and not (
                        line_at(block, self.lines, j)[i] if self.by_column else block[i * p + j]
                    ):
                        j += 1
                    found.shape.empty += j == p
            start += n

    cdef void times(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* v, double* out
    ) noexcept nogil:
        cdef const double* block = self.from_row(start)
        if self.by_column:
            kernels.combine(block, self.lines, self.n_stored, stop - start, entries, v, out)
        else:
            kernels.dots(block, self.lines, stop - start, self.n_stored, entries, v, out, 0)

    cdef void stored_matvec(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        self.times(start, stop, PLAIN, v, out)

    cdef void stored_magnitudes(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        self.times(start, stop, MAGNITUDES, v, out)

    cdef void stored_rmatvec(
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
                n = min(n, max(64, 2048 // p))  # so that the scaled copy stays in cache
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
