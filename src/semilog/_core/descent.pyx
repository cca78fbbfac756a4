"""Steepest descent, scaled so that each coefficient moves in proportion to its own size.

With u = gradient / scale, a unit step multiplies theta by 1 / (1 + u / 2) if u > 0 and by
1 - u / 2 if not. For the semilog loss that is, to first order, the monotone majorisation step, and
it lifts a prediction near 0 to about its place at once, where Newton's method would only double it.
"""

cimport cython
from libc.math cimport sqrt

from semilog._core.abi cimport Columns
from semilog._core.dispatch cimport kernels
from semilog._core.iterate cimport Iterate, columns_of
from semilog._core.memory cimport clip, copy
from semilog._core.method cimport DESCENT, UNKNOWN
from semilog._core.region cimport project


@cython.final
@cython.no_gc
cdef class Descent(Method):
    cdef int begin(self, Iterate* at, double tol) except -1 nogil:
        if not self.floor:
            self.target, self.metric = self.arena.doubles(self.p), self.arena.doubles(self.p)
            self.weights, self.floor = self.arena.doubles(self.p), self.arena.doubles(self.p)
        self.phase, self.reach, self.unique = DESCENT, 1, UNKNOWN
        return True

    cdef int propose(self, const Iterate* at, double tol) except -1 nogil:
        cdef Columns columns = columns_of(self.objective, at)
        kernels.descend(&columns, self.objective.scale, self.objective.typical, self.reach,
                        self.metric, self.target, self.floor)
        copy(self.weights, self.metric, self.p if self.objective.region.has_total else 0)
        project(&self.objective.region, self.floor, self.weights, self.target)
        self.excess = at.slack * self.objective.roaming
        self.polished = at.optimality <= sqrt(tol)
        return True

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        """Take the next length from the curvature along this step (Barzilai and Borwein)."""
        cdef double step, turn, along = 0, across = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            step, turn = new.theta[j] - old.theta[j], new.gradient[j] - old.gradient[j]
            along += step * turn
            across += step * step / self.metric[j]
        cdef double farthest = 4 * max(self.reach * length, 0.5)
        self.reach = clip(across / along, 1e-12, farthest) if along > 0 else 1
        return 0
