"""A primal-dual interior Newton method, with Mehrotra's predictor and corrector.

Each bound has a slack s and a dual z. Newton's step for g - z_lower + z_upper = 0, s z = target is

    (H + diag(z / s)) step = -(g + mu damping) + (target / s)_lower - (target / s)_upper,
    dual step = target / s - z - z (change in s) / s.

The predictor has target 0. How far it gets sets the barrier parameter mu, and the corrector has
target mu less the predictor's second-order error (Mehrotra, 1992; Nocedal and Wright, chapters 14
and 19). The damping keeps the barrier from pushing theta without end where the loss is flat
(Wächter and Biegler, 2006).

It takes about twenty factorisations however many bounds hold and however singular H is, and it
keeps the pattern of H, so it suits banded problems and those that defeat the active-set method.
"""

cimport cython
from libc.math cimport INFINITY, fabs, log

from semilog._core.methods.interior.band_system cimport System
from semilog._core.methods.method cimport COMPLEMENTARITY, INTERIOR, Goal, Origin
from semilog._core.objective.iterate cimport Iterate, evaluate, multiplier_at
from semilog._core.runtime.memory cimport clip, copy

cdef const int MOST_STEPS = 200  # ten times what it needs wherever it works
cdef const double FROZEN = 1e250  # a diagonal entry that holds a coefficient still
cdef const double LEAST_SLACK = 1e-16  # of theta: rounding can make it 0 unless the bound is
cdef const double TO_BOUNDARY = 0.995  # the share of the way that a step may go
cdef const double DAMPING = 0.01  # so the barrier alone stops at 100 times a coefficient's size

# The start is blended with a point well inside, by this share or a tenth of it, and so on, so as to
# raise the loss's height plus its unit no more than so many times.
cdef const double FIRST_BLEND = 0.1
cdef const double LEAST_BLEND = 1e-12
cdef const double MOST_RISE = 10
cdef const double FIRST_COMPLEMENTARITY = 0.1  # of the heuristic gap

# Bounds on the factor by which mu falls. And one far below the remaining decrease would jam the
# iterates against the bounds.
cdef const double FASTEST_FALL = 1e-3
cdef const double SLOWEST_FALL = 0.5
cdef const double LEAST_MU = 1e-3  # of that decrease

cdef const double LEAST_RATIO = 1e-3  # of slacks, which only rounding takes below 1 - TO_BOUNDARY
cdef const double SAFE_PRODUCT = 1e100  # ratios are multiplied up to this, to save logarithms


cdef inline double slack_of(const BoundDuals* side, const double* x, Py_ssize_t j) noexcept nogil:
    return max(side.sign * (x[j] - side.bound[j]), LEAST_SLACK * x[j])


