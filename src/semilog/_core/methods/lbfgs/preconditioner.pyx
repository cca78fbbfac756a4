"""An approximate inverse M of the Hessian on the free columns, for matrix-free steps.

It starts from the diagonal D of H, renewed when the curvature has drifted. As X >= 0, scaling all
of theta is about the stiffest move there is, and with long, full rows it is far stiffer than any
other. Then, by Sherman and Morrison's formula,

    M = inverse(D + m m'),    m = H theta / sqrt(theta' H theta).

An operator's diagonal is only an estimate, which each step corrects. For a sparse X, `Fsai` takes
over once the passes spent show that it would pay for itself.
"""

cimport cython
from libc.math cimport INFINITY, log, sqrt

from semilog._core.methods.lbfgs.fsai cimport Fsai
from semilog._core.methods.lbfgs.working_set cimport WorkingSet
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport Objective, is_supported
from semilog._core.runtime.abi cimport Columns, Line
from semilog._core.runtime.costs cimport fsai_step_cost
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, fill

# Drifts, each the sum of the steps' largest relative changes of curvature, that call for renewal.
cdef const double DIAGONAL_DRIFT = 0.6
cdef const double LARGE_DRIFT = 3  # for what costs several passes, or is corrected meanwhile
cdef const Py_ssize_t STEPS_PER_REFRESH = 4  # the wait for one, as a share of the steps so far
cdef const Py_ssize_t SETTLING_STEPS = 8  # before which the bounds that hold are still changing

cdef const Py_ssize_t FIRST_BUILD = 10  # steps, within which an easy problem ends
cdef const Py_ssize_t BUILD_SPACING = 6  # times the steps so far, between one FSAI and the next
cdef const double FAR_FROM_DONE = 1e4  # heuristic gaps, in tolerances: where an FSAI pays,
cdef const double DONE = 1e3  # and where a solve ends
cdef const double REBUILD_SAVING = 0.15  # of the steps left, when a new FSAI replaces an old one
cdef const double USUAL_FREE_SHARE = 0.5

cdef const double FULL_ROWS = 0.1  # the density from which to look for the stiff mode
cdef const double STIFF = 10  # times the diagonal's curvature; any at all if that is an estimate
cdef const double SAFE_SHARE = 0.02  # of a diagonal step, since many columns share each row
cdef const int MODE_ROUNDS = 4  # of Newton's method on a piecewise linear function


