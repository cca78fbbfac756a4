"""The one solver: scaled steepest descent, then Newton's method once close.

A solve has converged when the gap, or the running method's cautious estimate, puts the loss within
`allowance` of the minimum. It then goes on only while the method finds polishing theta worthwhile.
"""

cimport cython
from libc.math cimport INFINITY, NAN, fabs
from libc.string cimport memcpy

from semilog._core.dispatch cimport kernels
from semilog._core.iterate cimport allowance, assess, evaluate, tighten
from semilog._core.memory cimport Arena, copy
from semilog._core.method cimport NOT_UNIQUE, START, UNIQUE, UNKNOWN, Method, Phase, search
from semilog._core.model cimport read
from semilog._core.objective cimport Objective
from semilog._core.region cimport Region, enter, excess_total, tidy_total
from semilog._core.strategy cimport (
    ACTIVE_SET, BY_DESCENT, MATRIX_FREE, NO_ROUTE, Route, Strategy,
)
from semilog._core.threads cimport now, poll

cdef double FAR = 3  # an optimality past which Newton's model says little


cdef int observe(Solver solver) except -1 with gil:
    theta = (<char*>solver.at.theta)[:solver.p * sizeof(double)]
    return (<object>solver.settings.observer)(
        theta, solver.at.value, solver.at.optimality, solver.n_iter, solver.objective.problem
    )


cdef inline int advance(Solver self, Method method, double tol, double* polishing) except -2 nogil:
    """Propose a step and judge the point by it: CONVERGED, STALLED or RUNNING."""
    cdef double allowed = allowance(self.objective, &self.at, tol)
    cdef bint proposed = method.propose(&self.at, tol)
    if method.unique != UNKNOWN:
        self.unique = method.unique
    if self.at.gap > allowed and not (proposed and method.excess <= allowed):
        polishing[0] = 0
        return RUNNING if proposed else STALLED
    polishing[0] += 1
    if not proposed or method.polished or polishing[0] > 30 + self.n_iter / 2:
        return CONVERGED
    return RUNNING