@cython.final
cdef class Interior(Method):
    cdef int use(self, System system) except -1:
        cdef Py_ssize_t p = self.p
        cdef BoundDuals* side
        cdef int k
        system.allocate(self.arena)
        self.system, self.algorithm, self.evidence.basis = system, INTERIOR, COMPLEMENTARITY
        if self.target:
            return 0
        for k in range(2):
            side = &self.sides[k]
            side.sign = -1 if k else 1
            side.bound = self.objective.feasible.upper if k else self.objective.feasible.lower
            side.dual, side.per_slack = self.arena.doubles(p), self.arena.doubles(p)
            side.target, side.dual_step = self.arena.doubles(p), self.arena.doubles(p)
        self.diagonal = self.hessian_diagonal = self.arena.doubles(p)
        self.outside, self.inside = self.arena.doubles(p), self.arena.doubles(p)
        self.extra, self.slopes = self.arena.doubles(p), self.arena.doubles(p)
        self.damping, self.multiplier = self.arena.doubles(p), self.arena.doubles(p)
        self.step, self.target = self.arena.doubles(p), self.arena.doubles(p)
        return 0

    cdef int enter(self, Iterate* at) except -1 nogil:
        cdef const double* lower = self.objective.feasible.lower
        cdef const double* upper = self.objective.feasible.upper
        cdef Py_ssize_t j
        cdef double blended, blend = FIRST_BLEND
        cdef double limit = at.value + MOST_RISE * (
            at.value - self.objective.floor + self.objective.unit
        )
        copy(self.outside, at.theta, self.p)
        for j in range(self.p):
            self.inside[j] = lower[j]
            if not self.objective.is_idle(j):
                self.inside[j] += min((upper[j] - lower[j]) / 2, self.objective.typical[j])
        self.objective.feasible.enter_interior(self.inside)
        self.is_inside = False
        while blend > LEAST_BLEND and not self.is_inside:
            for j in range(self.p):
                blended = self.outside[j] + blend * (self.inside[j] - self.outside[j])
                at.theta[j] = clip(blended, lower[j], upper[j])
            evaluate(self.objective, at)
            self.is_inside, blend = at.value <= limit, blend / 10
        if not self.is_inside:
            copy(at.theta, self.outside, self.p)
            evaluate(self.objective, at)
        self.objective.accept()
        return True

    cdef int begin(self, const Iterate* at, const Goal* goal, Origin origin) except -1 nogil:
        cdef Py_ssize_t j
        cdef BoundDuals* side
        cdef int k
        self.n_sides, self.n_pairs, self.n_steps = 1, 0, 0
        for j in range(self.p):
            self.multiplier[j] = multiplier_at(at, j)
            self.damping[j] = DAMPING / max(self.objective.typical[j], at.theta[j])
        self.mu = max(
            FIRST_COMPLEMENTARITY * at.heuristic_gap, goal.tolerance + goal.gradient_noise
        ) / self.p
        for k in range(2):
            side = &self.sides[k]
            for j in range(self.p):
                side.dual[j] = 0
                if side.bound[j] < INFINITY and not self.objective.is_idle(j):
                    side.dual[j] = self.mu / slack_of(side, at.theta, j)
                    self.n_sides, self.n_pairs = k + 1, self.n_pairs + 1
        return self.is_inside and self.n_pairs > 0

    cdef double linearise(self, const Iterate* at) noexcept nogil:
        """Set `extra` and targets of 0, and return the complementarity."""
        cdef double slack, complementarity = 0
        cdef Py_ssize_t j
        cdef BoundDuals side
        cdef int k
        for j in range(self.p):
            self.extra[j] = 0 if self.sides[0].dual[j] else FROZEN
        for k in range(self.n_sides):
            side = self.sides[k]
            for j in range(self.p):
                slack = slack_of(&side, at.theta, j)
                side.per_slack[j], side.target[j] = 1 / slack if side.dual[j] else 0, 0
                self.extra[j] += side.dual[j] * side.per_slack[j]
                complementarity += slack * side.dual[j] if side.dual[j] else 0
        return complementarity

    cdef double find_step(self, const Iterate* at, double mu) noexcept nogil:
        """Newton's step towards the targets, and its lengths. Returns the loss's slope along it."""
        cdef const double* moving = self.sides[0].dual
        cdef double closing, primal = 0, dual = 0, slope = 0
        cdef Py_ssize_t j
        cdef BoundDuals side
        cdef int k
        for j in range(self.p):
            self.slopes[j] = at.gradient[j] + mu * self.damping[j] if moving[j] else 0
        for k in range(self.n_sides):
            side = self.sides[k]
            for j in range(self.p):
                self.slopes[j] -= side.sign * side.target[j] * side.per_slack[j]
        self.objective.feasible.newton_step(
            self.system, self.slopes, at.theta, NULL, self.multiplier, self.step
        )
        for j in range(self.p):
            self.step[j] = self.step[j] if moving[j] else 0
            slope += (at.gradient[j] + self.multiplier[j]) * self.step[j]
        for k in range(self.n_sides):
            side = self.sides[k]
            for j in range(self.p):
                closing = -side.sign * self.step[j] * side.per_slack[j]
                side.dual_step[j] = (
                    side.target[j] * side.per_slack[j] + side.dual[j] * (closing - 1)
                )
                primal = max(primal, closing)
                if -side.dual_step[j] > dual * side.dual[j]:
                    dual = -side.dual_step[j] / side.dual[j]
        self.primal_length = TO_BOUNDARY / max(primal, TO_BOUNDARY)
        self.dual_length = TO_BOUNDARY / max(dual, TO_BOUNDARY)
        return slope

    cdef double next_mu(self, const Iterate* at, double complementarity) noexcept nogil:
        """After the predictor. It also sets the targets to minus that step's second-order error."""
        cdef double move, reached = 0
        cdef Py_ssize_t j
        cdef BoundDuals side
        cdef int k
        for k in range(self.n_sides):
            side = self.sides[k]
            for j in range(self.p):
                if side.dual[j]:
                    move = side.sign * self.step[j]
                    reached += (slack_of(&side, at.theta, j) + self.primal_length * move) * (
                        side.dual[j] + self.dual_length * side.dual_step[j]
                    )
                    side.target[j] = -move * side.dual_step[j] * self.primal_length
        cdef double fall = clip((reached / complementarity) ** 2, FASTEST_FALL, SLOWEST_FALL)
        return fall * complementarity / self.n_pairs

    cdef void inspect(self, const Iterate* at) noexcept nogil:
        """After the predictor, find what the barrier and the ridge may hide."""
        cdef double slope, room, lone_gain = 0, leftover = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            leftover += fabs(self.step[j]) * self.diagonal[j] * (
                at.theta[j] + self.objective.typical[j]
            )
            slope = at.gradient[j] + self.multiplier[j]
            room = slack_of(&self.sides[slope < 0], at.theta, j)
            if self.sides[0].dual[j] and slope:
                lone_gain = max(
                    lone_gain, fabs(slope) * min(0.5 * fabs(slope) / self.diagonal[j], room)
                )
        self.evidence.lone_gain, self.evidence.leftover = lone_gain, self.system.ridge * leftover

    cdef int propose(self, const Iterate* at, const Goal* goal) except -1 nogil:
        cdef double complementarity = self.linearise(at), moved = 0
        cdef Py_ssize_t j
        cdef int k, attempt
        self.n_steps += 1
        if self.n_steps > MOST_STEPS or not self.system.factor(self.extra, self.hessian_diagonal):
            return False
        cdef double slope = fabs(self.find_step(at, 0))
        self.evidence.decrease = complementarity + slope
        if goal.near:
            self.inspect(at)
            slope += goal.leftover_safety * self.evidence.leftover
        self.mu = max(
            self.next_mu(at, complementarity),
            LEAST_MU * min(slope, at.heuristic_gap) / self.n_pairs,
        )
        for attempt in range(2):  # without the correction, the step is sure to descend
            for k in range(self.n_sides):
                for j in range(self.p):
                    self.sides[k].target[j] = self.mu + (0 if attempt else self.sides[k].target[j])
            slope = self.find_step(at, self.mu)
            for j in range(self.p):
                self.target[j] = at.theta[j] + self.primal_length * self.step[j]
            if self.primal_length * slope + self.barrier_change(at.theta, self.target) < 0:
                break
        for j in range(self.p):
            moved += fabs(self.step[j]) * self.objective.scale[j]
        self.evidence.step_size = moved / at.size
        return slope == slope

    cdef double barrier_change(self, const double* theta, const double* trial) noexcept nogil:
        cdef double change = 0, product = 1
        cdef Py_ssize_t j
        cdef BoundDuals side
        cdef int k
        for k in range(self.n_sides):
            side = self.sides[k]
            for j in range(self.p):
                product *= max(
                    1 + side.sign * (trial[j] - theta[j]) * side.per_slack[j], LEAST_RATIO
                )
                if not 1 / SAFE_PRODUCT < product < SAFE_PRODUCT:
                    change, product = change + log(product), 1
        for j in range(self.p):
            change -= self.damping[j] * (trial[j] - theta[j])
        return -self.mu * (change + log(product))

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        cdef Py_ssize_t j
        cdef BoundDuals side
        cdef int k
        for k in range(self.n_sides):
            side = self.sides[k]
            for j in range(self.p):
                side.dual[j] += self.dual_length * side.dual_step[j]
        return 0
