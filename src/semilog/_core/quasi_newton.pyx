"""Matrix-free Newton steps: projected L-BFGS on top of an approximate inverse Hessian.

That inverse starts as the refreshed diagonal. Once the passes spent show that `Neighbours` would
pay for itself, it takes over. Coefficients at or about to reach a bound take a diagonal step onto
it, and the others the quasi-Newton step (Bertsekas's two-metric projection).
"""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.abi cimport Columns
from semilog._core.dispatch cimport kernels
from semilog._core.iterate cimport Iterate, allowance, columns_of, looseness
from semilog._core.memory cimport clip, copy, fill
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
            for j in range(MEMORY):
                self.steps[j], self.turns[j] = self.arena.doubles(p), self.arena.doubles(p)
            self.diagonal, self.root = self.arena.doubles(p), self.arena.doubles(p)
            self.free, self.floor = self.arena.doubles(p), self.arena.doubles(p)
            self.work, self.ones = self.arena.doubles(p), self.arena.doubles(p)
            self.mode = self.arena.doubles(p)
            self.guarded_until = <Py_ssize_t*>self.arena.take(p * sizeof(Py_ssize_t))
            self.target = self.arena.doubles(p)
        for j in range(p):
            self.guarded_until[j] = 0
        self.n_steps = self.n_pairs = self.newest = self.next_refresh = 0
        self.drift = self.drift_since_build = INFINITY
        self.has_neighbours, self.has_mode, self.unique, self.spent = False, False, UNKNOWN, 0
        self.next_build = 10
        self.working_set.reset()
        return True

    cdef int refresh(self, const Iterate* at, double allowed) except -1 nogil:
        """Renew the preconditioner where the curvature has moved, and choose the free columns."""
        cdef Py_ssize_t j
        cdef Columns columns = columns_of(self.objective, at)
        cdef bint build = (
            self.n_steps >= self.next_build and self.drift_since_build > 3
            and at.slack > 1e4 * allowed
            and 2 * self.n_steps * self.objective.pass_cost > self.neighbours.cost(
                <double>self.working_set.choose(at) / self.p
            )
        )
        cdef bint returned = self.n_steps >= 8 and self.working_set.review(at)
        if build or returned or self.drift > 0.6 and self.n_steps >= self.next_refresh:
            if build:  # it needs the diagonal of every column that it might take
                self.objective.narrow_to(NULL)
            self.objective.diagonal(self.work)
            self.working_set.complete(self.diagonal, self.work)
            copy(self.diagonal, self.work, self.p)
            for j in range(self.p):
                self.root[j] = 1 / sqrt(self.diagonal[j])
            self.drift, self.next_refresh = 0, self.n_steps + 1 + self.n_steps // 4
            self.has_mode = (
                not build and (self.has_mode or self.n_steps == 0) and self.find_mode(at)
            )
        self.set_floor(at)
        columns.lower = self.floor
        # Many columns share each row, so only a small part of a diagonal step is safe.
        kernels.hold_near_bounds(&columns, self.diagonal, 0.02, self.free, self.target)
        if build:
            self.working_set.choose(at)
            self.neighbours.build(self.root, self.working_set.wanted)
            self.spent += self.neighbours.cost(0.5)
            self.has_neighbours, self.drift_since_build = True, 0
            self.next_build = 6 * self.n_steps
        return 0

    cdef int find_mode(self, const Iterate* at) except -1 nogil:
        """As X >= 0, scaling all of theta is about the stiffest move there is. With long, full
        rows it is far stiffer than any other, and the diagonal alone would misjudge every step."""
        cdef double curvature, strength = 0
        cdef Py_ssize_t j
        if self.objective.region.has_total or self.objective.signed or not self.has_full_rows:
            return False
        self.objective.product(at.theta, self.mode)
        curvature = kernels.dot(self.mode, at.theta, NULL, self.p)
        for j in range(self.p):
            self.mode[j] /= sqrt(curvature)
            strength += self.mode[j] * self.mode[j] / self.diagonal[j]
        return 10 < strength < INFINITY

    cdef void keep_mode(self, const Iterate* at, double length, double* trial) noexcept nogil:
        """Shift the free coefficients so that the bounds do not push the step along the mode."""
        cdef const double* upper = self.objective.upper
        cdef double x, excess, slope, wanted = 0, shift = 0
        cdef Py_ssize_t j
        cdef int _round
        for j in range(self.p):
            self.work[j] = self.free[j] * self.mode[j] / self.diagonal[j]
            wanted += self.mode[j] * choose(self.free[j], trial[j], at.theta[j])
        for _round in range(4):  # Newton's method on a piecewise linear function
            excess, slope = -wanted - shift, 1
            for j in range(self.p):
                x = trial[j] - shift * self.work[j]
                excess += self.mode[j] * clip(x, self.floor[j], upper[j])
                slope += self.mode[j] * self.work[j] * ((x > self.floor[j]) & (x < upper[j]))
            shift += excess / slope
        kernels.axpy(-shift, self.work, NULL, trial, self.p)

    cdef void set_floor(self, const Iterate* at) noexcept nogil:
        cdef const double* lower = self.objective.lower
        cdef Py_ssize_t j
        for j in range(self.p):
            self.floor[j] = lower[j]
            if self.guarded_until[j] > self.n_steps:
                self.floor[j] = max(lower[j], 0.25 * at.theta[j])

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
        cdef Py_ssize_t j
        cdef double scaled, norm = 0, along = 0, strength = 1
        if self.has_neighbours:
            return self.neighbours.apply(self.root, v, v if overwrite else NULL)
        for j in range(self.p if self.has_mode else 0):  # Sherman and Morrison's formula
            scaled = self.mode[j] * self.root[j] * self.root[j] * self.free[j]
            along, strength = along + scaled * v[j], strength + scaled * self.mode[j]
        for j in range(self.p):
            scaled = v[j] - along / strength * self.mode[j] if self.has_mode else v[j]
            scaled *= self.root[j] * self.root[j] * self.free[j]
            norm += scaled * v[j]
            if overwrite:
                v[j] = scaled
        return norm

    cdef int find_step(self, const Iterate* at, bint rescale) except -1 nogil:
        """The two-loop recursion, on the free columns and within any total."""
        cdef double alignment[MEMORY]
        cdef double weight[MEMORY]
        cdef double* w = self.work
        cdef double total, norm
        cdef Py_ssize_t j, p = self.p
        cdef int age, k
        if self.has_neighbours:
            self.neighbours.restrict(self.free, 0.01)  # undamped, steps overshoot too many bounds
            self.spent += 25.0 * self.neighbours.n_listed + 100.0 * self.neighbours.n_changed
        self.spent += 20.0 * p
        for j in range(p):
            w[j] = (at.gradient[j] + at.shift) * self.free[j]
        for age in range(self.n_pairs):
            k = (self.newest - age + MEMORY) % MEMORY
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
        for j in range(p):
            w[j] *= self.scaling
        for age in range(self.n_pairs - 1, -1, -1):
            k = (self.newest - age + MEMORY) % MEMORY
            if alignment[k] > 0:
                total = weight[k] - kernels.dot(self.turns[k], w, NULL, p) / alignment[k]
                kernels.axpy(total, self.steps[k], self.free, w, p)
        for j in range(p):
            self.target[j] = choose(self.free[j], at.theta[j] - w[j], self.target[j])
        self.predicted = fabs(kernels.dot(w, at.gradient, NULL, p)
                              + at.shift * kernels.dot(w, self.free, NULL, p))
        return 0

    cdef int propose(self, const Iterate* at, double tol) except -1 nogil:
        cdef int _round
        cdef double leniency, allowed = allowance(self.objective, at, tol)
        self.refresh(at, allowed)
        self.find_step(at, True)
        for _round in range(2 if self.has_neighbours else 0):
            if self.hold_overshoots(at):
                self.find_step(at, False)
        # Slow progress alone shows nothing, so the gap must be near too. Where convergence is
        # quick, closing it costs little, and less of it is forgiven.
        leniency = clip(self.n_steps * (self.n_steps / 100.0), 1, looseness(self.objective))
        self.excess = at.slack
        if at.slack <= leniency * allowed < at.value - self.objective.floor:
            self.excess = min(at.slack, 10 * (self.predicted + self.recent_decrease()))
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
        for j in range(self.p):
            trial[j] = self.target[j] + (length - 1) * (self.target[j] - at.theta[j])
        for j in range(self.p if length < 0.5 else 0):
            trial[j] = at.theta[j] + length * (self.target[j] - at.theta[j])
        if self.has_mode and length > 0.05:  # without it, a short enough step is sure to descend
            self.keep_mode(at, length, trial)
        for j in range(self.p if self.objective.region.has_total else 0):
            self.work[j] = (self.free[j] + 1e-30) / self.diagonal[j]
        project(&self.objective.region, self.floor, self.work, trial)

    cdef int guard(self, const Iterate* at) except -1 nogil:
        """For a few steps, let no column of a row that fell too far fall far itself."""
        cdef Py_ssize_t j
        self.objective.mark_falling(self.work)
        for j in range(self.p):
            if self.work[j] > 0:
                self.guarded_until[j] = self.n_steps + 4 + self.n_steps // 2
        self.set_floor(at)
        return True

    cdef bint forget(self) noexcept nogil:
        cdef bint had_pairs = self.n_pairs > 0
        self.n_pairs, self.drift, self.next_refresh = 0, INFINITY, 0
        return had_pairs

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        cdef Py_ssize_t j
        cdef double decrease = 0, change = max(new.change.rise, new.change.fall)
        self.working_set.complete(old.gradient, new.gradient)
        self.newest, self.n_pairs = (self.newest + 1) % MEMORY, self.n_pairs + 1
        # A long memory costs much and adds little until convergence has proved slow.
        self.n_pairs = min(self.n_pairs, MEMORY, 2 + self.n_steps // 4)
        cdef double* step = self.steps[self.newest]
        cdef double* turn = self.turns[self.newest]
        cdef double weight, shift_change = 0, weights = 0
        if self.objective.region.has_total:  # a turn that is the same for all says nothing
            for j in range(self.p):
                weight = self.free[j] / self.diagonal[j]
                weights += weight
                shift_change += weight * (new.gradient[j] - old.gradient[j])
            shift_change = shift_change / weights if weights > 0 else 0
        for j in range(self.p):
            step[j] = new.theta[j] - old.theta[j]
            turn[j] = new.gradient[j] - old.gradient[j] - shift_change
            decrease -= step[j] * (old.gradient[j] + old.shift + 0.5 * turn[j])
        self.decreases[self.n_steps % WINDOW] = fabs(decrease)
        self.n_steps, self.spent = self.n_steps + 1, self.spent + 1.2 * self.objective.pass_cost
        self.drift, self.drift_since_build = self.drift + change, self.drift_since_build + change
        return 0
