"""Newton's method with a dense Hessian. Each step is the exact minimum of the model

    g . d + d' H d / 2    over the feasible theta + d

(proximal Newton; Lee, Sun and Saunders, 2014). The model is solved by a Cholesky factor, with an H
that is kept while it serves, and by QR once that shows itself to lose too many digits.
"""

cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs, log, sqrt

from semilog._core.methods.active_set.box_qp cimport FREE, BoxQP
from semilog._core.methods.active_set.cholesky_qp cimport CholeskyQP
from semilog._core.methods.active_set.qr_qp cimport QrQP
from semilog._core.methods.method cimport (
    ACTIVE_SET, DECREMENT, OWN, QR, WARM, Evidence, Goal, Origin,
)
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport is_supported
from semilog._core.runtime.abi cimport Change
from semilog._core.runtime.costs cimport (
    BETWEEN_POLLS, BRIEF, LARGE, NEGLIGIBLE, hessian_cost, newton_step_cost,
)
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport fill

cdef const int MOST_STEPS = 200  # ten times what it needs wherever it works
cdef const double SLOW = 0.5  # a contraction that shows steps no longer to be Newton's

# Of H scaled to a unit diagonal.
cdef const double NONSINGULAR = 1e-13  # an eigenvalue that rounding alone could not give,
cdef const double NONSINGULAR_ROUNDINGS = 100  # nor an operator's
cdef const double LOST_DIGITS = 1e-11  # a pivot at which only five digits of a step are left
cdef const double QR_PATIENCE = 10  # times what has been spent, for one step by QR

# Relative changes of curvature.
cdef const double STEADY = 0.01  # within which the model is the loss, for all that matters
cdef const double SAME_HESSIAN = 2.5e-3  # at which an old H still gains nearly three digits a step
cdef const double LEAST_TRUST = 1e-6  # below which an old H shows nothing
cdef const double CHEAP_HESSIAN = 1.5  # passes, below which keeping one saves nothing
cdef const double USUAL_OPTIMALITY = 1e-8  # at which a solve ends


