"""Solves with H + diag(extra) through a factor the size of the rows, when they are few.

With C the rows' curvatures and D all that is diagonal, Woodbury's identity inverts D + X' C X by
factoring I + sqrt(C) X inverse(D) X' sqrt(C).
"""

cimport cython
from libc.math cimport INFINITY, sqrt

from semilog._core.abi cimport PLAIN
from semilog._core.dispatch cimport kernels
from semilog._core.linalg cimport band_shape, band_size, cholesky, cholesky_cost
from semilog._core.linalg cimport solve as cholesky_solve
from semilog._core.matrix cimport Matrix
from semilog._core.memory cimport Arena, copy, fill
from semilog._core.objective cimport Objective
from semilog._core.term cimport RowTerm, Term


cdef double wide_cost(Objective objective) noexcept nogil:
    """Of one factorisation and its solves; infinite if the problem does not have this form."""
    cdef double n = objective.data.n_rows, p = objective.p, passes = objective.pass_cost
    if 2 * n > p or objective.model.matrix is None or not objective.model.matrix.threadable:
        return INFINITY
    if objective.penalty is not None and objective.penalty.reach > 0:
        return INFINITY
    cdef double gram = min(0.014 * n * n * p, 2 * passes * passes / p)  # if dense, if sparse
    return gram + cholesky_cost(<Py_ssize_t>n, <Py_ssize_t>n) + 12 * passes


@cython.final
cdef class WideSystem(System):
    def __init__(self, Objective objective not None, layout):
        from semilog._matrices import transpose

        cdef Matrix matrix = transpose(objective.model.matrix, objective.threads)
        self.transposed = RowTerm()  # for its threaded Hessian
        self.transposed.prepare(matrix, Arena(), objective.threads)
        self.rows = band_shape(objective.data.n_rows, objective.data.n_rows)

    cdef int allocate(self, Arena arena) except -1 nogil:
        self.rows.data = arena.doubles(band_size(&self.rows))
        self.root, self.image = arena.doubles(self.rows.n), arena.doubles(self.rows.n)
        self.added, self.work = arena.doubles(self.p), arena.doubles(self.p)
        self.given, self.residual = arena.doubles(self.p), arena.doubles(self.p)
        self.ones = arena.doubles(self.p)
        return 0

    cdef int factor(self, const double* extra, double* diagonal) except -1 nogil:
        cdef double* per_added = self.transposed.curvature
        cdef Py_ssize_t a, b, j, n = self.rows.n
        cdef int k
        self.objective.diagonal(diagonal)
        copy(self.added, extra, self.p)
        for k in range(1, self.objective.n_terms):
            (<Term>self.objective.terms[k]).add_diagonal(self.added)
        self.ridge = 1e-13  # the identity subtracts terms that are 1 / ridge times its result
        for j in range(self.p):
            self.added[j] += self.ridge * diagonal[j]
            per_added[j] = 1 / self.added[j]
        for a in range(n):
            self.root[a] = sqrt((<RowTerm>self.objective.data).curvature[a])
        fill(self.rows.data, 0, band_size(&self.rows))
        self.transposed.add_hessian(&self.rows, None, &self.objective.watch)
        for a in range(n):
            for b in range(a, n):
                self.rows.data[a * n + b] *= self.root[a] * self.root[b]
            self.rows.data[a * (n + 1)] = self.rows.data[a * (n + 1)] * (1 + 1e-14) + 1
        if not cholesky(&self.rows, self.objective.threads, &self.objective.watch):
            return False
        self.prepare_total()
        return True

    cdef void apply_inverse(self, double* x) noexcept nogil:
        cdef const double* per_added = self.transposed.curvature
        cdef Py_ssize_t a, j, n = self.rows.n
        for j in range(self.p):
            self.work[j] = x[j] * per_added[j]
        fill(self.image, 0, n)
        self.objective.model.matrix.forward(0, n, self.work, self.image)
        for a in range(n):
            self.image[a] *= -self.root[a]
        cholesky_solve(&self.rows, self.image)
        for a in range(n):
            self.image[a] *= self.root[a]
        self.objective.model.matrix.backward(0, n, PLAIN, self.image, x)
        for j in range(self.p):
            x[j] *= per_added[j]

    cdef void divide(self, double* x) noexcept nogil:
        """Two rounds of refinement win back what the subtraction loses."""
        cdef Py_ssize_t a, j, n = self.rows.n
        cdef int _round
        copy(self.given, x, self.p)
        self.apply_inverse(x)
        for _round in range(2):
            fill(self.image, 0, n)
            self.objective.model.matrix.forward(0, n, x, self.image)
            for a in range(n):
                self.image[a] *= -self.root[a] * self.root[a]
            for j in range(self.p):
                self.residual[j] = self.given[j] - self.added[j] * x[j]
            self.objective.model.matrix.backward(0, n, PLAIN, self.image, self.residual)
            self.apply_inverse(self.residual)
            kernels.axpy(1, self.residual, NULL, x, self.p)