@cython.final
cdef class Preconditioner(Inverse):
    def __cinit__(self, Objective objective not None, Arena arena not None, WorkingSet working_set):
        self.objective, self.n, self.working_set = objective, objective.p, working_set
        self.fsai = Fsai(objective, arena)
        cdef double entries = self.fsai.correlations.capacity  # 0 unless X is sparse
        self.has_full_rows = entries == 0 or entries > FULL_ROWS * objective.n_rows * self.n

    cdef int allocate(self, Arena arena) except -1 nogil:
        self.diagonal, self.measured = arena.doubles(self.n), arena.doubles(self.n)
        self.free, self.inverse = arena.doubles(self.n), arena.doubles(self.n)
        self.mode, self.solved_mode = arena.doubles(self.n), arena.doubles(self.n)
        self.root, self.solved_normal = arena.doubles(self.n), arena.doubles(self.n)
        if self.objective.features & OPERATOR:
            self.correction = arena.doubles(self.n)
        return 0

    cdef void reset(self) noexcept nogil:
        if self.correction:
            fill(self.correction, 1, self.n)
        self.invalidate()
        self.n_steps, self.next_build, self.drift_since_build = 0, FIRST_BUILD, INFINITY
        self.has_fsai, self.has_mode, self.spent = False, False, 0

    cdef void invalidate(self) noexcept nogil:
        self.drift, self.next_refresh = INFINITY, 0

    cdef int refresh(self, const Iterate* at, double tolerance) except -1 nogil:
        """Renew whatever is due, at the point last evaluated."""
        cdef bint build = self.should_build(at, tolerance)
        cdef bint returned = self.n_steps >= SETTLING_STEPS and self.working_set.review(at)
        cdef bint drifted = self.drift > (LARGE_DRIFT if self.correction else DIAGONAL_DRIFT)
        if build or returned or drifted and self.n_steps >= self.next_refresh:
            self.renew(at, build)
        return 0

    cdef int renew(self, const Iterate* at, bint build) except -1 nogil:
        """The diagonal and the mode, or with `build` the diagonal and an FSAI."""
        cdef Py_ssize_t j
        if build:  # it needs the diagonal of every column that it might take
            self.working_set.plan(True)
        self.objective.diagonal(self.measured)
        self.working_set.complete(self.diagonal, self.measured)
        kernels.multiply(1, self.measured, self.correction, self.diagonal, self.n)
        self.drift, self.next_refresh = 0, self.n_steps + 1 + self.n_steps // STEPS_PER_REFRESH
        if not (self.correction and self.has_mode):  # an operator's is not worth two more products
            self.has_mode = (
                not build and (self.has_mode or self.n_steps == 0) and self.find_mode(at)
            )
        if build or self.has_fsai:
            for j in range(self.n):
                self.root[j] = 1 / sqrt(self.diagonal[j])
        if build:
            self.working_set.choose(at)
            self.fsai.build(self.root, self.working_set.wanted)
            self.spent += self.fsai.cost(USUAL_FREE_SHARE)
            self.has_fsai, self.drift_since_build = True, 0
            self.next_build, self.gap_at_build = BUILD_SPACING * self.n_steps, at.heuristic_gap
        return 0

    cdef bint should_build(self, const Iterate* at, double tolerance) noexcept nogil:
        """Whether a new FSAI would save its cost, if it saved twice as many steps as were taken."""
        if self.n_steps < self.next_build or self.drift_since_build <= LARGE_DRIFT:
            return False
        cdef double gap = at.heuristic_gap
        cdef double saving = 2 * self.n_steps * self.objective.size.pass_cost
        if not gap > FAR_FROM_DONE * tolerance or saving < self.fsai.cost(0):
            return False
        if self.has_fsai and gap < self.gap_at_build:
            saving *= min(
                1.0, REBUILD_SAVING * log(gap / (DONE * tolerance)) / log(self.gap_at_build / gap)
            )
        return saving > self.fsai.cost(<double>self.working_set.choose(at) / self.n)

    cdef int find_mode(self, const Iterate* at) except -1 nogil:
        cdef double strength = 0
        cdef Py_ssize_t j
        if not (self.has_full_rows and is_supported(self.objective, STIFF_MODE_SUPPORTS)):
            return False
        self.objective.product(at.theta, self.mode)
        cdef double curvature = kernels.dot(self.mode, at.theta, NULL, self.n)
        kernels.multiply(1 / sqrt(curvature), self.mode, NULL, self.mode, self.n)
        for j in range(self.n):
            strength += self.mode[j] * self.mode[j] / self.diagonal[j]
        return (1 if self.correction else STIFF) < strength < INFINITY

    cdef void choose_free(self, const Columns* columns, double* edges) noexcept nogil:
        """Hold the columns that are at or about to reach a bound, which is written to `edges`."""
        kernels.hold_near_bounds(columns, self.diagonal, SAFE_SHARE, self.free, self.inverse, edges)

    cdef void hold(self, Py_ssize_t j) noexcept nogil:
        """Only while there is an FSAI, which does not read `inverse`."""
        self.free[j] = 0

    cdef void release(self, Py_ssize_t j) noexcept nogil:
        self.free[j], self.inverse[j] = 1, 1 / self.diagonal[j]

    cdef void restrict(self) noexcept nogil:
        """Take note of the changes in `free`."""
        self.has_normal = False
        if self.has_fsai:
            self.fsai.restrict(self.free)
            self.spent += fsai_step_cost(self.fsai.n_listed, self.fsai.n_changed)

    cdef void solve(self, double* v) noexcept nogil:
        self.apply(v, True)

    cdef double apply(self, double* v, bint overwrite) noexcept nogil:
        """Return v' M v, and perhaps set v to M v."""
        cdef double along = 0, strength = 1
        if self.has_fsai:
            return self.fsai.apply(self.root, v, v if overwrite else NULL)
        cdef double norm = kernels.dot(v, v, self.inverse, self.n)
        if self.has_mode:
            along = kernels.dot(self.mode, v, self.inverse, self.n)
            strength += kernels.dot(self.mode, self.mode, self.inverse, self.n)
            if overwrite:
                kernels.axpy(-along / strength, self.mode, NULL, v, self.n)
        if overwrite:
            kernels.multiply(1, v, self.inverse, v, self.n)
        return norm - along * (along / strength)

    cdef void keep_mode(self, const Columns* columns, double* trial) noexcept nogil:
        """Shift the free coefficients so that the bounds do not push the step along the mode."""
        cdef double shift = 0, wanted = kernels.dot(self.mode, columns.theta, NULL, self.n)
        cdef Line along
        cdef int _round
        wanted += kernels.dot(self.mode, trial, self.free, self.n)
        wanted -= kernels.dot(self.mode, columns.theta, self.free, self.n)
        kernels.multiply(1, self.mode, self.inverse, self.solved_mode, self.n)
        for _round in range(MODE_ROUNDS):
            along = kernels.clamped_dot(columns, self.mode, trial, self.solved_mode, shift)
            shift -= (along.value + shift - wanted) / (1 + along.slope)
        kernels.axpy(shift, self.solved_mode, NULL, trial, self.n)

    cdef void learn(self, const double* s, const double* y, double change) noexcept nogil:
        """After a step s that moved the gradient by y, and curvatures by up to `change`."""
        if self.correction:
            kernels.correct_diagonal(s, y, self.free, self.inverse, self.diagonal, self.correction,
                                     self.n)
        self.n_steps += 1
        self.drift, self.drift_since_build = self.drift + change, self.drift_since_build + change