@cython.final
@cython.no_gc
cdef class Newton(Method):
    def __cinit__(self):
        self.cholesky = CholeskyQP.__new__(CholeskyQP, self.objective)
        cdef double cost = hessian_cost(&self.objective.size)
        if cost > 2 * BRIEF:
            self.refresh_passes = cost / newton_step_cost(&self.objective.size)

    cdef void choose_qr(self, bint from_the_start) noexcept nogil:
        self.starts_by_qr = from_the_start

    cdef int use_cholesky(self) except -1 nogil:
        """Take the first Hessian."""
        if not self.cholesky.x:
            self.cholesky.allocate(self.arena)
        self.qp, self.target, self.algorithm = <void*>self.cholesky, self.cholesky.x, ACTIVE_SET
        self.cholesky.examine()
        self.evidence.trust, self.drift, self.stale = 1, 0, False
        self.nonsingular = self.cholesky.least_eigenvalue > max(
            NONSINGULAR, NONSINGULAR_ROUNDINGS * self.objective.precision
        )
        return 0

    cdef int use_qr(self, double budget) except -1 nogil:
        """Solve the model from a root of H from now on, if a step then costs at most `budget`."""
        if self.objective.relaxed and not self.starts_by_qr:  # a start needs few digits
            budget = min(budget, NEGLIGIBLE)
        if not (qr_cost(self.objective) <= budget and is_supported(self.objective, QR_SUPPORTS)):
            return False
        if self.qr is None:
            with gil:
                self.qr = QrQP(self.objective)
        if not self.qr.x:
            self.qr.allocate(self.arena)
        self.qp, self.target, self.algorithm = <void*>self.qr, self.qr.x, QR
        self.stale, self.solved, self.n_steps = True, False, 0
        self.evidence.decrease = self.evidence.step_size = INFINITY
        return True

    cdef void* solve_by_qr(self, const Iterate* at, double budget) except? NULL nogil:
        """The model solved about a point that any method has reached, or NULL."""
        if not self.use_qr(budget):
            return NULL
        self.qr.refresh()
        return self.qp if self.qr.solve(at.theta, at.gradient) else NULL

    cdef double patience(self) noexcept nogil:
        """What a step by QR may cost, given what has been spent without it."""
        return BETWEEN_POLLS + QR_PATIENCE * (1 + self.n_steps) * (
            hessian_cost(&self.objective.size) + newton_step_cost(&self.objective.size)
        )

    cdef int recover(self) except -1 nogil:
        return self.algorithm != QR and self.use_qr(self.patience())

    cdef int start(self, Iterate* at) except -1 nogil:
        """The minimum of the model about a perfect fit, which is a weighted least squares."""
        cdef Change unused
        self.objective.evaluate(NULL, at.gradient, &unused)
        self.objective.accept()
        self.use_cholesky()
        if not self.cholesky.block_pivoting:
            self.cholesky.start_at_vertex()
        fill(at.theta, 0, self.p)
        self.primed = self.cholesky.solve(at.theta, at.gradient)
        if self.objective.signed and not self.cholesky.block_pivoting and (
            not self.primed or self.cholesky.free.least_pivot() < LOST_DIGITS
        ):  # columns that cancel may have carried it anywhere
            self.primed = False
            self.objective.feasible.enter(at.theta)
            return True
        if self.primed:
            self.place(at, 1, at.theta)
            self.remove_bias(at)
        return self.primed

    cdef void remove_bias(self, Iterate* at) noexcept nogil:
        """Under noise of variance v, that fit is about 1 + start_bias v times below the minimum."""
        if not self.objective.start_bias:
            return
        cdef double explained = -kernels.dot(at.gradient, at.theta, NULL, self.p) / 2
        cdef double variance = max(1 - explained / self.objective.unit, 0.0)
        kernels.multiply(
            1 + self.objective.start_bias * variance, at.theta, NULL, at.theta, self.p
        )
        self.cholesky.start_at_multiple(at.theta)

    cdef int begin(self, const Iterate* at, const Goal* goal, Origin origin) except -1 nogil:
        self.n_steps, self.contraction, self.rise, self.solved = 0, 0, 0, False
        self.evidence.basis, self.evidence.held_back = DECREMENT, False
        self.evidence.decrease = self.evidence.step_size = INFINITY
        if self.starts_by_qr:
            self.nonsingular = False
            return self.use_qr(DBL_MAX)
        if origin == OWN and self.primed:
            self.learn(at, at, 1)
            return True
        self.use_cholesky()
        if self.cholesky.block_pivoting or origin == WARM:
            self.cholesky.start_at(at.theta)
        else:
            self.cholesky.start_at_vertex()
        return True

    cdef int propose(self, const Iterate* at, const Goal* goal) except -1 nogil:
        cdef Evidence* evidence = &self.evidence
        if self.stale:
            (<BoxQP>self.qp).refresh()
            evidence.trust, self.drift, self.stale = 1, 0, False
        self.n_steps += 1
        self.solved = self.n_steps <= MOST_STEPS and (<BoxQP>self.qp).solve(at.theta, at.gradient)
        cdef double decrease = fabs((<BoxQP>self.qp).decrease()) if self.solved else INFINITY
        if not decrease < INFINITY:
            self.solved = False
            # QR would need as many pivots, so the interior method is tried before a costly one.
            return self.algorithm != QR and self.use_qr(NEGLIGIBLE) and self.propose(at, goal)
        self.contraction, evidence.decrease = sqrt(decrease / evidence.decrease), decrease
        evidence.by_qr, evidence.leftover, evidence.doubt = self.algorithm == QR, 0, 0
        self.measure_step(at, goal)
        if not evidence.by_qr:
            return self.mend_lost_digits(at, goal)
        if self.objective.signed:
            evidence.doubt = self.qr.doubt()
        return True

    cdef void measure_step(self, const Iterate* at, const Goal* goal) noexcept nogil:
        cdef Evidence* evidence = &self.evidence
        cdef const signed char* side = (<BoxQP>self.qp).side
        cdef double step, largest = 0, size = 0
        cdef Py_ssize_t j
        evidence.reshapes, evidence.steady = False, max(self.drift, self.rise) <= STEADY
        for j in range(self.p):
            step = fabs(self.target[j] - at.theta[j])
            if step > 0 and side[j] != FREE or step > at.theta[j] and not goal.proved:
                evidence.reshapes = True
            largest = max(largest, step * self.objective.scale[j])
            size += at.theta[j] * self.objective.scale[j]
        evidence.previous_step_size = evidence.step_size
        evidence.step_size = largest * self.p / size if largest else 0

    cdef int mend_lost_digits(self, const Iterate* at, const Goal* goal) except -1 nogil:
        """Find what the Cholesky factor may have missed. If that matters, propose a better step."""
        cdef double by_ridge = self.cholesky.ridge_leftover()
        cdef double by_pricing = self.cholesky.pricing_leftover()
        cdef double decrease = self.evidence.decrease
        cdef double enough = goal.tolerance / goal.leftover_safety
        cdef bint finishing = decrease < goal.tolerance
        cdef bint slow = self.contraction > SLOW and by_ridge > max(decrease, enough)
        self.evidence.leftover = by_ridge + by_pricing
        if self.cholesky.free.least_pivot() < LOST_DIGITS or not goal.proved and (
            slow or finishing and by_pricing > enough
        ):
            if self.use_qr(self.patience() + (LARGE if finishing else 0)):
                return self.propose(at, goal)
        if slow and not goal.proved:
            self.cholesky.stretch()
        return True

    cdef double steps_left(self, double optimality) noexcept nogil:
        """If steps go on shrinking as the last one did."""
        if self.contraction > SLOW:
            return INFINITY
        return log(USUAL_OPTIMALITY / optimality) / log(self.contraction) - 1

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        """Keep the Hessian while it is all but exact, or costly and still doing well."""
        cdef Evidence* evidence = &self.evidence
        self.rise = new.change.rise  # while steps make curvature fade, the decrement means little
        # A whole step would have left a wall far behind, and a short one cannot show what is there.
        evidence.held_back = length < 1 and self.rise > SLOW * length
        evidence.trust *= (1 - min(self.rise, 1.0)) ** 2
        self.drift += max(new.change.rise, new.change.fall)
        # A root, or an implicit H, is always that of the last evaluation, so it cannot be kept.
        self.stale = self.algorithm == QR or self.cholesky.free.implicit
        if self.drift > SAME_HESSIAN and not self.stale:
            self.stale = (
                self.refresh_passes < CHEAP_HESSIAN or length < 1 or evidence.trust < LEAST_TRUST
                or self.steps_left(old.optimality) > self.refresh_passes
            )
        return 0
