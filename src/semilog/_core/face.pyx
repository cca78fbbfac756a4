"""The Hessian, and a Cholesky factor of its rows and columns for the free coefficients.

The factor is of H + ridge diag(H). A ridge near rounding level makes a singular H factorable.
"""

cimport cython
from libc.math cimport fabs, sqrt

from semilog._core.abi cimport PLAIN, Band, Lines
from semilog._core.dispatch cimport kernels
from semilog._core.linalg cimport cholesky, mirror, solve
from semilog._core.memory cimport Arena, fill
from semilog._core.objective cimport Objective
from semilog._core.threads cimport now, poll


@cython.final
@cython.no_gc
cdef class Face:
    def __cinit__(self, Objective objective not None):
        self.objective, self.p = objective, objective.p
        self.implicit, self.capacity = is_implicit(objective), face_capacity(objective)

    cdef int allocate(self, Arena arena) except -1 nogil:
        cdef Py_ssize_t p = self.p
        if not self.implicit:
            self.hessian = Band(arena.doubles(p * p), p, p - 1, p)
        self.factor = Band(arena.doubles(self.capacity * self.capacity), 0, -1, self.capacity)
        self.diagonal, self.column = arena.doubles(p), arena.doubles(p)
        self.probe = arena.doubles(p)
        self.ones = arena.doubles(self.capacity)
        self.members = <Py_ssize_t*>arena.take(self.capacity * sizeof(Py_ssize_t))
        return 0

    cdef int refresh(self) except -1 nogil:
        """Take the Hessian at the point last evaluated."""
        cdef Py_ssize_t j, p = self.p
        cdef double* H = self.hessian.data
        self.factored = False
        if self.implicit:
            return self.objective.diagonal(self.diagonal)
        self.objective.hessian(&self.hessian, NULL)
        mirror(&self.hessian)
        for j in range(p):
            self.diagonal[j] = H[j * p + j]
            if not self.diagonal[j] > 1e-300:
                self.diagonal[j] = self.objective.least_curvature(j)
        return 0

    cdef int add_product(self, const double* v, double* out) except -1 nogil:
        cdef Py_ssize_t j, p = self.p
        if self.implicit:
            self.objective.product(v, self.column)
            kernels.axpy(1, self.column, NULL, out, p)
        elif p <= 16:
            kernels.combine(self.hessian.data, Lines(p, NULL), p, p, PLAIN, v, out)
        else:
            for j in range(p):
                if v[j] != 0:
                    kernels.axpy(v[j], self.hessian.data + j * p, NULL, out, p)
        return 0

    cdef int refactor(self) except -1 nogil:
        """Factor afresh for the first `factor.n` members. False if even a large ridge fails."""
        cdef Py_ssize_t a, b, n = self.factor.n
        cdef const double* source
        cdef double* column
        self.ridge, self.has_ones, self.factor.reach = 2e-15, False, n - 1
        if self.implicit:
            for a in range(n):
                self.extend(a)
                if self.p > 64:
                    poll(&self.objective.watch, now())
            self.factored = True
        while not self.factored and self.ridge < 1e-9:
            for a in range(n):
                source = self.hessian.data + self.members[a] * self.p
                column = self.factor.data + a * self.factor.stride
                column[a] = self.diagonal[self.members[a]] * (1 + self.ridge)
                for b in range(a + 1, n):
                    column[b] = source[self.members[b]]
            self.factored = cholesky(&self.factor, self.objective.threads, &self.objective.watch)
            if not self.factored:
                self.ridge *= 10
        return self.factored

    cdef int add(self, Py_ssize_t j) except -1 nogil:
        self.members[self.factor.n] = j
        self.factor.n, self.factor.reach = self.factor.n + 1, self.factor.n
        return self.extend(self.factor.n - 1) if self.factored else 0

    cdef int extend(self, Py_ssize_t n) except -1 nogil:
        """Work out row n of the factor from those above it."""
        cdef Py_ssize_t a, j = self.members[n], stride = self.factor.stride
        cdef Band above = Band(self.factor.data, n, n - 1, stride)
        cdef const double* source = self.column
        cdef double* row = self.probe
        cdef double diagonal = self.diagonal[j]
        if self.implicit:
            fill(row, 0, self.p)
            row[j] = 1
            self.objective.product(row, self.column)
            if self.column[j] > 1e-300:  # an operator's diagonal was only an estimate
                diagonal = self.column[j]
        else:
            source = self.hessian.data + j * self.p
        for a in range(n):
            row[a] = source[self.members[a]]
        kernels.solve_lower(&above, row)
        for a in range(n):
            self.factor.data[a * stride + n] = row[a]
        self.factor.data[n * stride + n] = 1 / sqrt(
            max(diagonal - kernels.dot(row, row, NULL, n), 0.0) + self.ridge * diagonal
        )
        self.has_ones = False
        return 0

    cdef void remove(self, Py_ssize_t position) noexcept nogil:
        """Drop a member. Its column of the factor is rotated into those after it."""
        cdef Py_ssize_t a, b, n = self.factor.n, stride = self.factor.stride
        cdef double* L = self.factor.data
        cdef double* spill = self.probe
        cdef double old, new, cosine, sine
        for a in range(position + 1, n):
            self.members[a - 1] = self.members[a]
            spill[a] = L[position * stride + a]
        self.factor.n, self.factor.reach, self.has_ones = n - 1, n - 2, False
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

    cdef double minimise(
        self, const double* gradient, double shift, double shortfall, double* step
    ) noexcept nogil:
        """The members' Newton step. Under a total it adds `shortfall` and returns a new `shift`."""
        cdef Py_ssize_t a, softest, n = self.factor.n
        cdef double total, ones, correction, before, after
        cdef int _attempt
        for _attempt in range(3):
            for a in range(n):
                step[a] = -(gradient[self.members[a]] + shift)
            solve(&self.factor, step)
            if not self.objective.region.has_total or n == 0:
                break
            if not self.has_ones:
                fill(self.ones, 1, n)
                solve(&self.factor, self.ones)
                self.has_ones = True
            total = ones = before = after = 0
            for a in range(n):
                total, ones, before = total + step[a], ones + self.ones[a], before + fabs(step[a])
            correction = (total - shortfall) / ones
            shift += correction
            for a in range(n):
                step[a] -= correction * self.ones[a]
                after += fabs(step[a])
            if before <= 1e3 * after or before <= self.objective.region.total:
                break  # otherwise the step was lost to cancellation, which a better shift avoids
        if self.objective.region.has_total and n:
            # What cancellation remains is in the least curved member, which the total determines.
            softest, total = 0, 0
            for a in range(n):
                softest = a if fabs(self.ones[a]) > fabs(self.ones[softest]) else softest
            for a in range(n):
                total += step[a] if a != softest else 0
            if fabs(total + step[softest] - shortfall) > 1e-14 * self.objective.region.total:
                step[softest] = shortfall - total
        return shift

    cdef double least_pivot(self) noexcept nogil:
        """Of the members' Hessian scaled to a unit diagonal. No eigenvalue need be as large."""
        cdef Py_ssize_t a
        cdef double root, largest = 1
        for a in range(self.factor.n):
            root = self.factor.data[a * (self.factor.stride + 1)]
            largest = max(largest, self.diagonal[self.members[a]] * root ** 2)
        return 1 / largest

    cdef double least_eigenvalue(self) noexcept nogil:
        """Roughly that of the members' Hessian scaled to a unit diagonal, by inverse iteration."""
        cdef Py_ssize_t a, n = self.factor.n
        cdef double root, determinant = 1, norm = 1
        cdef double* vector = self.probe
        cdef int _attempt
        for a in range(n):
            root = self.factor.data[a * (self.factor.stride + 1)]
            determinant /= self.diagonal[self.members[a]] * root ** 2
        if determinant > 1e-9:  # with a unit diagonal, no eigenvalue is below determinant / e
            return determinant / 3
        for a in range(n):
            vector[a] = (sqrt(3) * (a + 1) * (a + 2)) % 1 - 0.5
        for _attempt in range(2):
            for a in range(n):
                vector[a] *= sqrt(self.diagonal[self.members[a]])
            solve(&self.factor, vector)
            for a in range(n):
                vector[a] *= sqrt(self.diagonal[self.members[a]])
            norm = sqrt(kernels.dot(vector, vector, NULL, n))
            for a in range(n):
                vector[a] /= norm
        return 1 / norm - 10 * self.ridge
