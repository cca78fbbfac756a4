"""Matrix-free Newton steps: projected L-BFGS on top of an approximate inverse Hessian.

That inverse starts as the refreshed diagonal, which for an operator is an estimate that each step
corrects. Once the passes spent show that `Neighbours` would pay for itself, it takes over.
Coefficients at or about to reach a bound take a diagonal step onto it, and the others the
quasi-Newton step (Bertsekas's two-metric projection).
"""

cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt

from semilog._core.abi cimport Columns, Line
from semilog._core.dispatch cimport kernels
from semilog._core.iterate cimport (
    Iterate, allowance, columns_of, flat_excess, looseness, roaming,
)
from semilog._core.memory cimport clip, fill
from semilog._core.method cimport UNKNOWN
from semilog._core.neighbours cimport Neighbours
from semilog._core.region cimport project
from semilog._core.working_set cimport WorkingSet


cdef inline double choose(double flag, double yes, double no) noexcept nogil:
    return yes if flag != 0 else no  # both are loaded first, so this needs no branch


@cython.final
cdef class QuasiNewton(Method):
    def __cinit__(self):
        self.neighbours = Neighbours(self.objective, self.arena)
        self.working_set = WorkingSet(self.objective, self.arena)
        cdef double entries = self.neighbours.correlations.capacity  # 0 unless X is sparse
        self.has_full_rows = entries == 0 or entries > 0.1 * self.objective.n_rows * self.p

    cdef int begin(self, Iterate* at, double tol) except -1 nogil:
        cdef Py_ssize_t j, p = self.p
        if not self.target:
            self.memory = 6
            if self.objective.is_operator:  # with many rows, its products dwarf a long memory
                self.memory = <int>clip(4 + 2.0 * self.objective.data.n_rows / p, 6, MEMORY)
            for j in range(self.memory):
                self.steps[j], self.turns[j] = self.arena.doubles(p), self.arena.doubles(p)
            self.diagonal, self.root = self.arena.doubles(p), self.arena.doubles(p)
            self.free, self.guarded_floor = self.arena.doubles(p), self.arena.doubles(p)
            self.work, self.ones = self.arena.doubles(p), self.arena.doubles(p)
            self.mode, self.inverse = self.arena.doubles(p), self.arena.doubles(p)
            if self.objective.is_operator:
                self.correction = self.arena.doubles(p)
            self.guarded_until = <Py_ssize_t*>self.arena.take(p * sizeof(Py_ssize_t))
            self.target = self.arena.doubles(p)
        for j in range(p):
            self.guarded_until[j] = 0
        fill(self.correction, 1, p if self.correction else 0)
        self.n_steps = self.n_pairs = self.newest = self.next_refresh = self.last_guarded = 0
        self.drift = self.drift_since_build = INFINITY
        self.has_neighbours, self.has_mode, self.unique, self.spent = False, False, UNKNOWN, 0
        self.next_build = 10
        self.working_set.reset()
        return True

    cdef bint should_build(self, const Iterate* at, double allowed) noexcept nogil:
        """Whether the passes spent, and those forecast, would pay for choosing new neighbours."""
        if self.n_steps < self.next_build or self.drift_since_build <= 3:
            return False
        cdef double steps = self.n_steps, left = log(at.slack / (1e3 * allowed))
        if not left > 2.3 or self.neighbours.cost(0) > 4 * steps * self.objective.pass_cost:
            return False
        if self.has_neighbours and at.slack < self.slack_at_build:
            steps = min(steps, 0.15 * steps * left / log(self.slack_at_build / at.slack))
        return 4 * steps * self.objective.pass_cost > self.neighbours.cost(
            <double>self.working_set.choose(at) / self.p
        )

    cdef int refresh(self, const Iterate* at, double allowed) except -1 nogil:
        """Renew the preconditioner where the curvature has moved, and choose the free columns."""
        cdef Py_ssize_t j
        cdef Columns columns = columns_of(self.objective, at)
        cdef bint build = self.should_build(at, allowed)
        cdef bint returned = self.n_steps >= 8 and self.working_set.review(at)
        cdef bint drifted = self.drift > (3 if self.correction else 0.6)
        if build or returned or drifted and self.n_steps >= self.next_refresh:
            if build:  # it needs the diagonal of every column that it might take
                self.objective.narrow_to(NULL)
            self.objective.diagonal(self.work)
            self.working_set.complete(self.diagonal, self.work)
            kernels.multiply(1, self.work, self.correction, self.diagonal, self.p)
            for j in range(self.p if build or self.has_neighbours else 0):
                self.root[j] = 1 / sqrt(self.diagonal[j])
            self.drift, self.next_refresh = 0, self.n_steps + 1 + self.n_steps // 4
            self.has_mode = (
                not build and (self.has_mode or self.n_steps == 0) and self.find_mode(at)
            )
        self.set_floor(at)
        columns.lower = self.floor
        # Many columns share each row, so only a small part of a diagonal step is safe.
        kernels.hold_near_bounds(&columns, self.diagonal, 0.02, self.free, self.inverse,
                                 self.target)
        if build:
            self.working_set.choose(at)
            self.neighbours.build(self.root, self.working_set.wanted)
            self.spent += self.neighbours.cost(0.5)
            self.has_neighbours, self.drift_since_build = True, 0
            self.next_build, self.slack_at_build = 6 * self.n_steps, at.slack
        return 0

    cdef int find_mode(self, const Iterate* at) except -1 nogil:
        """As X >= 0, scaling all of theta is about the stiffest move there is. With long, full
        rows it is far stiffer than any other, and the diagonal alone would misjudge every step."""
        cdef double strength = 0
        cdef Py_ssize_t j
        if self.objective.region.has_total or self.objective.signed or not self.has_full_rows:
            return False
        self.objective.product(at.theta, self.mode)
        cdef double curvature = kernels.dot(self.mode, at.theta, NULL, self.p)
        kernels.multiply(1 / sqrt(curvature), self.mode, NULL, self.mode, self.p)
        for j in range(self.p):
            strength += self.mode[j] * self.mode[j] / self.diagonal[j]
        return (1 if self.correction else 10) < strength < INFINITY

    cdef void keep_mode(self, const Iterate* at, double* trial) noexcept nogil:
        """Shift the free coefficients so that the bounds do not push the step along the mode."""
        cdef Columns columns = columns_of(self.objective, at)
        cdef double shift = 0, wanted = kernels.dot(self.mode, at.theta, NULL, self.p)
        cdef Line along
        cdef int _round
        columns.lower = self.floor
        wanted += kernels.dot(self.mode, trial, self.free, self.p)
        wanted -= kernels.dot(self.mode, at.theta, self.free, self.p)
        kernels.multiply(1, self.mode, self.inverse, self.work, self.p)
        for _round in range(4):  # Newton's method on a piecewise linear function
            along = kernels.clamped_dot(&columns, self.mode, trial, self.work, shift)
            shift -= (along.value + shift - wanted) / (1 + along.slope)
        kernels.axpy(shift, self.work, NULL, trial, self.p)

    cdef void set_floor(self, const Iterate* at) noexcept nogil:
        cdef const double* lower = self.objective.lower
        cdef double* floor = self.guarded_floor
        cdef double kept
        cdef Py_ssize_t j
        self.floor = self.objective.lower
        if self.last_guarded > self.n_steps:
            self.floor = floor
            for j in range(self.p):
                kept = 0.25 * (self.guarded_until[j] > self.n_steps)
                floor[j] = max(lower[j], kept * at.theta[j])

    cdef bint hold_overshoots(self, const Iterate* at) noexcept nogil:
        """Hold the coefficients that the step takes through a bound. Clipping them instead would
        undo the cancellation between neighbours that the step relies on."""
        cdef const double* upper = self.objective.upper
        cdef Py_ssize_t j
        cdef double edge
        cdef bint found = False
        for j in range(self.p):
            if (self.target[j] < self.floor[j]) | (self.target[j] > upper[j]) and self.free[j]:
                edge = clip(self.target[j], self.floor[j], upper[j])
                if (at.gradient[j] + at.shift) * (edge - at.theta[j]) <= 0:
                    self.free[j], self.target[j], found = 0, edge, True
        return found

    cdef double precondition(self, double* v, bint overwrite) noexcept nogil:
        """Return v' M v for the approximate inverse M on the free columns; perhaps set v to M v."""
        cdef double along = 0, strength = 1
        if self.has_neighbours:
            return self.neighbours.apply(self.root, v, v if overwrite else NULL)
        cdef double norm = kernels.dot(v, v, self.inverse, self.p)
        if self.has_mode:  # Sherman and Morrison's formula
            along = kernels.dot(self.mode, v, self.inverse, self.p)
            strength += kernels.dot(self.mode, self.mode, self.inverse, self.p)
        if overwrite:
            kernels.axpy(-along / strength, self.mode, NULL, v, self.p if self.has_mode else 0)
            kernels.multiply(1, v, self.inverse, v, self.p)
        return norm - along * (along / strength)

    cdef int find_step(self, const Iterate* at, bint rescale) except -1 nogil:
        """The two-loop recursion, on the free columns and within any total."""
        cdef double alignment[MEMORY]
        cdef double weight[MEMORY]
        cdef double* w = self.work
        cdef double total, norm
        cdef Py_ssize_t j, p = self.p
        cdef int age, k
        if self.has_neighbours:
            self.neighbours.restrict(self.free)
            self.spent += 25.0 * self.neighbours.n_listed + 100.0 * self.neighbours.n_changed
        self.spent += 20.0 * p
        for j in range(p):
            w[j] = (at.gradient[j] + at.shift) * self.free[j]
        for age in range(self.n_pairs):
            k = (self.newest - age + self.memory) % self.memory
            alignment[k] = kernels.dot(self.steps[k], self.turns[k], self.free, p)
            if alignment[k] > 0:
                weight[k] = kernels.dot(self.steps[k], w, NULL, p) / alignment[k]
                kernels.axpy(-weight[k], self.turns[k], self.free, w, p)
                if rescale:
                    self.scaling = alignment[k] / self.precondition(self.turns[k], False)
                    rescale = False
        if self.objective.region.has_total:  # shift w so that M w sums to 0
            fill(self.ones, 1, p)
            total = self.precondition(self.ones, True)
            if total > 0:
                kernels.axpy(-kernels.dot(self.ones, w, NULL, p) / total, self.free, NULL, w, p)
        norm = self.precondition(w, True)
        if rescale:  # no pair says how long the step should be, so measure its curvature
            self.objective.product(w, self.ones)
            total = kernels.dot(w, self.ones, NULL, p)
            self.scaling = min(norm / total, 1.0) if total > 0 and norm > 0 else 1
        if self.has_neighbours:  # then most of H is matched, and a longer step would overshoot
            self.scaling = min(self.scaling, 1.5)
        kernels.multiply(self.scaling, w, NULL, w, p)
        for age in range(self.n_pairs - 1, -1, -1):
            k = (self.newest - age + self.memory) % self.memory
            if alignment[k] > 0:
                total = weight[k] - kernels.dot(self.turns[k], w, NULL, p) / alignment[k]
                kernels.axpy(total, self.steps[k], self.free, w, p)
        for j in range(p):
            self.target[j] = choose(self.free[j], at.theta[j] - w[j], self.target[j])
        total = at.shift * kernels.dot(w, self.free, NULL, p) if at.shift else 0
        self.predicted = fabs(kernels.dot(w, at.gradient, NULL, p) + total)
        return 0

    cdef int propose(self, const Iterate* at, double tol) except -1 nogil:
        cdef int _round
        cdef double near, allowed = allowance(self.objective, at, tol)
        self.refresh(at, allowed)
        self.find_step(at, True)
        for _round in range(2 if self.has_neighbours else 0):
            if self.hold_overshoots(at):
                self.find_step(at, False)
        # Slow progress alone shows nothing, so the gap must be near, and nothing hidden.
        self.excess = at.slack * roaming(self.objective, at)
        near = looseness(self.objective) * allowed
        if at.slack <= near and (near < at.value - self.objective.floor or at.optimality <= 1e-14):
            self.excess = min(self.excess, max(
                10 * (self.predicted + self.recent_decrease()),
                flat_excess(self.objective, at) * roaming(self.objective, at),
            ))
        self.working_set.plan(self.excess <= allowed)
        self.excess = self.excess if at.exact else INFINITY
        self.polished = at.exact and at.optimality <= sqrt(tol)
        return self.predicted == self.predicted

    cdef double recent_decrease(self) noexcept nogil:
        """Over the last tenth of the steps: a lower estimate of the excess at their start."""
        cdef Py_ssize_t age, window = min(max(3, self.n_steps // 10), <Py_ssize_t>WINDOW)
        cdef double total = 0
        for age in range(min(window, self.n_steps)):
            total += self.decreases[(self.n_steps - 1 - age) % WINDOW]
        return total if self.n_steps >= window else INFINITY

    cdef void place(self, const Iterate* at, double length, double* trial) noexcept nogil:
        cdef Py_ssize_t j
        # Measuring from the nearer end keeps a full step on its bounds, and a short one's digits.
        cdef const double* end = self.target
        if length < 0.5:
            end = at.theta
        cdef double rest = length if length < 0.5 else length - 1
        for j in range(self.p):
            trial[j] = end[j] + rest * (self.target[j] - at.theta[j])
        if self.has_mode and length > 0.05:  # without it, a short enough step is sure to descend
            self.keep_mode(at, trial)
        for j in range(self.p if self.objective.region.has_total else 0):
            self.work[j] = (self.free[j] + 1e-30) / self.diagonal[j]
        project(&self.objective.region, self.floor, self.work, trial)

    cdef int guard(self, const Iterate* at) except -1 nogil:
        """For a few steps, let no column of a row that fell too far fall far itself."""
        cdef Py_ssize_t j
        self.objective.mark_falling(self.work)
        self.last_guarded = self.n_steps + 4 + self.n_steps // 2
        for j in range(self.p):
            if self.work[j] > 0:
                self.guarded_until[j] = self.last_guarded
        self.set_floor(at)
        return True

    cdef bint forget(self) noexcept nogil:
        cdef bint had_pairs = self.n_pairs > 0
        self.n_pairs, self.drift, self.next_refresh = 0, INFINITY, 0
        return had_pairs

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        cdef double change = max(new.change.rise, new.change.fall)
        cdef Columns before = columns_of(self.objective, old)
        cdef Columns after = columns_of(self.objective, new)
        self.working_set.complete(old.gradient, new.gradient)
        self.newest = (self.newest + 1) % self.memory
        self.n_pairs = min(self.n_pairs + 1, self.memory)
        if not self.correction:  # more pairs add little until convergence has proved slow
            self.n_pairs = min(self.n_pairs, 2 + self.n_steps // 4)
        cdef double* step = self.steps[self.newest]
        cdef double* turn = self.turns[self.newest]
        after.shift = old.shift
        self.decreases[self.n_steps % WINDOW] = fabs(
            kernels.differences(&before, &after, step, turn)
        )
        cdef double weights
        if self.objective.region.has_total:  # a turn that is the same for all says nothing
            fill(self.ones, 1, self.p)
            weights = kernels.dot(self.free, self.inverse, NULL, self.p)
            if weights > 0:
                kernels.axpy(-kernels.dot(turn, self.free, self.inverse, self.p) / weights,
                             self.ones, NULL, turn, self.p)
        if self.correction:
            kernels.correct_diagonal(step, turn, self.free, self.inverse, self.diagonal,
                                     self.correction, self.p)
        self.n_steps, self.spent = self.n_steps + 1, self.spent + 1.2 * self.objective.pass_cost
        self.drift, self.drift_since_build = self.drift + change, self.drift_since_build + change
        return 0
