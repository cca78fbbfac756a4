"""When a solve has converged. No other module decides that.

The meaning. With `height` the loss above its floor, a point has converged when

    loss - minimum <= tolerance = tol height + rounding.

A prediction is known to about e = 4 eps (|X| theta + |offset| + |y|), where eps is measured for an
operator. Such errors are independent from row to row, so for slopes w phi' and curvatures w phi''

    rounding = sqrt(sum (w phi' e)^2) + sum w phi'' e^2 / 2 + 4 eps height.

Measuring that takes a pass, so it is left at 0 while a rough bound says that it cannot matter.

The proofs. The loss is within the tolerance if the gap is (see `certificate`), or the height is.

The estimates. The gap is of first order, so it closes long after the loss has. Short of a proof,
the method's evidence gives an estimate of loss - minimum:

- GRADIENT: the heuristic gap.
- DECREMENT: Newton's model gains `decrease`, and the loss at most twice that if it is
  self-concordant. That is doubled for safety, and divided by how much curvature may have faded.
- COMPLEMENTARITY: the duality gap of the model, or what one coefficient that the barrier wrongly
  holds could gain. It counts only once the gradient is small.
- PROGRESS: slow progress alone shows nothing, as a flat direction makes none. So the heuristic gap
  must be near too, and a trade of coefficients with no curvature to stop it must gain nothing.
- RESIDUAL: as for DECREMENT, from conjugate gradients. It serves when rounding keeps the gradient
  from ever being small enough for PROGRESS.

A slope that a model leaves unexplained is its `leftover`, supposed to last for a coefficient's own
size, or far beyond where X is signed and columns can cancel.

Near the data. A problem too large for QR has also converged once every row is fitted to within tol
of its own size, since theta then solves a problem that near to the given one.

Polishing. A loss within tol leaves theta with half as many digits. So a converged solve goes on
while steps are cheap and still improve theta.
"""

cimport cython
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.methods.active_set.newton cimport qr_cost
from semilog._core.methods.method cimport (
    COMPLEMENTARITY, DECREMENT, NO_EVIDENCE, PROGRESS, RESIDUAL, Evidence,
)
from semilog._core.objective.iterate cimport Iterate, columns_of
from semilog._core.objective.objective cimport Objective
from semilog._core.objective.term cimport Rounding
from semilog._core.runtime.abi cimport Columns
from semilog._core.runtime.costs cimport LARGE
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport clip
from semilog._core.solver.outcome cimport (
    CONVERGED, IMPRECISE_OPERATOR, NO_REMARK, ROWS_FITTED, RUNNING, STALLED,
)

# Rounding.
cdef const double HEIGHT_ROUNDINGS = 4  # the last term of the formula above
cdef const double FLOOR_ROUNDING = 1e-14  # of a loss that is a long sum less a floor that is not 0
cdef const double NOISE_ROUNDINGS = 16  # in the gradient, summed over the columns
cdef const double NEAR_NOISE = 30  # times that, within which a gradient stops falling
cdef const Py_ssize_t STEPS_PER_MEASURE = 8  # the wait for one, as a share of the steps so far
cdef const double RELAXED_ROUNDING = 1e-14  # of the unit: a start need not have every digit
cdef const double SWAMPED = 1e-6  # rounding in predictions, in units, that puts curvature in doubt

# Safety factors on the estimates.
cdef const double DECREMENT_SAFETY = 4
cdef const double MODEL_SAFETY = 2  # where no curvature can have faded
cdef const double PROGRESS_SAFETY = 10  # which covers a loss that falls as slowly as 1 / steps
cdef const double SIGNED_SAFETY = 1e4  # how many times its size a signed minimiser may be away
cdef const double TRADE_SAFETY = 2  # bounds a trade among four, and is twice the usual among all
# The gap charges the worst slope to all p columns, where an error that nothing else shows lies in a
# few. So it may overstate by p over this, less this, and at most by the other.
cdef const double FEW_COLUMNS = 10
cdef const double MOST_GAP_SAFETY = 1e3
cdef const double TINY_SLOPE = 1e-12  # an optimality that counts as near, whatever the gap
cdef const double ALL_BUT_DONE = 30  # tolerances of decrease, from which a tighter gap may end it
cdef const double BELOW_ROUNDING = 0.1  # of it: a decrease that shows nothing

