"""The Hessian, and a Cholesky factor of its rows and columns for the free coefficients F:

    L L' = H_FF + ridge diag(H_FF).

A ridge near rounding level makes a singular H factorable. Adding a member appends a row to L, and
removing one takes Givens rotations (Gill, Golub, Murray and Saunders, Methods for modifying matrix
factorizations, 1974). L holds the reciprocals of its diagonal.
"""

cimport cython
from libc.math cimport sqrt

from semilog._core.linalg.cholesky cimport cholesky, mirror, substitute
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.abi cimport NO_CURVATURE, PLAIN, Band, Lines
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, fill, scattered
from semilog._core.runtime.threads cimport now, poll

cdef const double LEAST_RIDGE = 2e-15  # just above the rounding of H
cdef const double MOST_RIDGE = 1e-9  # a matrix that needs more is not a Hessian
cdef const double RIDGE_GROWTH = 10
cdef const Py_ssize_t FEW_COLUMNS = 16  # up to here, skipping zeros costs more than it saves
cdef const Py_ssize_t MANY_COLUMNS = 64  # past here, a look at the clock costs nothing
cdef const double CLEAR_DETERMINANT = 1e-9  # above which no eigenvalue needs looking for
cdef const int INVERSE_ITERATIONS = 2  # the first finds the direction, and the second its size


