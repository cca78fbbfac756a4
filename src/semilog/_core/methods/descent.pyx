"""Steepest descent, scaled so that each coefficient moves in proportion to its own size.

With u = gradient / scale, a unit step is

    theta <- theta / (1 + u / 2) if u > 0,    theta <- theta (1 - u / 2) if not.

For the semilog loss that is, to first order, the monotone majorisation step. It lifts a prediction
near 0 to about its place at once, where Newton's method would only double it. Lengths are those of
Barzilai and Borwein (Two-point step size gradient methods, 1988).
"""

cimport cython

from semilog._core.methods.method cimport DESCENT, GRADIENT, Goal, Origin
from semilog._core.objective.iterate cimport Iterate, columns_of
from semilog._core.runtime.abi cimport Columns
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport clip

cdef const double MOST_GROWTH = 4  # of the length in one step, since curvature is only local
cdef const double SHORT_LENGTH = 0.5  # growth counts from here at least, so it soon recovers
cdef const double LEAST_LENGTH = 1e-12  # so that a step still changes theta


@cython.final
@cython.no_gc
cdef class Descent(Method):
    cdef int begin(self, const Iterate* at, const Goal* goal, Origin origin) except -1 nogil:
        if not self.floor:
            self.target, self.metric = self.arena.doubles(self.p), self.arena.doubles(self.p)
            self.floor = self.arena.doubles(self.p)
        self.algorithm, self.evidence.basis, self.length = DESCENT, GRADIENT, 1
        return True

    cdef int propose(self, const Iterate* at, const Goal* goal) except -1 nogil:
        cdef Columns columns = columns_of(self.objective, at)
        kernels.descend(&columns, self.objective.scale, self.objective.typical, self.length,
                        self.metric, self.target, self.floor)
        self.objective.feasible.project(self.floor, self.metric, self.target)
        return True

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        cdef double s, sy = 0, ss = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            s = new.theta[j] - old.theta[j]
            sy += s * (new.gradient[j] - old.gradient[j])
            ss += s * s / self.metric[j]
        cdef double longest = MOST_GROWTH * max(self.length * length, SHORT_LENGTH)
        self.length = clip(ss / sy, LEAST_LENGTH, longest) if sy > 0 else 1
        return 0
