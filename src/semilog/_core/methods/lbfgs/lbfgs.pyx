"""Matrix-free Newton steps: projected L-BFGS on top of a preconditioner M.

Each pair (s, y) of a step and its change in the gradient updates the inverse Hessian,

    B <- (I - s y' / s'y) B (I - y s' / s'y) + s s' / s'y,    starting from (s'y / y' M y) M,

which the two-loop recursion applies (Nocedal, 1980). Coefficients at or about to reach a bound take
a step onto it, and the others the quasi-Newton step (two-metric projection; Bertsekas, 1982).
"""

cimport cython
from libc.math cimport INFINITY, fabs

from semilog._core.methods.lbfgs.conjugate cimport ConjugateGradients
from semilog._core.methods.lbfgs.preconditioner cimport Preconditioner
from semilog._core.methods.lbfgs.working_set cimport WorkingSet
from semilog._core.methods.method cimport (
    CONJUGATE_GRADIENTS, LBFGS, PROGRESS, RESIDUAL, Goal, Origin,
)
from semilog._core.objective.iterate cimport Iterate, columns_of, slope_at
from semilog._core.runtime.abi cimport Columns
from semilog._core.runtime.costs cimport lbfgs_step_cost, two_loop_cost
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport clip

cdef const int USUAL_PAIRS = 6  # more save fewer passes than they cost, where passes are native
cdef const int FIRST_PAIRS = 2  # and one more after so many steps, as progress proves slow:
cdef const Py_ssize_t STEPS_PER_PAIR = 4
cdef const double MOST_FSAI_SCALING = 1.5  # it matches most of H, so a longer step overshoots
cdef const int FSAI_ROUNDS = 2  # of holding what a step takes through a bound
cdef const double SHORT_STEP = 0.05  # a length that leaves the mode alone, so as surely to descend
cdef const double GUARDED_SHARE = 0.25  # of itself that a guarded coefficient keeps in a step
cdef const Py_ssize_t GUARDED_STEPS = 4  # and half as many as were taken
cdef const double HELD_SHARE = 1e-30  # so that held coefficients can take what the others cannot
cdef const Py_ssize_t RECENT_SHARE = 10  # a tenth of the steps are recent, and at least:
cdef const Py_ssize_t FEWEST_RECENT = 3
cdef const Py_ssize_t MOST_SHARPENINGS = 10  # each may take as many products as all before it
cdef const Py_ssize_t FIRST_PRODUCTS = 50  # and twice as many as the steps so far


cdef inline double choose(double flag, double yes, double no) noexcept nogil:
    return yes if flag != 0 else no  # both are loaded first, so this needs no branch