@cython.final
@cython.no_gc
cdef class FreeFactor(Inverse):
    def __cinit__(self, Objective objective not None):
        self.objective, self.p = objective, objective.p
        self.implicit, self.capacity = is_implicit(objective), most_free(objective)

    cdef int allocate(self, Arena arena) except -1 nogil:
        cdef Py_ssize_t p = self.p, n = self.capacity
        if self.implicit:
            self.unit_vector, self.column = arena.doubles(p), arena.doubles(p)
        else:
            self.hessian = Band(arena.doubles(p * p), p, p - 1, p)
        self.factor = Band(arena.doubles(n * n), 0, -1, n)
        self.diagonal, self.row = arena.doubles(p), arena.doubles(n)
        self.eigenvector, self.solved_normal = arena.doubles(n), arena.doubles(n)
        self.members = <Py_ssize_t*>arena.take(n * sizeof(Py_ssize_t))
        return 0

    cdef int refresh(self) except -1 nogil:
        """Take the Hessian at the point last evaluated."""
        cdef Py_ssize_t j, p = self.p
        self.factored = False
        if self.implicit:
            return self.objective.diagonal(self.diagonal)
        self.objective.hessian(&self.hessian, NULL)
        mirror(&self.hessian)
        for j in range(p):
            self.diagonal[j] = self.hessian.data[j * p + j]
            if not self.diagonal[j] > NO_CURVATURE:
                self.diagonal[j] = self.objective.least_curvature(j)
        return 0

    cdef bint has_curvature(self, Py_ssize_t j) noexcept nogil:
        return self.diagonal[j] != self.objective.least_curvature(j)

    cdef int add_product(self, const double* v, double* out) except -1 nogil:
        cdef Py_ssize_t j, p = self.p
        if self.implicit:
            self.objective.product(v, self.column)
            kernels.axpy(1, self.column, NULL, out, p)
        elif p <= FEW_COLUMNS:
            kernels.combine(self.hessian.data, Lines(p, NULL), p, p, PLAIN, v, out)
        else:
            for j in range(p):
                if v[j] != 0:
                    kernels.axpy(v[j], self.hessian.data + j * p, NULL, out, p)
        return 0

    cdef void clear(self) noexcept nogil:
        self.resize(0)
        self.postpone()

    cdef void postpone(self) noexcept nogil:
        """Let members come and go without updates, until `refactor`."""
        self.factored = False

    cdef void resize(self, Py_ssize_t n) noexcept nogil:
        self.n, self.factor.n, self.factor.bandwidth, self.has_normal = n, n, n - 1, False

    cdef int refactor(self) except -1 nogil:
        """False if even a large ridge fails."""
        cdef Py_ssize_t a, b, n = self.n
        cdef const double* source
        cdef double* column
        self.objective.count_factorisation()
        self.ridge, self.has_normal = LEAST_RIDGE, False
        if self.implicit:
            for a in range(n):
                self.extend(a)
                if self.p > MANY_COLUMNS:
                    poll(&self.objective.watch, now())
            self.factored = True
        while not self.factored and self.ridge < MOST_RIDGE:
            for a in range(n):
                source = self.hessian.data + self.members[a] * self.p
                column = self.factor.data + a * self.factor.stride
                column[a] = self.diagonal[self.members[a]] * (1 + self.ridge)
                for b in range(a + 1, n):
                    column[b] = source[self.members[b]]
            self.factored = cholesky(&self.factor, self.objective.threads, &self.objective.watch)
            if not self.factored:
                self.ridge *= RIDGE_GROWTH
        return self.factored

    cdef int add(self, Py_ssize_t j) except -1 nogil:
        self.members[self.n] = j
        self.resize(self.n + 1)
        if self.factored:
            self.extend(self.n - 1)
            if self.p > MANY_COLUMNS:
                poll(&self.objective.watch, now())
        return 0

    cdef int extend(self, Py_ssize_t n) except -1 nogil:
        """Work out row n of the factor from those above it."""
        cdef Py_ssize_t a, j = self.members[n], stride = self.factor.stride
        cdef Band above = Band(self.factor.data, n, n - 1, stride)
        cdef const double* source = self.column
        cdef double diagonal = self.diagonal[j]
        if self.implicit:
            fill(self.unit_vector, 0, self.p)
            self.unit_vector[j] = 1
            self.objective.product(self.unit_vector, self.column)
            if self.column[j] > NO_CURVATURE:  # an operator's diagonal was only an estimate
                diagonal = self.column[j]
        else:
            source = self.hessian.data + j * self.p
        for a in range(n):
            self.row[a] = source[self.members[a]]
        kernels.solve_lower(&above, self.row)
        for a in range(n):
            self.factor.data[a * stride + n] = self.row[a]
        self.factor.data[n * stride + n] = 1 / sqrt(
            max(diagonal - kernels.dot(self.row, self.row, NULL, n), 0.0) + self.ridge * diagonal
        )
        return 0

    cdef void remove(self, Py_ssize_t position) noexcept nogil:
        """Drop a member. Its column of the factor is rotated into those after it."""
        cdef Py_ssize_t a, b, n = self.n, stride = self.factor.stride
        cdef double* L = self.factor.data
        cdef double* spill = self.row
        cdef double old, new, cosine, sine
        for a in range(position + 1, n):
            self.members[a - 1] = self.members[a]
            spill[a] = L[position * stride + a]
        self.resize(n - 1)
        if not self.factored:
            return
        for a in range(position):
            for b in range(position + 1, n):
                L[a * stride + b - 1] = L[a * stride + b]
        for a in range(position + 1, n):
            old = 1 / L[a * stride + a]
            new = 1 / sqrt(old * old + spill[a] * spill[a])
            cosine, sine = old * new, spill[a] * new
            L[(a - 1) * (stride + 1)] = new
            for b in range(a + 1, n):
                old = L[a * stride + b]
                L[(a - 1) * stride + b - 1] = cosine * old + sine * spill[b]
                spill[b] = cosine * spill[b] - sine * old

    cdef void solve(self, double* v) noexcept nogil:
        substitute(&self.factor, v)

    cdef double least_pivot(self) noexcept nogil:
        """Of H_FF scaled to a unit diagonal. Its least eigenvalue is no larger."""
        cdef Py_ssize_t a
        cdef double root, largest = 1
        for a in range(self.n):
            root = self.factor.data[a * (self.factor.stride + 1)]
            largest = max(largest, self.diagonal[self.members[a]] * root ** 2)
        return 1 / largest

    cdef double least_eigenvalue(self) noexcept nogil:
        """Roughly that of H_FF scaled to a unit diagonal, by inverse iteration."""
        cdef Py_ssize_t a, n = self.n
        cdef double root, determinant = 1, norm = 1
        cdef double* vector = self.eigenvector
        cdef int _attempt
        for a in range(n):
            root = self.factor.data[a * (self.factor.stride + 1)]
            determinant /= self.diagonal[self.members[a]] * root ** 2
        if determinant > CLEAR_DETERMINANT:  # no eigenvalue is below determinant / e
            return determinant / 3
        for a in range(n):
            vector[a] = scattered(a)
        for _attempt in range(INVERSE_ITERATIONS):
            for a in range(n):
                vector[a] *= sqrt(self.diagonal[self.members[a]])
            self.solve(vector)
            for a in range(n):
                vector[a] *= sqrt(self.diagonal[self.members[a]])
            norm = sqrt(kernels.dot(vector, vector, NULL, n))
            for a in range(n):
                vector[a] /= norm
        return 1 / norm - RIDGE_GROWTH * self.ridge
