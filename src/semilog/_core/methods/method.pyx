"""The interface of a way to choose steps. A method proposes; it never decides when to stop."""

cimport cython

from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.memory cimport Arena, clip


@cython.no_gc
cdef class Method:
    """Memory is taken on first use, so a method that is never used costs nothing."""

    def __cinit__(self, Objective objective not None, Arena arena not None):
        self.objective, self.arena, self.p = objective, arena, objective.p

    cdef int start(self, Iterate* at) except -1 nogil:
        """Write a feasible first theta, using `at.gradient` as it likes, or return False."""
        return False

    cdef int enter(self, Iterate* at) except -1 nogil:
        """Move to a point that it can begin from, and evaluate there. False if there is no need."""
        return False

    cdef int begin(self, const Iterate* at, const Goal* goal, Origin origin) except -1 nogil:
        """Forget any earlier problem. False if it cannot begin here."""
        return True

    cdef int propose(self, const Iterate* at, const Goal* goal) except -1 nogil:
        """Set `target` and `evidence`, or return False to give up."""
        return False

    cdef int sharpen(self, const Iterate* at, const Goal* goal) except -1 nogil:
        """As `propose`, with evidence that rounding in the gradient does not blur."""
        return False

    cdef void expect_verdict(self, bint soon) noexcept nogil:
        """If `soon`, the next point's gradient must be exact."""

    cdef void place(self, const Iterate* at, double length, double* trial) noexcept nogil:
        """The feasible point for a step of this length; 1 is the full step."""
        cdef const double* lower = self.objective.feasible.lower
        cdef const double* upper = self.objective.feasible.upper
        cdef Py_ssize_t j
        cdef double x
        for j in range(self.p):
            x = self.target[j]
            if length != 1:
                x = at.theta[j] + length * (x - at.theta[j])
            trial[j] = clip(x, lower[j], upper[j])
        self.objective.feasible.restore(trial)

    cdef double barrier_change(self, const double* theta, const double* trial) noexcept nogil:
        """The change in whatever the method adds to the objective."""
        return 0

    cdef int guard(self, const Iterate* at) except -1 nogil:
        """Some predictions fell too far. True if `place` will now spare them at the same length."""
        return False

    cdef int recover(self) except -1 nogil:
        """The line search failed. True if it will now propose something else."""
        return False

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        """After a step. `new` has only its loss and gradient, and the old multiplier."""
        return 0
