"""An approximate inverse M of the Hessian on the free columns, for matrix-free steps.

It starts from the diagonal of H, renewed when the curvature has drifted, and for full rows one
stiff mode. An operator's diagonal is only an estimate, which each step corrects. For a sparse X,
`Neighbours` takes over once the passes spent show that it would pay for itself.
"""

cimport cython
from libc.math cimport INFINITY, log, sqrt

from semilog._core.abi cimport Columns, Line
from semilog._core.dispatch cimport kernels
from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Arena, fill
from semilog._core.neighbours cimport Neighbours
from semilog._core.objective cimport Objective
from semilog._core.working_set cimport WorkingSet


@cython.final
cdef class Preconditioner:
    def __cinit__(self, Objective objective not None, Arena arena not None, WorkingSet working_set):
        self.objective, self.p, self.working_set = objective, objective.p, working_set
        self.neighbours = Neighbours(objective, arena)
        cdef double entries = self.neighbours.correlations.capacity  # 0 unless X is sparse
        self.has_full_rows = entries == 0 or entries > 0.1 * objective.n_rows * self.p

    cdef int allocate(self, Arena arena) except -1 nogil:
        self.diagonal, self.root = arena.doubles(self.p), arena.doubles(self.p)
        self.free, self.inverse = arena.doubles(self.p), arena.doubles(self.p)
        self.mode, self.work = arena.doubles(self.p), arena.doubles(self.p)
        if self.objective.is_operator:
            self.correction = arena.doubles(self.p)
        return 0

    cdef void reset(self) noexcept nogil:
        fill(self.correction, 1, self.p if self.correction else 0)
        self.drift = self.drift_since_build = INFINITY
        self.n_steps, self.next_refresh, self.next_build, self.spent = 0, 0, 10, 0
        self.has_neighbours = self.has_mode = False

    cdef int refresh(self, const Iterate* at, double allowed) except -1 nogil:
        """Renew whatever is due, at the point last evaluated."""
        cdef Py_ssize_t j
        cdef bint build = self.should_build(at, allowed)
        cdef bint returned = self.n_steps >= 8 and self.working_set.review(at)
        cdef bint drifted = self.drift > (3 if self.correction else 0.6)
        if not (build or returned or drifted and self.n_steps >= self.next_refresh):
            return 0
        if build:  # it needs the diagonal of every column that it might take
            self.objective.narrow_to(NULL)
        self.objective.diagonal(self.work)
        self.working_set.complete(self.diagonal, self.work)
        kernels.multiply(1, self.work, self.correction, self.diagonal, self.p)
        self.drift, self.next_refresh = 0, self.n_steps + 1 + self.n_steps // 4
        if not (self.correction and self.has_mode):  # an operator's is not worth two more products
            self.has_mode = (
                not build and (self.has_mode or self.n_steps == 0) and self.find_mode(at)
            )
        for j in range(self.p if build or self.has_neighbours else 0):
            self.root[j] = 1 / sqrt(self.diagonal[j])
        if build:
            self.working_set.choose(at)
            self.neighbours.build(self.root, self.working_set.wanted)
            self.spent += self.neighbours.cost(0.5)
            self.has_neighbours, self.drift_since_build = True, 0
            self.next_build, self.slack_at_build = 6 * self.n_steps, at.slack
        return 0

    cdef bint should_build(self, const Iterate* at, double allowed) noexcept nogil:
        """Whether new neighbours would save their cost, if they saved as many steps as were taken.

        Where they only replace older ones, they save a small share of the steps forecast.
        """
        if self.n_steps < self.next_build or self.drift_since_build <= 3:
            return False
        cdef double saving = 2 * self.n_steps * self.objective.pass_cost
        if not at.slack > 1e4 * allowed or saving < self.neighbours.cost(0):
            return False
        if self.has_neighbours and at.slack < self.slack_at_build:
            saving *= min(
                1.0, 0.15 * log(at.slack / (1e3 * allowed)) / log(self.slack_at_build / at.slack)
            )
        return saving > self.neighbours.cost(<double>self.working_set.choose(at) / self.p)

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

    cdef void choose_free(self, const Columns* columns, double* edges) noexcept nogil:
        """Hold the columns that are at or about to reach a bound, which is written to `edges`."""
        # Many columns share each row, so only a small part of a diagonal step is safe.
        kernels.hold_near_bounds(columns, self.diagonal, 0.02, self.free, self.inverse, edges)

    cdef void release(self, Py_ssize_t j) noexcept nogil:
        self.free[j], self.inverse[j] = 1, 1 / self.diagonal[j]

    cdef void restrict(self) noexcept nogil:
        """Take note of a change in `free`."""
        if self.has_neighbours:
            self.neighbours.restrict(self.free)
            self.spent += 25.0 * self.neighbours.n_listed + 100.0 * self.neighbours.n_changed

    cdef double apply(self, double* v, bint overwrite) noexcept nogil:
        """Return v' M v, and perhaps set v to M v."""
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

    cdef void keep_mode(self, const Columns* columns, double* trial) noexcept nogil:
        """Shift the free coefficients so that the bounds do not push the step along the mode."""
        cdef double shift = 0, wanted = kernels.dot(self.mode, columns.theta, NULL, self.p)
        cdef Line along
        cdef int _round
        wanted += kernels.dot(self.mode, trial, self.free, self.p)
        wanted -= kernels.dot(self.mode, columns.theta, self.free, self.p)
        kernels.multiply(1, self.mode, self.inverse, self.work, self.p)
        for _round in range(4):  # Newton's method on a piecewise linear function
            along = kernels.clamped_dot(columns, self.mode, trial, self.work, shift)
            shift -= (along.value + shift - wanted) / (1 + along.slope)
        kernels.axpy(shift, self.work, NULL, trial, self.p)

    cdef void learn(self, const double* step, const double* turn, double change) noexcept nogil:
        """After a step that moved the gradient by `turn`, and curvatures by up to `change`."""
        if self.correction:
            kernels.correct_diagonal(step, turn, self.free, self.inverse, self.diagonal,
                                     self.correction, self.p)
        self.n_steps += 1
        self.drift, self.drift_since_build = self.drift + change, self.drift_since_build + change
