"""The line search that every method shares.

It backtracks along the method's own path, from the full step, until Armijo's rule holds:

    change in the loss <= SUFFICIENT x the change that the gradient predicts.

So the usual cost is one pass over X. Where the loss cannot resolve the step, the mean of the slopes
at its two ends still can (Hager and Zhang, 2005).
"""

from libc.math cimport INFINITY, fabs

from semilog._core.methods.method cimport Method
from semilog._core.objective.iterate cimport Iterate, columns_of, evaluate
from semilog._core.runtime.abi cimport MOST_FALL, Columns
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport clip
from semilog._core.runtime.threads cimport now, poll

cdef const double SUFFICIENT = 1e-4  # the textbook's value
cdef const int MOST_EVALUATIONS = 60  # as many halvings as a float has bits
cdef const double LEAST_LENGTH = 1e-30
# The factors that a length may shrink by. Between them it goes to the least of a parabola.
cdef const double LEAST_SHRINKING = 0.5
cdef const double MOST_SHRINKING = 0.1
cdef const double UPHILL_SHRINKING = 0.25  # where the bounds have turned the step uphill
# A fall, over the distance that it leaves, which is clearly beyond MOST_FALL's 4. The margins keep
# a step that was cut to MOST_FALL from being cut again.
cdef const double TOO_FAR = 5
cdef const double FALL_MARGIN = 0.01

# What rounding can do to the loss: in its sum, and in its rows near a perfect fit.
cdef const double VALUE_NOISE = 1e-12
cdef const double UNIT_NOISE = 1e-15
cdef const double RESOLVED = 10  # times the noise, from which a predicted change must show


cdef double slope_along(
    Method method, const Iterate* at, const Iterate* old, const Iterate* new
) noexcept nogil:
    cdef Columns columns = columns_of(method.objective, at)
    return kernels.slope_along(&columns, old.theta, new.theta)


cdef double noise_at(Method method, const Iterate* at, double rounding) noexcept nogil:
    cdef double unit = method.objective.unit
    if at.multiplier:  # the equalities are met only to rounding
        unit += fabs(kernels.dot(at.multiplier, at.theta, NULL, method.p))
    return rounding + VALUE_NOISE * fabs(at.value) + UNIT_NOISE * unit


cdef int search(
    Method method, Iterate* at, Iterate* trial, double rounding, bint trusted
) except -1 nogil:
    """Step from `at` towards the method's target and swap the two, or return False and stay.

    A `trusted` full step is taken unless it plainly raises the loss.
    """
    cdef double slope, barrier, change, fall, length = 1, noise = noise_at(method, at, rounding)
    cdef int evaluations = 0
    cdef bint guarded = False
    trial.multiplier = at.multiplier
    while evaluations < MOST_EVALUATIONS and length > LEAST_LENGTH:
        method.place(at, length, trial.theta)
        barrier = method.barrier_change(at.theta, trial.theta)
        slope = slope_along(method, at, at, trial) + barrier
        trusted &= length == 1
        if slope == 0 and not trusted:
            break
        if not (slope < 0 or trusted):
            length *= UPHILL_SHRINKING
            continue
        evaluate(method.objective, trial)
        evaluations += 1
        change = trial.value - at.value + barrier
        if method.objective.has_barrier and (
            trial.value == INFINITY or trial.change.fall > TOO_FAR
        ):
            if not guarded and method.guard(at):
                guarded = True
            else:
                fall = method.objective.steepest_fall()
                length *= MOST_FALL / fall if fall > MOST_FALL + FALL_MARGIN else LEAST_SHRINKING
        elif change <= (noise if trusted else SUFFICIENT * slope) or (
            change <= noise and -slope <= RESOLVED * noise
            and slope + slope_along(method, trial, at, trial) + barrier < 0
        ):
            method.objective.accept()
            method.learn(at, trial, length)
            at[0], trial[0] = trial[0], at[0]
            return True
        elif change > noise:
            length *= clip(-slope / (2 * (change - slope)), MOST_SHRINKING, LEAST_SHRINKING)
        else:
            length *= LEAST_SHRINKING
        if evaluations > 1:
            poll(&method.objective.watch, now())
    if evaluations:
        evaluate(method.objective, at)  # second derivatives are those of the last evaluation
        method.objective.accept()
    return False
