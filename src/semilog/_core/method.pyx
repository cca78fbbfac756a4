"""The interface of a way to choose steps, and the line search that all of them share."""

cimport cython
from libc.math cimport INFINITY, fabs

from semilog._core.abi cimport Columns
from semilog._core.dispatch cimport kernels
from semilog._core.iterate cimport Iterate, columns_of, evaluate
from semilog._core.memory cimport Arena, clip
from semilog._core.objective cimport Objective
from semilog._core.region cimport Region, tidy_total
from semilog._core.threads cimport now, poll


@cython.no_gc
cdef class Method:
    """Memory is taken in `begin`, once, so a method that is never used costs nothing."""

    def __cinit__(self, Objective objective not None, Arena arena not None):
        self.objective, self.arena, self.p, self.phase = objective, arena, objective.p, NEWTON
        self.predicted = INFINITY

    cdef int begin(self, Iterate* at, double tol) except -1 nogil:
        """Forget any earlier problem. It may move `at`, and returns False if it cannot start."""
        return True

    cdef int propose(self, const Iterate* at, double tol) except -1 nogil:
        """Set `target`, `excess` and `polished`, or return False to give up."""
        return False

    cdef void place(self, const Iterate* at, double length, double* trial) noexcept nogil:
        """The feasible point for a step of this length; 1 is the full step."""
        cdef const Region* region = &self.objective.region
        cdef Py_ssize_t j
        cdef double x
        for j in range(self.p):
            x = self.target[j]
            if length != 1:
                x = at.theta[j] + length * (x - at.theta[j])
            trial[j] = clip(x, region.lower[j], region.upper[j])
        tidy_total(region, trial)

    cdef double barrier_change(self, const double* theta, const double* trial) noexcept nogil:
        """The change in whatever the method adds to the objective."""
        return 0

    cdef int guard(self, const Iterate* at) except -1 nogil:
        """Some predictions fell too far. True if `place` will now spare them at the same length."""
        return False

    cdef int forget(self) except -1 nogil:
        """The line search failed. True if dropping what earlier steps taught may help."""
        return False

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        return 0


cdef double slope_along(
    Method method, const Iterate* at, const Iterate* old, const Iterate* new
) noexcept nogil:
    cdef Columns columns = columns_of(method.objective, at)
    columns.shift = old.shift
    return kernels.slope_along(&columns, old.theta, new.theta)


cdef int search(Method method, Iterate* at, Iterate* trial, bint polishing) except -1 nogil:
    """Step from `at` towards the method's target and swap the two, or return False and stay.

    The full step is tried first, so the usual cost is one pass over X.
    """
    cdef double slope, barrier, change, fall, length = 1
    cdef int evaluations = 0
    cdef bint guarded = False, trusted = polishing and method.refines or method.negligible
    # What rounding can do to the loss.
    cdef double noise = at.rounding + 1e-12 * fabs(at.value) + 1e-15 * (
        method.objective.unit + fabs(at.shift) * method.objective.region.total
    )
    trial.rounding = at.rounding
    while evaluations < 60 and length > 1e-30:
        method.place(at, length, trial.theta)
        barrier = method.barrier_change(at.theta, trial.theta)
        slope = slope_along(method, at, at, trial) + barrier
        trusted &= length == 1
        if slope == 0 and not trusted:
            break
        if not (slope < 0 or trusted):
            length /= 4
            continue
        evaluate(method.objective, trial)
        evaluations += 1
        change = trial.value - at.value + barrier
        if method.objective.has_barrier and (trial.value == INFINITY or trial.change.fall > 5):
            # Newton only doubles a prediction near 0, so none may fall by much over 80%.
            if not guarded and method.guard(at):
                guarded = True
            else:
                fall = method.objective.steepest_fall()
                length *= 0.8 / fall if fall > 0.81 else 0.5
        elif change <= (noise if trusted else 1e-4 * slope) or (
            # Where the loss cannot resolve the step, the mean of the two slopes still can.
            change <= noise and -slope <= 10 * noise
            and slope + slope_along(method, trial, at, trial) + barrier < 0
        ):
            method.objective.accept()
            method.learn(at, trial, length)
            at[0], trial[0] = trial[0], at[0]
            return True
        else:
            length *= clip(-slope / (2 * (change - slope)), 0.1, 0.5) if change > noise else 0.5
        if evaluations > 1:
            poll(&method.objective.watch, now())
    if evaluations:
        evaluate(method.objective, at)  # second derivatives are those of the last evaluation
        method.objective.accept()
    return False
