"""Passes over a copy of a sparse X that leaves out the columns held firmly at 0.

The loss is unchanged, but the gradient of those columns goes stale. So every few steps, and before
anything is claimed, a pass over all of X checks that none of them wants to leave its bound. This is
the shrinking of Joachims (Making large-scale SVM learning practical, 1999).
"""

cimport cython
from libc.limits cimport INT_MAX

from semilog._core.matrix.csr cimport CsrMatrix
from semilog._core.objective.iterate cimport Iterate, slope_at
from semilog._core.objective.objective cimport Objective, is_supported
from semilog._core.runtime.memory cimport Arena, copy

cdef const double FIRM_SLOPE = 0.03  # of its scale: so firm a hold seldom lets go within a check
cdef const Py_ssize_t STEPS_PER_CHECK = 8  # so that whole passes add little
# A copy costs a few passes. It is first made for this share of the columns, renewed for this share
# of those that it has, and given up above this share of all.
cdef const double FIRST_SHARE = 0.6
cdef const double RENEWED_SHARE = 0.8
cdef const double LARGEST_SHARE = 0.7


@cython.final
cdef class WorkingSet:
    def __cinit__(self, Objective objective not None, Arena arena not None):
        matrix = objective.model.matrix
        self.objective, self.arena, self.p = objective, arena, objective.p
        if isinstance(matrix, CsrMatrix) and max(matrix.data.size, self.p) <= INT_MAX:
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
            wanted = (at.theta[j] > 0) | (slope_at(at, j) < FIRM_SLOPE * self.objective.scale[j])
            self.wanted[j], count = wanted, count + wanted
        return count

    cdef int review(self, const Iterate* at) except -1 nogil:
        """Renew the copy if that is due. True if columns have come back."""
        cdef Py_ssize_t j, count
        cdef bint outgrown = False
        self.unchecked = 0 if at.exact and self.active else self.unchecked + 1
        if self.narrow is None or not is_supported(self.objective, WORKING_SET_SUPPORTS):
            return False
        if not at.exact or 0 < self.unchecked < STEPS_PER_CHECK:
            return False
        self.unchecked, count = 0, self.choose(at)
        if self.active:
            for j in range(self.p):
                outgrown |= (self.kept[j] == 0) & (at.gradient[j] <= 0)
        if outgrown or count < (RENEWED_SHARE * self.size if self.active else FIRST_SHARE * self.p):
            self.active, self.size = count < LARGEST_SHARE * self.p, count
            if self.active:
                copy(self.kept, self.wanted, self.p)
                self.narrow.copy_columns(
                    <CsrMatrix>self.objective.data.matrix, self.kept, self.arena
                )
        self.objective.narrow_to(<void*>self.narrow if self.active else NULL)
        return outgrown

    cdef void plan(self, bint exact) noexcept nogil:
        """Choose the matrix for the next passes."""
        exact |= not self.active or self.unchecked >= STEPS_PER_CHECK - 1
        self.objective.narrow_to(NULL if exact else <void*>self.narrow)

    cdef void complete(self, const double* known, double* partial) noexcept nogil:
        """Fill in, from earlier values, what a pass over the copy has left out."""
        cdef Py_ssize_t j
        cdef double yes, no
        if self.objective.narrowed:
            for j in range(self.p):
                yes, no = partial[j], known[j]
                partial[j] = yes if self.kept[j] else no
