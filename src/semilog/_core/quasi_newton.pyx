"""Matrix-free Newton steps: projected L-BFGS on top of a `Preconditioner`.

Coefficients at or about to reach a bound take a diagonal step onto it, and the others the
quasi-Newton step (Bertsekas's two-metric projection).
"""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.abi cimport Columns
from semilog._core.conjugate cimport ConjugateGradients
from semilog._core.dispatch cimport kernels
from semilog._core.iterate cimport Iterate, allowance, columns_of, flat_excess, looseness
from semilog._core.iterate cimport is_proved, slope_noise
from semilog._core.memory cimport clip, fill
from semilog._core.method cimport UNKNOWN
from semilog._core.preconditioner cimport Preconditioner
from semilog._core.region cimport project
from semilog._core.working_set cimport WorkingSet


cdef inline double choose(double flag, double yes, double no) noexcept nogil:
    return yes if flag != 0 else no  # both are loaded first, so this needs no branch


@cython.final
cdef class QuasiNewton(Method):
    def __cinit__(self):
        self.working_set = WorkingSet(self.objective, self.arena)
        self.metric = Preconditioner(self.objective, self.arena, self.working_set)
        self.conjugate = ConjugateGradients(self.objective, self.metric)
        self.memory = 6
        if self.objective.is_operator:  # with many rows, its products dwarf a long memory
            self.memory = <int>clip(4 + 2.0 * self.objective.data.n_rows / self.p, 6, MEMORY)

    cdef int begin(self, Iterate* at, double tol) except -1 nogil:
        cdef Py_ssize_t j, p = self.p
        if not self.target:
            for j in range(self.memory):
                self.steps[j], self.turns[j] = self.arena.doubles(p), self.arena.doubles(p)
            self.metric.allocate(self.arena)
            self.diagonal, self.free = self.metric.diagonal, self.metric.free
            self.work, self.ones = self.arena.doubles(p), self.arena.doubles(p)
            self.guarded_until = <Py_ssize_t*>self.arena.take(p * sizeof(Py_ssize_t))
            self.guarded_floor, self.target = self.arena.doubles(p), self.arena.doubles(p)
        for j in range(p):
            self.guarded_until[j] = 0
        self.n_steps = self.n_pairs = self.newest = self.last_guarded = 0
        self.unique, self.n_refinements, self.n_products, self.stuck = UNKNOWN, 0, 0, False
        self.metric.reset()
        self.working_set.reset()
        return True

    cdef Columns above_floor(self, const Iterate* at) noexcept nogil:
        cdef Columns columns = columns_of(self.objective, at)
        columns.lower = self.floor
        return columns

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

    cdef int find_step(self, const Iterate* at, bint rescale) except -1 nogil:
        """The two-loop recursion, on the free columns and within any total."""
        cdef double alignment[MEMORY]
        cdef double weight[MEMORY]
        cdef double* w = self.work
        cdef double total, norm
        cdef Py_ssize_t j, p = self.p
        cdef int age, k
        self.metric.restrict()
        self.metric.spent += 20.0 * p
        for j in range(p):
            w[j] = (at.gradient[j] + at.shift) * self.free[j]
        for age in range(self.n_pairs):
            k = (self.newest - age + self.memory) % self.memory
            alignment[k] = kernels.dot(self.steps[k], self.turns[k], self.free, p)
            if alignment[k] > 0:
                weight[k] = kernels.dot(self.steps[k], w, NULL, p) / alignment[k]
                kernels.axpy(-weight[k], self.turns[k], self.free, w, p)
                if rescale:
                    self.scaling = alignment[k] / self.metric.apply(self.turns[k], False)
                    rescale = False
        if self.objective.region.has_total:  # shift w so that M w sums to 0
            fill(self.ones, 1, p)
            total = self.metric.apply(self.ones, True)
            if total > 0:
                kernels.axpy(-kernels.dot(self.ones, w, NULL, p) / total, self.free, NULL, w, p)
        norm = self.metric.apply(w, True)
        if rescale and self.n_steps == 0 and self.metric.has_mode and self.objective.is_operator:
            self.scaling = 1  # the stiffest move is allowed for, and measuring costs two products
        elif rescale:  # no pair says how long the step should be, so measure its curvature
            self.objective.product(w, self.ones)
            total = kernels.dot(w, self.ones, NULL, p)
            self.scaling = min(norm / total, 1.0) if total > 0 and norm > 0 else 1
        if self.metric.has_neighbours:  # then most of H is matched, and a longer step overshoots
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
        cdef double allowed = allowance(self.objective, at, tol)
        self.metric.refresh(at, allowed)
        self.set_floor(at)
        cdef Columns columns = self.above_floor(at)
        self.metric.choose_free(&columns, self.target)
        self.find_step(at, True)
        for _round in range(2 if self.metric.has_neighbours else 0):
            if self.hold_overshoots(at):
                self.find_step(at, False)
        cdef double excess = self.estimate_excess(at, allowed)
        cdef bint blind = excess > allowed and not is_proved(self.objective, at, tol) and (
            at.optimality <= sqrt(self.objective.precision)
        ) and (
            self.stuck or at.slack <= 30 * slope_noise(self.objective, at) and (
                10 * (self.predicted + self.recent_decrease()) <= allowed
                or self.predicted <= 0.1 * at.rounding
            )
        )
        self.working_set.plan(excess <= allowed or blind)
        self.excess = excess if at.exact else INFINITY
        self.polished = at.exact and at.optimality <= sqrt(tol)
        if blind and at.exact:
            return self.refine(at, allowed)
        return self.predicted == self.predicted

    cdef int refine(self, const Iterate* at, double allowed) except -1 nogil:
        """Propose Newton's own step, with the estimate that comes with it."""
        cdef Py_ssize_t j
        cdef double roaming = self.objective.roaming
        self.n_refinements += 1
        if self.n_refinements > 10:
            return False
        cdef Columns columns = self.above_floor(at)
        self.metric.choose_free(&columns, self.target)
        self.conjugate.allocate(self.arena)
        self.conjugate.solve(at, 0.5 * allowed / roaming, 50 + 2 * self.n_steps + self.n_products)
        self.n_products += self.conjugate.n_products
        self.metric.spent += self.conjugate.n_products * self.objective.pass_cost
        for j in range(self.p):
            if self.free[j]:
                self.target[j] = at.theta[j] + self.conjugate.step[j]
        self.excess = 2 * self.conjugate.decrease + roaming * self.conjugate.leftover
        self.predicted, self.polished = self.conjugate.decrease, True
        return self.predicted == self.predicted

    cdef double estimate_excess(self, const Iterate* at, double allowed) noexcept nogil:
        """Slow progress alone shows nothing: the gap must be near too, and nothing be hidden."""
        cdef double near = looseness(self.objective) * allowed, reach = self.objective.roaming
        # A gap that is small only because the loss is says nothing of the gradient.
        if at.slack > near or at.value - self.objective.floor <= near:
            return at.slack * reach
        return min(at.slack * reach, max(
            10 * (self.predicted + self.recent_decrease()), flat_excess(self.objective, at) * reach
        ))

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
        cdef Columns columns = self.above_floor(at)
        if self.metric.has_mode and length > 0.05:  # without it, a short step is sure to descend
            self.metric.keep_mode(&columns, trial)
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

    cdef int forget(self) except -1 nogil:
        cdef bint had_pairs = self.n_pairs > 0
        if not had_pairs and not self.stuck:
            self.stuck = True
            return True
        self.n_pairs, self.metric.drift, self.metric.next_refresh = 0, INFINITY, 0
        return had_pairs

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        cdef Columns before = columns_of(self.objective, old)
        cdef Columns after = columns_of(self.objective, new)
        self.working_set.complete(old.gradient, new.gradient)
        self.newest = (self.newest + 1) % self.memory
        self.n_pairs = min(self.n_pairs + 1, self.memory)
        if not self.objective.is_operator:  # more pairs add little until progress has proved slow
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
            weights = kernels.dot(self.free, self.metric.inverse, NULL, self.p)
            if weights > 0:
                kernels.axpy(-kernels.dot(turn, self.free, self.metric.inverse, self.p) / weights,
                             self.ones, NULL, turn, self.p)
        self.metric.learn(step, turn, max(new.change.rise, new.change.fall))
        self.metric.spent += 1.2 * self.objective.pass_cost
        self.n_steps, self.stuck = self.n_steps + 1, False
        return 0
