"""Passes over a copy of a sparse X that leaves out the columns held firmly at 0.

The loss is unchanged, but the gradient of those columns goes stale. So every few steps, and before
anything is claimed, a pass over all of X checks that none of them wants to leave its bound.
"""

cimport cython

from semilog._core.abi cimport Csr
from semilog._core.csr cimport CsrMatrix, index_at
from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Arena, copy
from semilog._core.objective cimport Objective


@cython.final
cdef class WorkingSet:
    """`kept` and `wanted` are 1 for each column that the copy has, and that it should have."""

    def __cinit__(self, Objective objective not None, Arena arena not None):
        matrix = objective.model.matrix
        self.objective, self.arena, self.p = objective, arena, objective.p
        if isinstance(matrix, CsrMatrix) and max(matrix.data.size, self.p) < 2 ** 31:
            self.narrow = CsrMatrix.__new__(CsrMatrix)

    cdef int reset(self) except -1 nogil:
        if not self.kept:
            self.kept, self.wanted = self.arena.doubles(self.p), self.arena.doubles(self.p)
        self.active, self.unchecked = False, 0
        return 0

    cdef Py_ssize_t choose(self, const Iterate* at) noexcept nogil:
        """Set `wanted` to the columns that are off 0, or that only a slight slope holds there."""
        cdef Py_ssize_t j, count = 0
        cdef bint wanted
        for j in range(self.p):
            wanted = (
                (at.theta[j] > 0) | (at.gradient[j] + at.shift < 0.03 * self.objective.scale[j])
            )
            self.wanted[j], count = wanted, count + wanted
        return count

    cdef int review(self, const Iterate* at) except -1 nogil:
        """Renew the copy if that is due. True if columns have come back."""
        cdef Py_ssize_t j, count
        cdef bint outgrown = False
        self.unchecked = 0 if at.exact and self.active else self.unchecked + 1
        if self.narrow is None or self.objective.region.has_total:
            return False
        if not at.exact or 0 < self.unchecked < 8:
            return False
        self.unchecked, count = 0, self.choose(at)
        for j in range(self.p if self.active else 0):
            outgrown |= (self.kept[j] == 0) & (at.gradient[j] <= 0)
        if outgrown or count < (0.8 * self.size if self.active else 0.6 * self.p):
            self.active, self.size = count < 0.7 * self.p, count
            if self.active:
                self.compact()
        self.objective.narrow_to(<void*>self.narrow if self.active else NULL)
        return outgrown

    cdef int compact(self) except -1 nogil:
        cdef Csr whole = (<CsrMatrix>self.objective.model.matrix).csr
        cdef Py_ssize_t i, j, k, size = 0, n = self.objective.data.n_rows
        if not self.narrow.csr.data:  # only the pages that are written take memory
            k = index_at(whole.indptr, whole.wide, n) + 1
            self.narrow.csr = Csr(self.arena.doubles(k), self.arena.take(k * sizeof(int)),
                                  self.arena.take((n + 1) * sizeof(int)), False, whole.uniform)
            self.narrow.n_rows, self.narrow.n_cols = n, self.p
            self.narrow.n_stored = self.objective.model.matrix.n_stored
        cdef double* data = <double*>self.narrow.csr.data
        cdef int* indices = <int*>self.narrow.csr.indices
        cdef int* indptr = <int*>self.narrow.csr.indptr
        cdef const double* kept = self.kept
        copy(self.kept, self.wanted, self.p)
        indptr[0] = 0
        for i in range(n):
            for k in range(
                index_at(whole.indptr, whole.wide, i), index_at(whole.indptr, whole.wide, i + 1)
            ):
                j = index_at(whole.indices, whole.wide, k)
                data[size], indices[size] = whole.data[k], j
                size += <Py_ssize_t>kept[j]
            indptr[i + 1] = size
        return 0

    cdef void plan(self, bint exact) noexcept nogil:
        """Choose the matrix for the next step's passes."""
        exact |= not self.active or self.unchecked >= 7
        self.objective.narrow_to(NULL if exact else <void*>self.narrow)

    cdef void complete(self, const double* known, double* partial) noexcept nogil:
        """Fill in, from earlier values, what a pass over the copy has left out."""
        cdef Py_ssize_t j
        cdef double yes, no
        for j in range(self.p if self.objective.narrowed else 0):
            yes, no = partial[j], known[j]
            partial[j] = yes if self.kept[j] else no