@cython.final
cdef class Lbfgs(Method):
    def __cinit__(self):
        self.working_set = WorkingSet(self.objective, self.arena)
        self.metric = Preconditioner(self.objective, self.arena, self.working_set)
        self.conjugate = ConjugateGradients(self.objective, self.metric)
        self.memory = USUAL_PAIRS
        if self.objective.features & OPERATOR:  # with many rows, its products dwarf a long memory
            self.memory = <int>clip(
                USUAL_PAIRS + 2 * (<double>self.objective.data.n_rows / self.p - 1),
                USUAL_PAIRS, MOST_PAIRS,
            )

    cdef int allocate(self) except -1 nogil:
        cdef Py_ssize_t k, p = self.p
        for k in range(self.memory):
            self.s[k], self.y[k] = self.arena.doubles(p), self.arena.doubles(p)
        self.metric.allocate(self.arena)
        self.diagonal, self.free = self.metric.diagonal, self.metric.free
        self.direction, self.product = self.arena.doubles(p), self.arena.doubles(p)
        self.falling, self.shares = self.arena.doubles(p), self.arena.doubles(p)
        self.guarded_until = <Py_ssize_t*>self.arena.take(p * sizeof(Py_ssize_t))
        self.guarded_floor, self.target = self.arena.doubles(p), self.arena.doubles(p)
        return 0

    cdef int begin(self, const Iterate* at, const Goal* goal, Origin origin) except -1 nogil:
        cdef Py_ssize_t j
        if not self.target:
            self.allocate()
        for j in range(self.p):
            self.guarded_until[j] = 0
        self.n_steps = self.n_pairs = self.newest = self.last_guarded = 0
        self.n_sharpenings, self.n_products, self.own_cost, self.evidence.stuck = 0, 0, 0, False
        self.metric.reset()
        self.working_set.reset()
        return True

    cdef double spent(self) noexcept nogil:
        return self.own_cost + self.metric.spent

    cdef Columns above_floor(self, const Iterate* at) noexcept nogil:
        cdef Columns columns = columns_of(self.objective, at)
        columns.lower = self.floor
        return columns

    cdef void set_floor(self, const Iterate* at) noexcept nogil:
        cdef const double* lower = self.objective.feasible.lower
        cdef double* floor = self.guarded_floor
        cdef double kept
        cdef Py_ssize_t j
        self.floor = lower
        if self.last_guarded > self.n_steps:
            self.floor = floor
            for j in range(self.p):
                kept = GUARDED_SHARE * (self.guarded_until[j] > self.n_steps)
                floor[j] = max(lower[j], kept * at.theta[j])

    cdef bint hold_overshoots(self, const Iterate* at) noexcept nogil:
        """Hold the coefficients that the step takes through a bound. Clipping them instead would
        undo the cancellation between neighbours that the step relies on."""
        cdef const double* upper = self.objective.feasible.upper
        cdef Py_ssize_t j
        cdef double edge
        cdef bint found = False
        for j in range(self.p):
            if (self.target[j] < self.floor[j]) | (self.target[j] > upper[j]) and self.free[j]:
                edge = clip(self.target[j], self.floor[j], upper[j])
                if slope_at(at, j) * (edge - at.theta[j]) <= 0:
                    self.metric.hold(j)
                    self.target[j], found = edge, True
        return found

    cdef int find_step(self, const Iterate* at, bint rescale) except -1 nogil:
        """The two-loop recursion, on the free columns and within the equalities."""
        cdef double sy[MOST_PAIRS]
        cdef double alpha[MOST_PAIRS]
        cdef double* d = self.direction
        cdef double beta, norm
        cdef Py_ssize_t j, p = self.p
        cdef int age, k
        self.metric.restrict()
        self.own_cost += two_loop_cost(&self.objective.size)
        for j in range(p):
            d[j] = slope_at(at, j) * self.free[j]
        for age in range(self.n_pairs):
            k = (self.newest - age + self.memory) % self.memory
            sy[k] = kernels.dot(self.s[k], self.y[k], self.free, p)
            if sy[k] > 0:
                alpha[k] = kernels.dot(self.s[k], d, NULL, p) / sy[k]
                kernels.axpy(-alpha[k], self.y[k], self.free, d, p)
                if rescale:
                    self.scaling, rescale = sy[k] / self.metric.apply(self.y[k], False), False
        self.objective.feasible.reduce(self.metric, d)
        norm = self.metric.apply(d, True)
        if rescale:
            self.measure_scaling(norm)
        if self.metric.has_fsai:
            self.scaling = min(self.scaling, MOST_FSAI_SCALING)
        kernels.multiply(self.scaling, d, NULL, d, p)
        for age in range(self.n_pairs - 1, -1, -1):
            k = (self.newest - age + self.memory) % self.memory
            if sy[k] > 0:
                beta = kernels.dot(self.y[k], d, NULL, p) / sy[k]
                kernels.axpy(alpha[k] - beta, self.s[k], self.free, d, p)
        for j in range(p):
            self.target[j] = choose(self.free[j], at.theta[j] - d[j], self.target[j])
        self.evidence.decrease = fabs(
            kernels.dot(d, at.gradient, NULL, p)
            + (kernels.dot(d, at.multiplier, NULL, p) if at.multiplier else 0)
        )
        return 0

    cdef int measure_scaling(self, double norm) except -1 nogil:
        """No pair says how long the step should be, so measure its curvature."""
        self.scaling = 1
        if self.n_steps == 0 and self.metric.has_mode and self.objective.features & OPERATOR:
            return 0  # the stiffest move is allowed for, and measuring costs two products
        self.objective.product(self.direction, self.product)
        cdef double curvature = kernels.dot(self.direction, self.product, NULL, self.p)
        if curvature > 0 and norm > 0:
            self.scaling = min(norm / curvature, 1.0)
        return 0

    cdef int propose(self, const Iterate* at, const Goal* goal) except -1 nogil:
        cdef int _round
        self.metric.refresh(at, goal.tolerance)
        self.set_floor(at)
        cdef Columns columns = self.above_floor(at)
        self.metric.choose_free(&columns, self.target)
        self.find_step(at, True)
        if self.metric.has_fsai:
            for _round in range(FSAI_ROUNDS):
                if self.hold_overshoots(at):
                    self.find_step(at, False)
        self.algorithm, self.evidence.basis = LBFGS, PROGRESS
        self.evidence.recent_decrease = self.recent_decrease()
        return self.evidence.decrease == self.evidence.decrease

    cdef void expect_verdict(self, bint soon) noexcept nogil:
        self.working_set.plan(soon)

    cdef int sharpen(self, const Iterate* at, const Goal* goal) except -1 nogil:
        cdef Py_ssize_t j
        self.n_sharpenings += 1
        if self.n_sharpenings > MOST_SHARPENINGS:
            return False
        cdef Columns columns = self.above_floor(at)
        self.metric.choose_free(&columns, self.target)
        self.conjugate.allocate(self.arena)
        self.conjugate.solve(at, goal, FIRST_PRODUCTS + 2 * self.n_steps + self.n_products)
        self.n_products += self.conjugate.n_products
        self.own_cost += self.conjugate.n_products * self.objective.size.pass_cost
        for j in range(self.p):
            if self.free[j]:
                self.target[j] = at.theta[j] + self.conjugate.step[j]
        self.algorithm, self.evidence.basis = CONJUGATE_GRADIENTS, RESIDUAL
        self.evidence.decrease = self.conjugate.decrease
        self.evidence.leftover = self.conjugate.leftover
        return self.evidence.decrease == self.evidence.decrease

    cdef double recent_decrease(self) noexcept nogil:
        cdef Py_ssize_t age, window = max(FEWEST_RECENT, self.n_steps // RECENT_SHARE)
        cdef double total = 0
        if self.n_steps < window:
            return INFINITY
        for age in range(min(window, <Py_ssize_t>MOST_RECENT)):
            total += self.decreases[(self.n_steps - 1 - age) % MOST_RECENT]
        return total

    cdef void place(self, const Iterate* at, double length, double* trial) noexcept nogil:
        cdef Py_ssize_t j
        # Measuring from the nearer end keeps a full step on its bounds, and a short one's digits.
        cdef const double* end = self.target
        cdef double rest = length - 1
        if length < 0.5:
            end, rest = at.theta, length
        for j in range(self.p):
            trial[j] = end[j] + rest * (self.target[j] - at.theta[j])
        cdef Columns columns = self.above_floor(at)
        if self.metric.has_mode and length > SHORT_STEP:
            self.metric.keep_mode(&columns, trial)
        if self.objective.feasible.n_equalities:
            for j in range(self.p):
                self.shares[j] = (self.free[j] + HELD_SHARE) / self.diagonal[j]
        self.objective.feasible.project(self.floor, self.shares, trial)

    cdef int guard(self, const Iterate* at) except -1 nogil:
        """For a few steps, let no column of a row that fell too far fall far itself."""
        cdef Py_ssize_t j
        self.objective.mark_falling(self.falling)
        self.last_guarded = self.n_steps + GUARDED_STEPS + self.n_steps // 2
        for j in range(self.p):
            if self.falling[j] > 0:
                self.guarded_until[j] = self.last_guarded
        self.set_floor(at)
        return True

    cdef int recover(self) except -1 nogil:
        """Forget the pairs. With none left, ask once to be sharpened."""
        if self.evidence.stuck:
            return False
        self.evidence.stuck = self.n_pairs == 0
        if self.n_pairs:
            self.metric.invalidate()
        self.n_pairs = 0
        return True

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        cdef Columns before = columns_of(self.objective, old)
        cdef Columns after = columns_of(self.objective, new)
        self.working_set.complete(old.gradient, new.gradient)
        self.newest = (self.newest + 1) % self.memory
        self.n_pairs = min(self.n_pairs + 1, self.memory)
        if not self.objective.features & OPERATOR:
            self.n_pairs = min(self.n_pairs, FIRST_PAIRS + self.n_steps // STEPS_PER_PAIR)
        cdef double* s = self.s[self.newest]
        cdef double* y = self.y[self.newest]
        self.decreases[self.n_steps % MOST_RECENT] = fabs(
            kernels.differences(&before, &after, s, y)
        )
        self.objective.feasible.reduce(self.metric, y)  # a change that a multiplier takes is none
        self.metric.learn(s, y, max(new.change.rise, new.change.fall))
        self.own_cost += lbfgs_step_cost(&self.objective.size)
        self.n_steps, self.evidence.stuck = self.n_steps + 1, False
        return 0
