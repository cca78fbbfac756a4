"""Whether another feasible theta has the same loss as the minimiser.

One does exactly if there is a direction d that moves no row with curvature, has no slope, and
leads into the region. Such a d moves only coefficients that are off their bounds or have a zero
multiplier, and the latter only inwards. So it lies in a cone, over which Newton's model with a pull
in place of the gradient has no minimum. The search pulls the bound coefficients inwards, and then
the others at random. A direction that it finds counts only once products with X confirm it.
"""

from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.box_qp cimport FAILED, FLAT, BoxQP
from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Arena, fill
from semilog._core.method cimport NOT_UNIQUE, UNIQUE, UNKNOWN, Uniqueness
from semilog._core.objective cimport Objective
from semilog._core.region cimport Region, room

# Each of these is relative to a coefficient's typical size, or to its gradient's.
cdef double ON_BOUND = 1e-11  # rounding leaves an exact fit's coefficients this near their bounds
cdef double OFF_BOUND = 1e-3  # no method leaves a bound coefficient this far off
cdef double ZERO_MULTIPLIER = 1e-9  # generous, since a direction is checked anyway
cdef double LEAST_MOVE = 1e-9  # to another minimiser
cdef double ROUNDINGS = 300  # that a row may move along a direction that counts as flat


cdef double size_of(Objective objective, Py_ssize_t j) noexcept nogil:
    cdef double size = min(objective.typical[j], objective.upper[j] - objective.lower[j])
    return min(size, objective.region.total) if objective.region.has_total else size


cdef Uniqueness by_counting(Objective objective, const Iterate* at, bint converged) noexcept nogil:
    cdef Py_ssize_t j, movable = 0, inside = 0
    for j in range(objective.p):
        if objective.lower[j] < objective.upper[j]:
            if objective.is_idle(j):
                return NOT_UNIQUE
            movable += 1
            inside += room(&objective.region, at.theta, j) > OFF_BOUND * objective.typical[j]
    if converged and inside - objective.region.has_total > objective.n_rows:
        return NOT_UNIQUE
    return UNKNOWN if movable else UNIQUE


cdef void find_cone(BoxQP qp, const Iterate* at, Cone* cone) noexcept nogil:
    cdef const Region* region = &qp.objective.region
    cdef Py_ssize_t j
    cdef double near
    cdef bint held
    for j in range(qp.p):
        near = ON_BOUND * size_of(qp.objective, j)
        held = qp.violation(j) < -ZERO_MULTIPLIER * (qp.objective.scale[j] + fabs(at.shift))
        cone.lower[j] = 0 if held or at.theta[j] - region.lower[j] <= near else -INFINITY
        cone.upper[j] = 0 if held or region.upper[j] - at.theta[j] <= near else INFINITY


cdef bint set_pull(BoxQP qp, Cone* cone, bint off_bounds) noexcept nogil:
    """False if there is nothing to pull."""
    cdef Py_ssize_t j
    cdef double share
    cdef bint pulled = False
    for j in range(qp.p):
        share = (cone.lower[j] < 0) - (cone.upper[j] > 0)
        if not off_bounds:
            share = (sqrt(3) * (j + 1) * (j + 2)) % 1 - 0.5 if cone.lower[j] < 0 < cone.upper[j] else 0
        cone.pull[j] = share * sqrt(qp.diagonal[j])
        pulled |= share != 0
    return pulled


cdef int is_confirmed(BoxQP qp, const Iterate* at, Cone* cone) except -1 nogil:
    """Whether `qp.move` leads to other minimisers."""
    cdef const Region* region = &qp.objective.region
    cdef Py_ssize_t j
    cdef double longest = 0, largest = 0
    for j in range(qp.p):
        longest = max(longest, fabs(qp.move[j]) * sqrt(qp.diagonal[j]))
        largest = max(largest, fabs(qp.move[j]) / max(at.theta[j], size_of(qp.objective, j)))
    for j in range(qp.p):
        if cone.lower[j] < 0 < cone.upper[j] and LEAST_MOVE * fabs(qp.move[j]) > largest * (
            at.theta[j] - region.lower[j] if qp.move[j] < 0 else region.upper[j] - at.theta[j]
        ):
            return False
        # Every entry of the direction carries the rounding of its longest.
        cone.sizes[j] = max(fabs(qp.move[j]), 0.1 * longest / sqrt(qp.diagonal[j])) if qp.move[j] else 0
    return qp.objective.flatness(qp.move, cone.sizes) <= ROUNDINGS


cdef int by_search(BoxQP qp, const Iterate* at, Cone* cone, Arena arena) except -2 nogil:
    """`qp` has just been solved about the minimiser."""
    cdef Py_ssize_t p = qp.p
    cdef int attempt, found
    if not cone.sizes:
        cone.lower, cone.upper, cone.zeros = arena.doubles(p), arena.doubles(p), arena.doubles(p)
        cone.pull, cone.sizes = arena.doubles(p), arena.doubles(p)
        fill(cone.zeros, 0, p)
    cdef Region region = Region(p, cone.lower, cone.upper, qp.objective.region.has_total, 0)
    find_cone(qp, at, cone)
    for attempt in range(2):
        if not set_pull(qp, cone, attempt == 0):
            continue
        found = qp.find_flat(&region, cone.zeros, cone.pull)
        if found == FAILED:
            return UNKNOWN
        if found == FLAT:
            if is_confirmed(qp, at, cone) or qp.flatten() and is_confirmed(qp, at, cone):
                return NOT_UNIQUE
            return UNKNOWN
    return UNIQUE
