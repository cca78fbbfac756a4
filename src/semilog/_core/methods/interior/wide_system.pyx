"""Solves with H + diag(extra) through a factor the size of the rows, when they are few.

With C the rows' curvatures, D all that is diagonal, and B = sqrt(C) X, Woodbury's identity gives

    inverse(D + B'B) = inverse(D) (I - B' inverse(I + B inverse(D) B') B inverse(D)).
"""

cimport cython
from libc.math cimport sqrt

from semilog._core.linalg.cholesky cimport band_shape, band_size, cholesky, substitute
from semilog._core.matrix.sandwich cimport Sandwich
from semilog._core.objective.objective cimport Objective
from semilog._core.objective.row_term cimport RowTerm
from semilog._core.objective.term cimport Term
from semilog._core.runtime.abi cimport PLAIN
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, copy, fill

cdef const double RIDGE = 1e-13  # the identity subtracts terms that are 1 / RIDGE times its result
cdef const double ROW_RIDGE = 1e-14  # the rounding of the rows' own factor
cdef const int REFINEMENTS = 2  # which win back what the subtraction loses


@cython.final
cdef class WideSystem(System):
    def __init__(self, Objective objective not None):
        self.objective, self.n, self.ridge = objective, objective.p, RIDGE
        self.matrix = objective.model.matrix
        self.transposed = objective.model.structure.transpose(self.matrix, objective.threads)
        self.sandwich = Sandwich(Arena(), objective.threads)
        self.rows = band_shape(self.matrix.n_rows, self.matrix.n_rows)

    cdef int allocate(self, Arena arena) except -1 nogil:
        self.rows.data = arena.doubles(band_size(&self.rows))
        self.root, self.image = arena.doubles(self.rows.n), arena.doubles(self.rows.n)
        self.added, self.per_added = arena.doubles(self.n), arena.doubles(self.n)
        self.given, self.residual = arena.doubles(self.n), arena.doubles(self.n)
        self.scaled, self.solved_normal = arena.doubles(self.n), arena.doubles(self.n)
        return 0

    cdef int factor(self, const double* extra, double* diagonal) except -1 nogil:
        cdef Py_ssize_t a, b, j, n = self.rows.n
        cdef int k
        self.objective.diagonal(diagonal)
        self.objective.count_factorisation()
        self.has_normal = False
        copy(self.added, extra, self.n)
        for k in range(1, self.objective.n_terms):
            (<Term>self.objective.terms[k]).add_diagonal(self.added)
        for j in range(self.n):
            self.added[j] += RIDGE * diagonal[j]
            self.per_added[j] = 1 / self.added[j]
        for a in range(n):
            self.root[a] = sqrt((<RowTerm>self.objective.data).curvature[a])
        fill(self.rows.data, 0, band_size(&self.rows))
        self.objective.count_pass()
        self.sandwich.add(self.transposed, self.per_added, &self.rows, &self.objective.watch)
        for a in range(n):
            for b in range(a, n):
                self.rows.data[a * n + b] *= self.root[a] * self.root[b]
            self.rows.data[a * (n + 1)] = self.rows.data[a * (n + 1)] * (1 + ROW_RIDGE) + 1
        return cholesky(&self.rows, self.objective.threads, &self.objective.watch)

    cdef void solve_roughly(self, double* v) noexcept nogil:
        cdef Py_ssize_t n = self.rows.n
        self.objective.count_pass()
        kernels.multiply(1, v, self.per_added, self.scaled, self.n)
        fill(self.image, 0, n)
        self.matrix.matvec(0, n, self.scaled, self.image)
        kernels.multiply(-1, self.image, self.root, self.image, n)
        substitute(&self.rows, self.image)
        kernels.multiply(1, self.image, self.root, self.image, n)
        self.matrix.rmatvec(0, n, PLAIN, self.image, v)
        kernels.multiply(1, v, self.per_added, v, self.n)

    cdef void solve(self, double* v) noexcept nogil:
        cdef Py_ssize_t a, j, n = self.rows.n
        cdef int _round
        copy(self.given, v, self.n)
        self.solve_roughly(v)
        for _round in range(REFINEMENTS):
            self.objective.count_pass()
            fill(self.image, 0, n)
            self.matrix.matvec(0, n, v, self.image)
            for a in range(n):
                self.image[a] *= -self.root[a] * self.root[a]
            for j in range(self.n):
                self.residual[j] = self.given[j] - self.added[j] * v[j]
            self.matrix.rmatvec(0, n, PLAIN, self.image, self.residual)
            self.solve_roughly(self.residual)
            kernels.axpy(1, self.residual, NULL, v, self.n)