@cython.final
@cython.no_gc
cdef class Solver:
    """It may solve any number of its objective's problems, one after another."""

    def __cinit__(self, Objective objective not None, Arena arena not None):
        self.objective, self.arena, self.p = objective, arena, objective.p
        self.strategy = Strategy(objective, arena)
        self.at.theta, self.at.gradient = arena.doubles(self.p), arena.doubles(self.p)
        self.trial.theta, self.trial.gradient = arena.doubles(self.p), arena.doubles(self.p)
        self.best = arena.doubles(self.p)
        self.curvature, self.stiffness = arena.doubles(self.p), arena.doubles(self.p)

    cdef int solve(
        self, Py_ssize_t problem, const Settings* settings, Outcome* outcome
    ) except -1 nogil:
        """Leave theta in `at.theta`."""
        cdef int status = NO_DATA
        self.settings, self.n_iter, self.n_records, self.unique = settings, 0, 0, UNKNOWN
        self.began = now() if settings.record else 0
        self.objective.load(problem)
        if not (self.objective.data.empty or self.objective.data.out_of_range):
            self.objective.survey()
            status = self.start()
            if status == RUNNING:
                status = self.report(START)
            if status == RUNNING:
                status = self.iterate(settings.tol, True)
        outcome.obstacle = (
            NO_OBSTACLE if status != NO_DATA else NO_ROWS if self.objective.data.empty
            else OUT_OF_RANGE if self.objective.data.out_of_range else INFEASIBLE
        )
        outcome.status, outcome.n_iter = status, self.n_iter
        outcome.n_omitted, outcome.unique = self.objective.data.n_omitted, UNKNOWN
        outcome.loss = outcome.optimality = outcome.gap = NAN
        if status != NO_DATA:
            outcome.loss, outcome.optimality = self.at.value, self.at.optimality
            outcome.gap, outcome.unique = self.at.gap, self.find_uniqueness()
        return 0

    cdef int iterate(self, double tol, bint counted) except -2 nogil:
        cdef double polishing = 0
        cdef int route, status = RUNNING
        cdef Py_ssize_t n_steps = 0
        cdef bint exact
        self.best_value, self.best_optimality, self.least_possible = INFINITY, INFINITY, -INFINITY
        self.note_progress(tol)
        route = BY_DESCENT if self.settings.descent and (
            not self.settings.newton or self.at.optimality > (FAR if self.is_close else 0.03)
        ) else self.main_route
        while status == RUNNING:
            if route != self.strategy.route or n_steps == 0:
                status = RUNNING if self.switch_to(<Route>route, tol) else STALLED
            if status == RUNNING:
                status = advance(self, <Method>self.method, tol, &polishing)
            if status == RUNNING and n_steps >= (self.settings.max_iter if counted else 2000):
                status = CONVERGED if polishing else MAX_ITER
            if status == RUNNING:
                n_steps, exact = n_steps + 1, self.at.exact
                if self.n_idle < 50 + n_steps // 4 and search(<Method>self.method, &self.at, &self.trial):
                    self.note_progress(tol)
                    self.n_iter += counted
                    status = self.report((<Method>self.method).phase if counted else START)
                    route = self.strategy.review(&self.at, allowance(self.objective, &self.at, tol))
                elif polishing:
                    status = CONVERGED
                elif exact and not (<Method>self.method).forget():
                    status = STALLED
                else:
                    self.widen()
            if status == STALLED and self.settings.newton:
                route = NO_ROUTE if route == BY_DESCENT else self.strategy.fallback()
                status = RUNNING if route or self.strategy.route == BY_DESCENT else STALLED
            if route == NO_ROUTE:
                route = self.main_route if self.settings.newton else BY_DESCENT
        self.widen()
        return self.finish(status, tol) if counted else status

    cdef int start(self) except -2 nogil:
        """Find a first point with a finite loss."""
        cdef const double* given = read(&self.settings.theta0, self.objective.problem, self.p, self.best)
        cdef Py_ssize_t j
        self.main_route = self.strategy.reset(self.settings.route)
        self.objective.warm = given != NULL and not kernels.span(given, self.p).has_nan
        self.strategy.newton.primed, self.at.value, self.at.optimality = False, INFINITY, INFINITY
        if self.objective.warm:
            for j in range(self.p):
                self.at.theta[j] = self.objective.lower[j] if self.objective.is_idle(j) else given[j]
            enter(&self.objective.region, self.trial.theta, self.at.theta)
            self.arrive()
        elif self.main_route == ACTIVE_SET and self.settings.newton:
            if self.strategy.newton.fit_linearised(&self.at):
                self.arrive()
        self.is_close = self.at.optimality <= FAR
        if not self.is_close:
            self.strategy.newton.primed = self.objective.warm = False
            self.start_plainly()
        if self.objective.data.stages and self.at.value > self.objective.data.tame:
            return self.relax_towards_start()
        return RUNNING if self.at.value < INFINITY else STALLED

    cdef int start_plainly(self) except -1 nogil:
        """Give each column a like share of the data, unless the start in hand is better."""
        cdef double other = self.at.value if self.at.optimality < 1e9 else INFINITY
        cdef Py_ssize_t j
        if other < INFINITY:
            copy(self.best, self.at.theta, self.p)
        for j in range(self.p):
            self.at.theta[j] = self.objective.typical[j] if self.objective.pull[j] > 0 else 0
        enter(&self.objective.region, self.trial.theta, self.at.theta)
        self.arrive()
        if other < self.at.value:
            copy(self.at.theta, self.best, self.p)
            self.arrive()
        return 0

    cdef int arrive(self) except -1 nogil:
        """Take stock at a point that no line search led to."""
        evaluate(self.objective, &self.at)
        self.objective.accept()
        assess(self.objective, &self.at)
        return 0

    cdef int widen(self) except -1 nogil:
        """Go back to the whole of X, and to a gradient from it."""
        if self.objective.narrowed or not self.at.exact:
            self.objective.narrow_to(NULL)
            self.arrive()
        return 0

    cdef int relax_towards_start(self) except -2 nogil:
        """Minimise ever less mild losses until the true one is tame: for a box, finite."""
        cdef int stage = self.objective.data.stages, status = RUNNING
        self.strategy.newton.primed = False
        while stage > 0:
            self.objective.relax(stage)
            self.arrive()
            while status == RUNNING and not self.at.optimality < 1e3 and stage < self.objective.data.stages + 40:
                stage += 2  # a poor start can be far up an exponential wall
                self.objective.relax(stage)
                self.arrive()
            status = self.iterate(1e-3, False) if self.at.value < INFINITY else STALLED
            # A point inside the box has a relaxed loss below 30 for each side of each row.
            if status == CONVERGED and self.objective.model.low.data and self.objective.prior is None:
                stage = 0 if self.at.value - self.at.gap > 100 * self.objective.unit else stage
            stage -= 1
            self.objective.relax(0)
            self.objective.warm = self.is_close = True
            self.main_route = self.strategy.reset(self.settings.route)
            self.arrive()
            if self.at.value <= self.objective.data.tame or status == MAX_TIME:
                break
        if self.at.value < INFINITY:
            return RUNNING
        return status if status == MAX_TIME else NO_DATA if self.objective.model.low.data else STALLED

    cdef int switch_to(self, Route route, double tol) except -1 nogil:
        self.widen()
        self.method, self.n_idle = self.strategy.enter(route), 0
        return (<Method>self.method).begin(&self.at, tol)

    cdef int note_progress(self, double tol) except -1 nogil:
        """Assess a new point and remember the best, and count the steps since one helped."""
        if self.best_value < INFINITY:
            assess(self.objective, &self.at)
        if self.strategy.route == MATRIX_FREE and self.best_value < INFINITY:
            if self.strategy.quasi_newton.predicted <= 30 * allowance(self.objective, &self.at, tol):
                self.prove_more()
        self.least_possible = max(self.least_possible, self.at.value - self.at.gap)
        self.n_idle += 1
        if self.at.value < self.best_value or self.at.optimality < 0.9 * self.best_optimality:
            self.n_idle = 0
        self.best_optimality = min(self.best_optimality, self.at.optimality)
        if self.at.value < self.best_value:
            self.best_value = self.at.value
            copy(self.best, self.at.theta, self.p)
        return 0

    cdef int prove_more(self) except -1 nogil:
        """Tighten the gap by the curvature of rows with one entry: priors, ridges and the like."""
        cdef Py_ssize_t j
        if not self.objective.has_singletons:
            return 0
        self.objective.separable(self.curvature, self.stiffness)
        tighten(self.objective, &self.at, self.curvature, self.stiffness)
        for j in range(self.p):
            if not self.curvature[j] > 0 and self.objective.lower[j] < self.objective.upper[j]:
                return 0
        self.unique = UNIQUE
        return 0

    cdef int report(self, Phase phase) except -2 nogil:
        """Record the point, and ask the clock and the user whether to go on."""
        cdef Record* records
        cdef double time
        if not (self.settings.record or self.settings.observer != NULL or self.settings.deadline < INFINITY
                or self.n_iter % 16 == 15 or self.objective.pass_cost > 1e4):
            return RUNNING
        time = now()
        poll(&self.objective.watch, time)
        if self.settings.record and self.n_records <= self.n_iter:
            if self.n_records == self.most_records:
                self.most_records = max(16, 4 * self.most_records)
                records = <Record*>self.arena.take(self.most_records * sizeof(Record))
                if self.n_records:
                    memcpy(records, self.records, self.n_records * sizeof(Record))
                self.records = records
            self.n_records += 1
        if self.settings.record:
            self.records[self.n_iter] = Record(<int>phase, self.at.value, self.at.optimality, time - self.began)
        if self.settings.observer != NULL and phase != START and observe(self):
            return STOPPED
        return MAX_TIME if time >= self.settings.deadline else RUNNING

    cdef int finish(self, int status, double tol) except -2 nogil:
        if status != CONVERGED and self.at.value > self.best_value:
            copy(self.at.theta, self.best, self.p)
            self.arrive()
        elif status == CONVERGED:
            self.settle_on_bounds(allowance(self.objective, &self.at, tol))
        cdef double allowed = allowance(self.objective, &self.at, tol)
        if self.at.gap > allowed and self.objective.pass_cost > 1e3 or self.objective.signed:
            self.prove_more()
        # The highest lower bound met on the way still holds, up to the rounding of the loss.
        self.at.gap = min(self.at.gap, max(self.at.value - self.least_possible, 0.0) + 1e-14 * (
            fabs(self.at.value) + self.objective.unit
        ))
        if status == STALLED and self.at.gap <= allowed:
            status = CONVERGED
        if self.settings.record and self.n_records:
            self.records[self.n_records - 1].loss = self.at.value
            self.records[self.n_records - 1].optimality = self.at.optimality
        return status

    cdef int settle_on_bounds(self, double allowed) except -1 nogil:
        """Put on its bound each coefficient that the gradient holds against it, if that is free."""
        cdef const Region* region = &self.objective.region
        cdef Py_ssize_t j
        cdef double slope, distance, edge, value = self.at.value
        cdef bint moved = False, measured = False
        copy(self.best, self.at.theta, self.p)
        if (<Method>self.method).lands_on_bounds and (<Method>self.method).polished:
            return 0
        for j in range(self.p):
            slope = self.at.gradient[j] + self.at.shift
            edge = region.lower[j] if slope > 0 else region.upper[j]
            distance = fabs(self.at.theta[j] - edge)
            if 0 < distance < 1e-3 * self.objective.typical[j]:
                if not measured:
                    measured = self.objective.diagonal(self.curvature) == 0
                if distance * self.curvature[j] <= fabs(slope):
                    self.at.theta[j], moved = edge, True
        if moved:
            tidy_total(region, self.at.theta)
            self.arrive()
            if not self.at.value <= value + 0.1 * allowed or region.has_total and not (
                fabs(excess_total(region, self.at.theta)) <= 1e-14 * region.total
            ):
                copy(self.at.theta, self.best, self.p)
                self.arrive()
        return 0

    cdef Uniqueness find_uniqueness(self) noexcept nogil:
        """What counting shows, or else what a method found out on its way."""
        cdef Py_ssize_t j, movable = 0
        for j in range(self.p):
            if self.objective.lower[j] < self.objective.upper[j]:
                if self.objective.is_idle(j):
                    return NOT_UNIQUE
                movable += 1
        if movable - self.objective.region.has_total > self.objective.n_rows:
            return NOT_UNIQUE
        return self.unique if movable else UNIQUE
