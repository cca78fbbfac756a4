"""The one solver: scaled steepest descent, then Newton's method once close.

A solve has converged when the gap, or the running method's cautious estimate, puts the loss within
`allowance` of the minimum. It then goes on only while the method finds polishing theta worthwhile.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN

from semilog._core.box_qp cimport BoxQP
from semilog._core.dispatch cimport kernels
from semilog._core.history cimport amend, append
from semilog._core.iterate cimport Iterate, allowance, assess, is_proved
from semilog._core.memory cimport Arena
from semilog._core.method cimport START, UNKNOWN, Method, Phase, search
from semilog._core.model cimport read
from semilog._core.objective cimport Objective
from semilog._core.orthogonal cimport qr_cost
from semilog._core.strategy cimport ACTIVE_SET, BY_DESCENT, BY_QR, MATRIX_FREE, NO_ROUTE
from semilog._core.strategy cimport Route, Strategy
from semilog._core.threads cimport now, poll
from semilog._core.track cimport Track
from semilog._core.uniqueness cimport by_counting, by_search

cdef double FAR = 3  # an optimality past which Newton's model says little


cdef int observe(Solver solver, const Iterate* at) except -1 with gil:
    theta = (<char*>at.theta)[:solver.objective.p * sizeof(double)]
    observer = <object>solver.settings.observer
    return observer(theta, at.value, at.optimality, solver.n_iter, solver.objective.problem)


cdef inline bint is_late(const Settings* settings) noexcept nogil:
    return settings.deadline < INFINITY and now() >= settings.deadline


@cython.final
@cython.no_gc
cdef class Solver:
    """It may solve any number of its objective's problems, one after another."""

    def __cinit__(self, Objective objective not None, Arena arena not None):
        self.objective, self.arena = objective, arena
        self.strategy, self.track = Strategy(objective, arena), Track(objective, arena)

    cdef int solve(
        self, Py_ssize_t problem, const Settings* settings, Outcome* outcome
    ) except -1 nogil:
        """Leave theta in `track.at.theta`."""
        self.settings, self.n_iter, self.track.unique = settings, 0, UNKNOWN
        self.rows_fitted, self.method = False, NULL
        self.history.size, self.history.began = 0, now() if settings.record else 0
        self.objective.load(problem)
        outcome[0] = Outcome(NAN, NAN, NAN, 0, self.objective.data.n_omitted, NO_DATA, UNKNOWN, 0)
        if self.objective.data.empty or self.objective.data.out_of_range:
            outcome.obstacle = NO_ROWS if self.objective.data.empty else OUT_OF_RANGE
            return 0
        self.objective.survey()
        cdef int status = self.start(settings.route if settings.newton else BY_DESCENT)
        if status == STALLED and self.strategy.has_surer_route():
            status = self.start(ACTIVE_SET)
        if status == NO_DATA:
            outcome.obstacle = INFEASIBLE
            return 0
        if status == RUNNING:
            self.track.begin_run()
            status = self.report(START)
        if status == RUNNING:
            status = self.finish(self.iterate(settings.tol, settings.max_iter))
        outcome.status, outcome.n_iter = status, self.n_iter
        outcome.unique = self.uniqueness(status == CONVERGED)
        outcome.loss, outcome.gap = self.track.at.value, self.track.at.gap
        outcome.optimality = self.track.at.optimality
        if outcome.loss == INFINITY:
            outcome.obstacle = NO_START
        elif status == CONVERGED and self.rows_fitted:
            outcome.obstacle = ROWS_FITTED
        elif status == CONVERGED and self.objective.precision > DBL_EPSILON and (
            self.track.at.rounding > allowance(self.objective, &self.track.at, settings.tol) / 2
        ):
            outcome.obstacle = IMPRECISE
        amend(&self.history, &self.track.at)
        return 0

    cdef int iterate(self, double tol, Py_ssize_t most_steps) except -2 nogil:
        """The loop."""
        cdef Py_ssize_t last = min(self.n_iter + most_steps, self.settings.max_iter)
        cdef int route = self.strategy.main_route
        if self.settings.descent and self.track.at.optimality > (FAR if self.is_close else 0.03):
            route = BY_DESCENT
        cdef int status = self.switch_to(<Route>route, tol)
        while True:
            if status == RUNNING:
                status = self.judge(<Method>self.method, tol)
            if status == RUNNING and self.n_iter >= last:
                status = CONVERGED if self.n_polishing else MAX_ITER
            if status == RUNNING and self.step(<Method>self.method, tol):
                self.n_iter += 1
                status = self.report((<Method>self.method).phase)
                route = self.strategy.review(&self.track.at, tol)
            elif status == RUNNING:
                status = CONVERGED if self.n_polishing else STALLED
            if status == STALLED:
                status = self.last_look(tol)
            if status == STALLED:
                route = self.strategy.fallback()
                status = STALLED if route == NO_ROUTE else RUNNING
            if status != RUNNING:
                self.track.widen()
                return status
            if route != self.strategy.route:
                status = self.switch_to(<Route>route, tol)

    cdef int switch_to(self, Route route, double tol) except -2 nogil:
        self.track.widen()
        self.method, self.track.n_idle, self.n_polishing = self.strategy.enter(route), 0, 0
        (<Method>self.method).excess = INFINITY
        return RUNNING if (<Method>self.method).begin(&self.track.at, tol) else STALLED

    cdef int judge(self, Method method, double tol) except -2 nogil:
        """Have the method propose a step, and judge the point by it."""
        self.track.review_rounding(tol, self.n_iter)
        if self.strategy.route == MATRIX_FREE and self.track.measured and (
            self.track.misfit <= tol and qr_cost(self.objective) > 3e9
        ):
            self.rows_fitted = not is_proved(self.objective, &self.track.at, tol)
            return CONVERGED
        cdef bint proposed = method.propose(&self.track.at, tol)
        if not proposed:
            method.excess = INFINITY
        if method.unique != UNKNOWN:
            self.track.unique = method.unique
        if not self.is_converged(method.excess, tol):
            self.n_polishing = 0
            return RUNNING if proposed else STALLED
        self.n_polishing += 1
        if not proposed or method.polished or self.n_polishing > 30 + self.n_iter // 2:
            return CONVERGED
        return RUNNING

    cdef int is_converged(self, double excess, double tol) except -1 nogil:
        cdef Iterate* at = &self.track.at
        if not (is_proved(self.objective, at, tol) or excess <= allowance(self.objective, at, tol)):
            return False
        if at.rounding and not (self.track.measured or self.objective.relaxed):
            self.track.measure_rounding()
            return self.is_converged(excess, tol)
        return True

    cdef int last_look(self, double tol) except -2 nogil:
        """A method has stalled, which rounding may explain."""
        cdef double excess = (<Method>self.method).excess if self.track.at.exact else INFINITY
        self.track.widen()
        self.track.measure_rounding()
        if self.is_converged(excess, tol):
            return CONVERGED
        self.rows_fitted = (
            self.track.measured and self.track.misfit <= tol and qr_cost(self.objective) > 3e9
        )
        return CONVERGED if self.rows_fitted else STALLED

    cdef int step(self, Method method, double tol) except -1 nogil:
        """Take the proposed step. False if the method can make no more progress."""
        cdef bint exact = self.track.at.exact
        if self.track.n_idle > 50 + self.strategy.n_steps // 4:
            return False
        while not search(method, &self.track.at, &self.track.trial, self.n_polishing):
            if self.n_polishing or exact and not method.forget():
                return False
            self.track.widen()
            exact = True
            self.track.measure_rounding()
            if not method.propose(&self.track.at, tol):
                method.excess = INFINITY
                return False
            if self.is_converged(method.excess, tol):
                self.n_polishing = 1
                if method.polished:
                    return False
        assess(self.objective, &self.track.at)
        if method.predicted <= 30 * allowance(self.objective, &self.track.at, tol):
            self.track.prove_more()
        self.track.note_progress()
        return True

    cdef int report(self, Phase phase) except -2 nogil:
        """Record the point, and ask the clock and the user whether to go on."""
        cdef bint observed = self.settings.observer != NULL and phase != START
        if not (self.settings.record or observed or self.settings.deadline < INFINITY):
            if self.n_iter % 16 < 15 and self.objective.pass_cost < 1e4:
                return RUNNING  # a look at the clock would show in a batch of tiny problems
        cdef double time = now()
        cdef Iterate shown = self.track.at
        if self.objective.relaxed:  # the true loss is not known, and may be infinite
            phase, shown.value, shown.optimality = START, INFINITY, INFINITY
        poll(&self.objective.watch, time)
        if self.settings.record and self.history.size == self.n_iter:
            append(&self.history, self.arena, phase, &shown, time)
        elif phase == START:
            amend(&self.history, &shown)
        if observed and observe(self, &shown):
            return STOPPED
        return MAX_TIME if time >= self.settings.deadline else RUNNING

    cdef int start(self, Route forced) except -2 nogil:
        """Find a first point with a finite loss: the user's, a linearised fit, or a plain guess."""
        cdef Py_ssize_t p = self.objective.p
        cdef const double* given = read(
            &self.settings.theta0, self.objective.problem, p, self.track.saved
        )
        self.strategy.reset(forced)
        self.track.at.value = self.track.at.optimality = INFINITY
        self.objective.warm = given != NULL and not kernels.span(given, p).has_nan
        if self.objective.warm:
            self.track.start_from(given)
        elif self.strategy.main_route == ACTIVE_SET and not is_late(self.settings):
            if self.strategy.newton.fit_linearised(&self.track.at):
                self.track.arrive()
        # Columns that cancel can make a poor fit look stationary.
        self.is_close = self.track.at.optimality <= FAR and not (
            self.objective.signed and self.track.at.value > 1.01 * self.objective.unit and not given
        )
        if not self.is_close:
            self.strategy.newton.primed = self.objective.warm = False
            self.track.start_plainly()
        if self.objective.data.stages and self.track.at.value > self.objective.data.tame:
            return self.relax_towards_start()
        return RUNNING if self.track.at.value < INFINITY else STALLED

    cdef int relax_towards_start(self) except -2 nogil:
        """Minimise ever less mild losses until the true one is tame: for a box, finite."""
        cdef int stage = self.objective.data.stages, mildest = stage + 40, status = RUNNING
        cdef bint boxed = self.objective.model.low.data != NULL, hopeless = False, searched = False
        cdef double tol
        cdef int ending = self.report(START)
        while stage > 0 and ending == RUNNING and not hopeless:
            self.strategy.reset(self.strategy.forced)
            self.objective.relax(stage)
            self.track.arrive()
            if (status == RUNNING and not boxed and self.track.at.optimality > 1e3
                    and stage < mildest):
                stage += 2  # a poor start can be far up an exponential wall
                continue
            self.track.begin_run()
            tol = 1e-3 if stage > 4 or not boxed else 1e-8  # look hard before giving up on a box
            status = self.iterate(tol, 2000) if self.track.at.value < INFINITY else STALLED
            if status == MAX_TIME or status == STOPPED:
                ending = status
            elif self.n_iter >= self.settings.max_iter:
                ending = MAX_ITER
            # A point inside the box has a relaxed loss below 35 for each side of each row.
            hopeless = boxed and self.objective.prior is None and (
                self.track.at.value - self.track.at.gap > 100 * self.objective.unit
            )
            searched |= hopeless or status == CONVERGED and stage <= 2
            self.objective.relax(0)
            self.track.arrive()
            self.objective.warm = self.is_close = True
            stage = 0 if self.track.at.value <= self.objective.data.tame else stage - 1
        self.strategy.reset(self.strategy.forced)
        self.method, self.track.unique = NULL, UNKNOWN
        if self.track.at.value < INFINITY:
            return STOPPED if ending == STOPPED else RUNNING
        return NO_DATA if boxed and searched else STALLED if ending == RUNNING else ending

    cdef int finish(self, int status) except -2 nogil:
        cdef bint polished = self.method == <void*>self.strategy.newton and (
            self.strategy.newton.polished
        )
        if status == CONVERGED and not polished:
            self.track.settle_on_bounds((<Method>self.method).diagonal, self.settings.tol)
        if self.track.conclude(status == CONVERGED, status != STOPPED, self.settings.tol) and status == STALLED:
            status = CONVERGED
        return status

    cdef int uniqueness(self, bint converged) except -2 nogil:
        cdef Iterate* at = &self.track.at
        cdef int unique = by_counting(self.objective, at, converged)
        if unique == UNKNOWN:
            unique = self.track.unique
        if unique != UNKNOWN or not converged:
            return unique
        cdef bint by_newton = self.method == <void*>self.strategy.newton
        if by_newton and self.strategy.newton.solved:
            unique = by_search(<BoxQP>self.strategy.newton.qp, at, &self.cone, self.arena)
            if unique != UNKNOWN or self.strategy.newton.by_qr:
                return unique
        self.strategy.newton.by_qr = False
        if not self.strategy.newton.use_qr(3e6 + (10 * self.strategy.newton.step_cost if by_newton else 0)):
            return UNKNOWN
        self.strategy.newton.orthogonal.refresh()
        if not self.strategy.newton.orthogonal.solve(at.theta, at.gradient):
            return UNKNOWN
        return by_search(self.strategy.newton.orthogonal, at, &self.cone, self.arena)
