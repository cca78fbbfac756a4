"""The one solver: scaled steepest descent, then Newton's method once close.

A solve has converged when the gap, or the running method's cautious estimate, puts the loss within
`allowance` of the minimum. It then goes on only while the method finds polishing theta worthwhile.
"""

cimport cython
from libc.math cimport INFINITY, NAN

from semilog._core.dispatch cimport kernels
from semilog._core.history cimport amend, append
from semilog._core.iterate cimport allowance, assess
from semilog._core.memory cimport Arena
from semilog._core.method cimport START, UNKNOWN, Method, Phase, search
from semilog._core.model cimport read
from semilog._core.objective cimport Objective
from semilog._core.strategy cimport ACTIVE_SET, BY_DESCENT, NO_ROUTE, Route, Strategy
from semilog._core.threads cimport now, poll
from semilog._core.track cimport Track

cdef double FAR = 3  # an optimality past which Newton's model says little


cdef int observe(Solver solver) except -1 with gil:
    at = &solver.track.at
    theta = (<char*>at.theta)[:solver.objective.p * sizeof(double)]
    observer = <object>solver.settings.observer
    return observer(theta, at.value, at.optimality, solver.n_iter, solver.objective.problem)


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
            status = self.finish(self.iterate(settings.tol, settings.max_iter, True))
        outcome.status, outcome.n_iter = status, self.n_iter
        outcome.unique = self.track.uniqueness()
        outcome.loss, outcome.gap = self.track.at.value, self.track.at.gap
        outcome.optimality = self.track.at.optimality
        outcome.obstacle = NO_START if outcome.loss == INFINITY else NO_OBSTACLE
        return 0

    cdef int iterate(self, double tol, Py_ssize_t max_iter, bint counted) except -2 nogil:
        """The loop. Unless `counted`, its steps belong to the search for a start."""
        cdef Py_ssize_t n_steps = 0
        cdef int route = self.strategy.main_route
        if self.settings.descent and self.track.at.optimality > (FAR if self.is_close else 0.03):
            route = BY_DESCENT
        cdef int status = self.switch_to(<Route>route, tol)
        while True:
            if status == RUNNING:
                status = self.judge(<Method>self.method, tol)
            if status == RUNNING and n_steps >= max_iter:
                status = CONVERGED if self.n_polishing else MAX_ITER
            if status == RUNNING and self.step(<Method>self.method, tol):
                n_steps, self.n_iter = n_steps + 1, self.n_iter + counted
                status = self.report((<Method>self.method).phase if counted else START)
                route = self.strategy.review(&self.track.at, tol)
            elif status == RUNNING:
                status = CONVERGED if self.n_polishing else STALLED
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
        return RUNNING if (<Method>self.method).begin(&self.track.at, tol) else STALLED

    cdef int judge(self, Method method, double tol) except -2 nogil:
        """Have the method propose a step, and judge the point by it."""
        cdef double allowed = allowance(self.objective, &self.track.at, tol)
        cdef bint proposed = method.propose(&self.track.at, tol)
        if method.unique != UNKNOWN:
            self.track.unique = method.unique
        if self.track.at.gap > allowed and not (proposed and method.excess <= allowed):
            self.n_polishing = 0
            return RUNNING if proposed else STALLED
        self.n_polishing += 1
        if not proposed or method.polished or self.n_polishing > 30 + self.n_iter // 2:
            return CONVERGED
        return RUNNING

    cdef int step(self, Method method, double tol) except -1 nogil:
        """Take the proposed step. False if the method can make no more progress."""
        cdef bint exact = self.track.at.exact
        if self.track.n_idle > 50 + self.strategy.n_steps // 4:
            return False
        while not search(method, &self.track.at, &self.track.trial):
            if self.n_polishing or exact and not method.forget():
                return False
            self.track.widen()
            exact = True
            if not method.propose(&self.track.at, tol):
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
        poll(&self.objective.watch, time)
        if self.settings.record and self.history.size == self.n_iter:
            append(&self.history, self.arena, phase, &self.track.at, time)
        if observed and observe(self):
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
        elif self.strategy.main_route == ACTIVE_SET:
            if self.strategy.newton.fit_linearised(&self.track.at):
                self.track.arrive()
        self.is_close = self.track.at.optimality <= FAR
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
        while stage > 0 and status != MAX_TIME and not hopeless:
            self.strategy.reset(self.strategy.forced)
            self.objective.relax(stage)
            self.track.arrive()
            if (status == RUNNING and not boxed and self.track.at.optimality > 1e3
                    and stage < mildest):
                stage += 2  # a poor start can be far up an exponential wall
                continue
            self.track.begin_run()
            tol = 1e-3 if stage > 4 or not boxed else 1e-8  # look hard before giving up on a box
            status = self.iterate(tol, 2000, False) if self.track.at.value < INFINITY else STALLED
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
        self.history.size = 0
        if self.track.at.value < INFINITY:
            return RUNNING
        return MAX_TIME if status == MAX_TIME else NO_DATA if boxed and searched else STALLED

    cdef int finish(self, int status) except -2 nogil:
        cdef bint polished = self.strategy.route == ACTIVE_SET and self.strategy.newton.polished
        if status == CONVERGED and not polished:
            self.track.settle_on_bounds((<Method>self.method).diagonal, self.settings.tol)
        if self.track.conclude(status == CONVERGED, self.settings.tol) and status == STALLED:
            status = CONVERGED
        amend(&self.history, &self.track.at)
        return status