# Polishing.
cdef const Py_ssize_t MOST_POLISHING = 30  # steps, and half as many as were taken
cdef const double INTERIOR_POLISH = 0.01  # of the tolerance, so that the bounds that hold are clear
cdef const double NEWTON_POLISH = 1e-3  # of it, where steps no longer shrink
cdef const double SHRINKING = 0.5  # the most that a step may be of the last, to be worth taking
cdef const double ROUNDED_SLOPE = 1e-15  # an optimality that cannot be bettered
cdef const double ROUNDED_STEP = 1e-14  # likewise
cdef const double NEGLIGIBLE_STEP = 1e-10  # whose loss is its model's, to rounding


@cython.final
@cython.no_gc
cdef class Stopping:
    def __cinit__(self, Objective objective not None):
        self.objective = objective
        self.goal.leftover_safety = SIGNED_SAFETY if objective.signed else 1
        self.goal.gap_safety = clip(objective.p / FEW_COLUMNS - FEW_COLUMNS, 1, MOST_GAP_SAFETY)

    # The goal.

    cdef void begin(self, double tol) noexcept nogil:
        """Start on a new loss."""
        self.goal.tol, self.next_measure, self.measured, self.remark = tol, 0, False, NO_REMARK
        self.goal.rounding = RELAXED_ROUNDING * self.objective.unit if self.objective.relaxed else 0
        self.change_method()

    cdef void change_method(self) noexcept nogil:
        self.suboptimality, self.n_polishing, self.polished = INFINITY, 0, False

    cdef void note_move(self, const Iterate* at) noexcept nogil:
        self.measured = False
        self.set_goal(at)

    cdef int review(self, const Iterate* at, Py_ssize_t n_iter) except -1 nogil:
        """Measure the rounding, at ever longer intervals, if it could matter."""
        self.set_goal(at)
        cdef double height = max(at.value - self.objective.floor, 0.0)
        cdef double error = self.goal.gradient_noise / sqrt(self.objective.unit)
        if n_iter >= self.next_measure and not (
            self.goal.tol * height > error * (error + sqrt(height))
        ):
            self.next_measure = n_iter + 1 + n_iter // STEPS_PER_MEASURE
            self.measure(at)
        return 0

    cdef int measure(self, const Iterate* at) except -1 nogil:
        cdef Rounding found
        if not (self.measured or self.objective.relaxed):
            self.objective.rounding(at.theta, &found, NULL)
            self.goal.rounding = found.first + found.second + HEIGHT_ROUNDINGS * DBL_EPSILON * max(
                at.value - self.objective.floor, 0.0
            )
            if not self.goal.rounding < INFINITY:
                self.goal.rounding = 0
            self.misfit, self.measured = found.misfit, True
        self.set_goal(at)
        return 0

    cdef void set_goal(self, const Iterate* at) noexcept nogil:
        cdef double height = at.value - self.objective.floor
        cdef double doubt = FLOOR_ROUNDING * fabs(self.objective.floor)
        self.goal.tolerance = (
            self.goal.tol * max(height - doubt, 0.0) + self.goal.rounding + DBL_MIN
        )
        # The height is doubled, since it is itself only known to within the rounding.
        self.goal.proved = min(at.gap, 2 * (height + doubt)) <= self.goal.tolerance
        self.goal.gradient_noise = (
            NOISE_ROUNDINGS * self.objective.precision * (at.size + self.objective.unit)
        )
        self.goal.near = at.optimality <= TINY_SLOPE or at.heuristic_gap <= max(
            self.goal.gap_safety * self.goal.tolerance, NEAR_NOISE * self.goal.gradient_noise
        )

    # What evidence is worth.

    cdef double estimate(self, const Iterate* at, const Evidence* evidence) noexcept nogil:
        """Of loss - minimum, supposing that the gradient is exact."""
        cdef double safety = self.goal.leftover_safety, by_gradient = at.heuristic_gap * safety
        cdef double near = self.goal.gap_safety * self.goal.tolerance
        if evidence.basis == NO_EVIDENCE:
            return INFINITY
        if evidence.basis == DECREMENT:
            if evidence.held_back and at.optimality > sqrt(self.goal.tol):
                return INFINITY
            return (
                DECREMENT_SAFETY * max(evidence.decrease - evidence.doubt, 0.0) / evidence.trust
                + safety * evidence.leftover
            )
        if evidence.basis == RESIDUAL:
            return MODEL_SAFETY * evidence.decrease + safety * evidence.leftover
        if evidence.basis == COMPLEMENTARITY and self.goal.near:
            return min(by_gradient, MODEL_SAFETY * max(
                evidence.decrease + safety * evidence.leftover, evidence.lone_gain
            ))
        # A gap that is small only because the loss is says nothing of the gradient.
        if evidence.basis == PROGRESS and (
            at.heuristic_gap <= near < at.value - self.objective.floor
        ):
            return min(by_gradient, max(
                PROGRESS_SAFETY * (evidence.decrease + evidence.recent_decrease),
                safety * self.flat_gain(at),
            ))
        return by_gradient

    cdef double flat_gain(self, const Iterate* at) noexcept nogil:
        """What the gradient could gain along a direction with no curvature. Such a direction
        trades coefficients against one another, so each moves by about its own size."""
        cdef Columns columns = columns_of(self.objective, at)
        cdef double unit = self.objective.unit + fabs(at.value)
        return TRADE_SAFETY * unit * kernels.flat_gain(&columns, self.objective.typical, unit)

    cdef bint is_blurred(self, const Iterate* at, const Evidence* evidence) noexcept nogil:
        """Whether progress is over, and only rounding in the gradient keeps that from showing."""
        if evidence.basis != PROGRESS or self.goal.proved:
            return False
        if at.optimality > sqrt(self.objective.precision):
            return False
        return evidence.stuck or at.heuristic_gap <= NEAR_NOISE * self.goal.gradient_noise and (
            PROGRESS_SAFETY * (evidence.decrease + evidence.recent_decrease) <= self.goal.tolerance
            or evidence.decrease <= BELOW_ROUNDING * self.goal.rounding
        )

    cdef bint is_polished(self, const Iterate* at, const Evidence* evidence) noexcept nogil:
        if evidence.basis == DECREMENT:
            # A decrease that is all doubt is tried, but not for long.
            return self.is_settled(at, evidence) or self.n_polishing > 2 and (
                evidence.decrease > self.goal.tolerance and evidence.doubt > 0
            )
        if evidence.basis == COMPLEMENTARITY:
            return self.suboptimality <= INTERIOR_POLISH * self.goal.tolerance or (
                at.value - self.objective.floor <= self.goal.rounding
            )
        return evidence.basis == RESIDUAL or at.exact and at.optimality <= sqrt(self.goal.tol)

    cdef bint is_settled(self, const Iterate* at, const Evidence* evidence) noexcept nogil:
        """Whether Newton's steps would change theta by less than tol, and not which bounds hold."""
        cdef double tol = self.goal.tol
        if evidence.steady and evidence.step_size > SHRINKING * evidence.previous_step_size and (
            evidence.decrease <= self.goal.rounding or at.optimality <= sqrt(tol)
            and evidence.decrease <= NEWTON_POLISH * self.goal.tolerance
        ):
            return True  # what is left is rounding
        if evidence.reshapes:
            return False
        if self.objective.is_quadratic:
            # One more step of a linear solve wins back all the digits that forming H has cost.
            if evidence.step_size > ROUNDED_STEP and evidence.previous_step_size > tol:
                return False
        elif at.optimality <= ROUNDED_SLOPE and self.goal.proved and not evidence.by_qr:
            return True
        return at.optimality <= max(tol, ROUNDED_SLOPE) and evidence.step_size <= tol

    cdef int holds(self, const Iterate* at) except -1 nogil:
        """Whether the point is within the tolerance, by the rounding measured at it."""
        if not (self.goal.proved or self.suboptimality <= self.goal.tolerance):
            return False
        if self.goal.rounding:
            self.measure(at)
        return self.goal.proved or self.suboptimality <= self.goal.tolerance

    # The verdicts.

    cdef bint rows_suffice(self) noexcept nogil:
        if self.measured and self.misfit <= self.goal.tol and qr_cost(self.objective) > LARGE:
            self.remark = NO_REMARK if self.goal.proved else ROWS_FITTED
            return True
        return False

    cdef int judge(
        self, const Iterate* at, const Evidence* evidence, Py_ssize_t n_iter
    ) except -2 nogil:
        """After a method has proposed a step or, with NO_EVIDENCE, failed to."""
        cdef bint proposed = evidence.basis != NO_EVIDENCE
        self.suboptimality = self.estimate(at, evidence) if at.exact else INFINITY
        if not self.holds(at):
            self.n_polishing, self.polished = 0, False
            if evidence.basis == PROGRESS and self.rows_suffice():
                return CONVERGED
            return RUNNING if proposed else STALLED
        self.n_polishing += 1
        self.polished = proposed and self.is_polished(at, evidence)
        if self.polished or not proposed or self.n_polishing > MOST_POLISHING + n_iter // 2:
            return CONVERGED
        return RUNNING

    cdef int interrupt(self, int status) noexcept nogil:
        """The status of a solve that can take no further step, for this reason."""
        return CONVERGED if self.n_polishing else status

    cdef int after_stall(self, const Iterate* at) except -2 nogil:
        """Rounding may explain it."""
        self.measure(at)
        return CONVERGED if self.holds(at) or self.rows_suffice() else STALLED

    cdef int conclude(self, Iterate* at, int status) except -2 nogil:
        """At the final point. Add to the gap any rounding that the certificate cannot foresee: an
        operator's, and that of terms that cancel."""
        cdef bint imprecise = self.objective.precision > DBL_EPSILON
        cdef bint unfinished = status != CONVERGED
        if imprecise or self.objective.signed and (unfinished or self.goal.rounding):
            self.measure(at)
            at.gap += self.goal.rounding
            if unfinished and DBL_EPSILON * at.size > SWAMPED * self.objective.unit > 0:
                at.gap = INFINITY
            if not self.objective.is_quadratic and DBL_EPSILON * at.size > self.objective.unit > 0:
                at.gap = INFINITY  # rounding moves an exponent by over 1, so the loss is unknown
                return status if unfinished else STALLED
        if status == STALLED and at.gap <= self.goal.tolerance:
            status = CONVERGED
        if status == CONVERGED and imprecise and self.remark == NO_REMARK and (
            2 * self.goal.rounding > self.goal.tolerance
        ):
            self.remark = IMPRECISE_OPERATOR
        return status

    # Advice to the loop.

    cdef bint wants_tighter_gap(self, const Evidence* evidence) noexcept nogil:
        return (evidence.basis == PROGRESS or evidence.basis == RESIDUAL) and (
            evidence.decrease <= ALL_BUT_DONE * self.goal.tolerance
        )

    cdef bint trusts_step(self, const Evidence* evidence) noexcept nogil:
        """Whether the step is too small for the loss to show, yet improves theta or the duals."""
        if evidence.basis == DECREMENT:
            return self.n_polishing > 0 and evidence.decrease <= self.goal.tolerance
        return evidence.basis == COMPLEMENTARITY and evidence.step_size <= NEGLIGIBLE_STEP
