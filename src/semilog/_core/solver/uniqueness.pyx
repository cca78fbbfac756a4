"""Whether another feasible theta has the same loss as the minimiser.

One does exactly if there is a direction d that moves no row with curvature, has no slope, and
leads into the feasible set. Such a d moves only coefficients that are off their bounds or have a
zero multiplier, and the latter only inwards. So it lies in a cone, over which Newton's model with a
pull in place of the gradient has no minimum. The search pulls the bound coefficients inwards, and
then the others at random. A direction that it finds counts only once products with X confirm it.
"""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.methods.active_set.box_qp cimport FAILED, FLAT, BoxQP, dual_violation
from semilog._core.objective.feasible cimport FeasibleSet, room
from semilog._core.objective.iterate cimport Iterate, multiplier_at
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.memory cimport Arena, fill, scattered
from semilog._core.solver.outcome cimport NOT_UNIQUE, UNIQUE, UNKNOWN, Uniqueness

# Each of these is relative to a coefficient's size, or to its gradient's.
cdef const double ON_BOUND = 1e-11  # rounding leaves an exact fit this near to its bounds
cdef const double OFF_BOUND = 1e-3  # no method leaves a held coefficient this far off
cdef const double ZERO_MULTIPLIER = 1e-9  # generous, since a direction is checked anyway
cdef const double LEAST_MOVE = 1e-9  # to another minimiser

cdef const double ROUNDINGS = 300  # that a row may move along a direction that counts as flat
cdef const double SHARED_ROUNDING = 0.1  # of a direction's longest entry, that every entry carries


cdef double size_of(Objective objective, Py_ssize_t j) noexcept nogil:
    cdef double span = objective.feasible.upper[j] - objective.feasible.lower[j]
    return min(objective.typical[j], span, objective.feasible.ceiling)


cdef Uniqueness by_counting(Objective objective, const Iterate* at, bint converged) noexcept nogil:
    cdef Py_ssize_t j, movable = 0, inside = 0
    for j in range(objective.p):
        if objective.feasible.lower[j] < objective.feasible.upper[j]:
            if objective.is_idle(j):
                return NOT_UNIQUE
            movable += 1
            inside += room(objective.feasible, at.theta, j) > OFF_BOUND * objective.typical[j]
    if converged and inside - objective.feasible.n_equalities > objective.n_rows:
        return NOT_UNIQUE
    return UNKNOWN if movable else UNIQUE


@cython.final
@cython.no_gc
cdef class FlatSearch:
    def __cinit__(self, Objective objective not None, Arena arena not None):
        cdef Py_ssize_t p = objective.p
        self.objective, self.cone = objective, FeasibleSet(objective.model, arena)
        self.zeros, self.pull, self.sizes = arena.doubles(p), arena.doubles(p), arena.doubles(p)
        fill(self.zeros, 0, p)

    cdef int run(self, BoxQP qp, const Iterate* at) except -2 nogil:
        """`qp` has just been solved about the minimiser."""
        cdef int attempt, found
        self.objective.product(at.theta, self.sizes)
        self.find_cone(qp, at)
        for attempt in range(2):
            if not self.set_pull(qp, attempt == 0):
                continue
            found = qp.find_flat(self.cone, self.zeros, self.pull)
            if found == FAILED:
                return UNKNOWN
            if found == FLAT:
                if self.is_confirmed(qp, at) or qp.flatten() and self.is_confirmed(qp, at):
                    return NOT_UNIQUE
                return UNKNOWN
        return UNIQUE

    cdef void find_cone(self, BoxQP qp, const Iterate* at) noexcept nogil:
        cdef Py_ssize_t j
        cdef double near, unit
        cdef bint held
        self.cone.load_cone(self.objective.feasible)
        for j in range(qp.p):
            # `sizes` is H theta, which sees only the column's own rows. A heavy row elsewhere can
            # make the typical size far too large.
            near = ON_BOUND * min(size_of(self.objective, j), fabs(self.sizes[j]) / qp.diagonal[j])
            unit = self.objective.scale[j] + fabs(multiplier_at(at, j))
            held = dual_violation(qp, j) < -ZERO_MULTIPLIER * unit
            self.cone.lower[j] = 0 if held or at.theta[j] - qp.lower[j] <= near else -INFINITY
            self.cone.upper[j] = 0 if held or qp.upper[j] - at.theta[j] <= near else INFINITY

    cdef bint set_pull(self, BoxQP qp, bint off_bounds) noexcept nogil:
        """False if there is nothing to pull."""
        cdef Py_ssize_t j
        cdef double share
        cdef bint falls, rises, pulled = False
        for j in range(qp.p):
            falls, rises = self.cone.lower[j] < 0, self.cone.upper[j] > 0
            if off_bounds:
                share = <int>falls - <int>rises
            else:
                share = scattered(j) if falls and rises else 0
            self.pull[j] = share * sqrt(qp.diagonal[j])
            pulled |= share != 0
        return pulled

    cdef int is_confirmed(self, BoxQP qp, const Iterate* at) except -1 nogil:
        """Whether `qp.move` leads to other minimisers."""
        cdef Py_ssize_t j
        cdef double move, ahead, longest = 0, largest = 0
        for j in range(qp.p):
            move = fabs(qp.move[j])
            longest = max(longest, move * sqrt(qp.diagonal[j]))
            largest = max(largest, move / max(at.theta[j], size_of(self.objective, j)))
        for j in range(qp.p):
            move, self.sizes[j] = fabs(qp.move[j]), 0
            if qp.move[j] < 0:
                ahead = at.theta[j] - self.objective.feasible.lower[j]
            else:
                ahead = self.objective.feasible.upper[j] - at.theta[j]
            if self.cone.lower[j] < 0 < self.cone.upper[j] and LEAST_MOVE * move > largest * ahead:
                return False
            if move:
                self.sizes[j] = max(move, SHARED_ROUNDING * longest / sqrt(qp.diagonal[j]))
        return self.objective.flatness(qp.move, self.sizes) <= ROUNDINGS
