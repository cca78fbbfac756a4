"""Solves with H + diag(extra), where H is a band B, in some order of the columns, plus a border:

    [B  C]
    [C' D]    is solved by factoring B and the Schur complement D - C' inverse(B) C.

The border holds the few columns, such as an intercept, that would make the band full (George and
Liu, Computer Solution of Large Sparse Positive Definite Systems, 1981).
"""

cimport cython
cimport numpy as cnp

from semilog._core.linalg.cholesky cimport band_shape, band_size, cholesky, substitute
from semilog._core.matrix.base cimport Matrix
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, fill

cnp.import_array()

cdef const double LEAST_RIDGE = 1e-14  # the rounding of a long band's factor
cdef const double MOST_RIDGE = 1e-7  # a matrix that needs more is not a Hessian
cdef const double RIDGE_GROWTH = 100  # each try forms H again


cdef class System(Inverse):
    """The inverse of H + ridge diag(H) + diag(extra)."""

    cdef int allocate(self, Arena arena) except -1 nogil:
        return 0

    cdef int factor(self, const double* extra, double* diagonal) except -1 nogil:
        """Factor at the point last evaluated, and write the diagonal of H. False if that fails."""
        return False


@cython.final
cdef class BandSystem(System):
    """`order` lists the band's columns and then the border's, and `matrices` has each term's
    matrix, or None, on the band's columns. Without them the order is the natural one."""

    def __init__(self, Objective objective not None, cnp.ndarray order=None, list matrices=None):
        cdef Py_ssize_t n_border = 0, bandwidth = objective.bandwidth
        self.objective, self.n = objective, objective.p
        self.order_array, self.matrices = order, matrices
        if order is not None:
            self.order = <const Py_ssize_t*>cnp.PyArray_DATA(order)
            n_border = self.n - (<Matrix>matrices[0]).n_cols
            bandwidth = max([each.bandwidth for each in matrices if each is not None])
            self.reordered = <void**>objective.arena.take(len(matrices) * sizeof(void*))
            for k, matrix in enumerate(matrices):
                self.reordered[k] = <void*>matrix
        self.band = band_shape(self.n - n_border, bandwidth)
        self.corner = band_shape(n_border, n_border)

    cdef int allocate(self, Arena arena) except -1 nogil:
        self.band.data = arena.doubles(band_size(&self.band))
        self.corner.data = arena.doubles(band_size(&self.corner))
        self.border = arena.doubles(self.corner.n * self.band.n)
        self.solved_border = arena.doubles(self.corner.n * self.band.n)
        self.permuted, self.solved_normal = arena.doubles(self.n), arena.doubles(self.n)
        self.unit_vector, self.column = arena.doubles(self.n), arena.doubles(self.n)
        return 0

    cdef Py_ssize_t index(self, Py_ssize_t position) noexcept nogil:
        return self.order[position] if self.order else position

    cdef int factor(self, const double* extra, double* diagonal) except -1 nogil:
        cdef double* entry
        cdef Py_ssize_t a, j
        self.ridge, self.has_normal = LEAST_RIDGE, False
        while self.ridge < MOST_RIDGE:
            self.objective.hessian(&self.band, self.reordered)
            self.objective.count_factorisation()
            for a in range(self.band.n):
                entry, j = self.band.data + a * (self.band.stride + 1), self.index(a)
                diagonal[j] = entry[0]
                entry[0] = entry[0] * (1 + self.ridge) + extra[j]
            if cholesky(&self.band, self.objective.threads, &self.objective.watch):
                if self.factor_border(extra, diagonal):
                    return True
            self.ridge *= RIDGE_GROWTH
        return False

    cdef int factor_border(self, const double* extra, double* diagonal) except -1 nogil:
        cdef Py_ssize_t a, b, j, n = self.band.n, width = self.corner.n
        cdef double* entries
        for b in range(width):
            j, entries = self.index(n + b), self.corner.data + b * width
            fill(self.unit_vector, 0, self.n)
            self.unit_vector[j] = 1
            self.objective.product(self.unit_vector, self.column)
            for a in range(n):
                self.border[b * n + a] = self.solved_border[b * n + a] = self.column[self.index(a)]
            substitute(&self.band, self.solved_border + b * n)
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

    cdef void solve(self, double* v) noexcept nogil:
        cdef Py_ssize_t a, b, n = self.band.n
        cdef double* x = self.permuted
        if not self.order:
            substitute(&self.band, v)
            return
        for a in range(self.n):
            x[a] = v[self.order[a]]
        substitute(&self.band, x)
        for b in range(self.corner.n):
            x[n + b] -= kernels.dot(self.border + b * n, x, NULL, n)
        substitute(&self.corner, x + n)
        for b in range(self.corner.n):
            kernels.axpy(-x[n + b], self.solved_border + b * n, NULL, x, n)
        for a in range(self.n):
            v[self.order[a]] = x[a]
