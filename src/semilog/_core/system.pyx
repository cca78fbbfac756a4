"""Solves with H + diag(extra), where H is a band, in some order of the columns, plus a border.

The border holds the few columns, such as an intercept, that would make the band full.
"""

cimport cython
cimport numpy as cnp

from semilog._core.dispatch cimport kernels
from semilog._core.linalg cimport band_shape, band_size, cholesky, solve as cholesky_solve
from semilog._core.memory cimport Arena, fill
from semilog._core.objective cimport Objective

cnp.import_array()


@cython.final
cdef class Layout:
    """`order` lists the band's columns and then the border's, and `matrices` has each term's
    matrix on the band's columns. Without them the order is the natural one."""

    def __init__(self, Py_ssize_t reach, cnp.ndarray order=None, matrices=()):
        self.reach, self.order_array, self.matrices = reach, order, matrices
        if order is not None:
            self.order = <const Py_ssize_t*>cnp.PyArray_DATA(order)
            self.n_border = len(order) - matrices[0].n_cols
        for k, matrix in enumerate(matrices):
            self.reordered[k] = <void*>matrix


cdef class System:
    def __cinit__(self, Objective objective not None, Layout layout not None):
        self.objective, self.layout, self.p = objective, layout, objective.p
        self.band = band_shape(self.p - layout.n_border, layout.reach)
        self.corner = band_shape(layout.n_border, layout.n_border)

    cdef int allocate(self, Arena arena) except -1 nogil:
        self.band.data = arena.doubles(band_size(&self.band))
        self.corner.data = arena.doubles(band_size(&self.corner))
        self.border = arena.doubles(self.corner.n * self.band.n)
        self.solved_border = arena.doubles(self.corner.n * self.band.n)
        self.work, self.column = arena.doubles(self.p), arena.doubles(self.p)
        self.ones = arena.doubles(self.p)
        return 0

    cdef Py_ssize_t index(self, Py_ssize_t position) noexcept nogil:
        return self.layout.order[position] if self.layout.order else position

    cdef int factor(self, const double* extra, double* diagonal) except -1 nogil:
        """Factor at the point last evaluated, and write the diagonal of H. False if that fails."""
        cdef void** reordered = &self.layout.reordered[0] if self.layout.order else NULL
        cdef double* entry
        cdef Py_ssize_t a, j
        self.ridge = 1e-14
        while self.ridge < 1e-7:
            self.objective.hessian(&self.band, reordered)
            for a in range(self.band.n):
                entry, j = self.band.data + a * (self.band.stride + 1), self.index(a)
                diagonal[j] = entry[0]
                entry[0] = entry[0] * (1 + self.ridge) + extra[j]
            if cholesky(&self.band, self.objective.threads, &self.objective.watch):
                if self.factor_border(extra, diagonal):
                    self.prepare_total()
                    return True
            self.ridge *= 100
        return False

    cdef void prepare_total(self) noexcept nogil:
        if self.objective.region.has_total:
            fill(self.ones, 1, self.p)
            self.divide(self.ones)

    cdef int factor_border(self, const double* extra, double* diagonal) except -1 nogil:
        """Factor the border's Schur complement."""
        cdef Py_ssize_t a, b, j, n = self.band.n, width = self.corner.n
        cdef double* entries
        for b in range(width):
            j, entries = self.index(n + b), self.corner.data + b * width
            fill(self.work, 0, self.p)
            self.work[j] = 1
            self.objective.product(self.work, self.column)
            for a in range(n):
                self.border[b * n + a] = self.solved_border[b * n + a] = self.column[self.index(a)]
            cholesky_solve(&self.band, self.solved_border + b * n)
            for a in range(b, width):
                entries[a] = self.column[self.index(n + a)]
            diagonal[j] = entries[b]
            entries[b] = entries[b] * (1 + self.ridge) + extra[j]
        for b in range(width):
            for a in range(b, width):
                self.corner.data[b * width + a] -= kernels.dot(
                    self.border + a * n, self.solved_border + b * n, NULL, n
                )
        return cholesky(&self.corner, 1, &self.objective.watch)

    cdef void divide(self, double* x) noexcept nogil:
        cdef Py_ssize_t a, b, n = self.band.n
        if not self.layout.order:
            cholesky_solve(&self.band, x)
            return
        for a in range(self.p):
            self.work[a] = x[self.index(a)]
        cholesky_solve(&self.band, self.work)
        for b in range(self.corner.n):
            self.work[n + b] -= kernels.dot(self.border + b * n, self.work, NULL, n)
        cholesky_solve(&self.corner, self.work + n)
        for b in range(self.corner.n):
            kernels.axpy(-self.work[n + b], self.solved_border + b * n, NULL, self.work, n)
        for a in range(self.p):
            x[self.index(a)] = self.work[a]

    cdef double solve(self, double* x, double shortfall) noexcept nogil:
        """Overwrite x with the solution. Under a total it sums to `shortfall`, at the cost of
        the amount returned being taken from every entry of x first."""
        cdef double total = 0, ones = 0
        cdef Py_ssize_t j
        self.divide(x)
        if not self.objective.region.has_total:
            return 0
        for j in range(self.p):
            total, ones = total + x[j], ones + self.ones[j]
        kernels.axpy(-(total - shortfall) / ones, self.ones, NULL, x, self.p)
        return (total - shortfall) / ones
