"""The one solver: find a start, then propose, judge and step until `stopping` says to stop."""

cimport cython
from libc.math cimport INFINITY, NAN, ceil

from semilog._core.methods.active_set.box_qp cimport BoxQP
from semilog._core.methods.method cimport (
    ACTIVE_SET, COLD, DESCENT, NO_EVIDENCE, NONE, OWN, QR, WARM, Algorithm, Evidence, Goal, Method,
    Origin,
)
from semilog._core.objective.field cimport read
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.costs cimport BRIEF, NEGLIGIBLE, hessian_cost
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena
from semilog._core.runtime.threads cimport now, poll
from semilog._core.solver.history cimport amend, append
from semilog._core.solver.incumbent cimport Incumbent
from semilog._core.solver.outcome cimport (
    CONVERGED, DESCENT_PHASE, INFEASIBLE, MAX_ITER, MAX_TIME, NEWTON_PHASE, NO_DATA, NO_REMARK,
    NO_ROWS, NO_START, OUT_OF_RANGE, RUNNING, STALLED, START_PHASE, STOPPED, UNIQUE, UNKNOWN,
    Outcome, Record, Settings,
)
from semilog._core.solver.selection cimport Selection
from semilog._core.solver.stopping cimport Stopping
from semilog._core.solver.uniqueness cimport FlatSearch, by_counting

# Optimalities.
cdef const double FAR = 3  # past which Newton's model says little
cdef const double PLAIN_ENOUGH = 0.03  # below which even a plain start needs no descent
cdef const double UP_A_WALL = 1e3  # of an exponential, which a milder loss is quicker to come down
cdef const double AT_AN_EDGE = 1e9  # a prediction so near 0 costs little, yet takes long to lift

cdef const double POOR_FIT = 1.01  # units: signed columns can make a worse start look stationary
cdef const Py_ssize_t MOST_IDLE = 50  # steps that do not help, and a quarter of those taken
cdef const Py_ssize_t STEPS_PER_LOOK = 16  # at the clock, in a batch of tiny problems
cdef const double SEARCH_HESSIANS = 10  # that finding out whether theta is unique may cost

# The search for a start through relaxed losses.
cdef const double ROUGH_TOL = 1e-3
cdef const double FINE_TOL = 1e-8  # in a box's last stages, so as to look hard before giving up
cdef const int LAST_STAGES = 4
cdef const int CONCLUSIVE_STAGES = 2  # whose knee is so near the edge that no room is left
cdef const int MOST_EXTRA_STAGES = 40  # milder than the data call for
cdef const Py_ssize_t STAGE_STEPS = 2000
cdef const double OUTSIDE_BOX = 100  # units: inside it, each side of a row has a loss below 35


cdef enum Step:
    FAILED
    TAKEN
    RETRY


cdef int observe(Solver solver, double loss, double optimality) except -1 with gil:
    theta = (<char*>solver.theta())[:solver.objective.p * sizeof(double)]
    observer = <object>solver.settings.observer
    return observer(theta, loss, optimality, solver.n_iter, solver.objective.problem)


@cython.final
@cython.no_gc
cdef class Solver:
    """It may solve any number of its objective's problems, one after another."""

    def __cinit__(self, Objective objective not None, Arena arena not None):
        self.objective, self.arena, self.given = objective, arena, arena.doubles(objective.p)
        self.selection = Selection.__new__(Selection, objective, arena)
        self.incumbent = Incumbent.__new__(Incumbent, objective, arena)
        self.stopping = Stopping.__new__(Stopping, objective)

    cdef const double* theta(self) noexcept nogil:
        return self.incumbent.at.theta

    cdef int solve(
        self, Py_ssize_t problem, const Settings* settings, Outcome* outcome
    ) except -1 nogil:
        cdef const Iterate* at = &self.incumbent.at
        self.settings, self.n_iter, self.history.size = settings, 0, 0
        self.began = now() if settings.record else 0
        self.objective.load(problem)
        outcome[0] = Outcome(
            NAN, NAN, NAN, 0, 0, 0, self.objective.data.n_omitted, NO_DATA, UNKNOWN, NO_REMARK
        )
        if self.objective.data.empty or self.objective.data.out_of_range:
            outcome.remark = NO_ROWS if self.objective.data.empty else OUT_OF_RANGE
            return 0
        self.objective.survey()
        self.objective.reset_work()
        cdef int status = self.start(settings.forced if settings.newton else DESCENT)
        if status == STALLED and self.selection.has_surer_start():
            status = self.start(ACTIVE_SET)
        if status == NO_DATA:
            outcome.remark = INFEASIBLE
            return 0
        self.method, self.nonsingular = NULL, False
        self.incumbent.begin_run()
        self.stopping.begin(settings.tol)
        if status == RUNNING:
            status = self.report(NONE)
        if status == RUNNING:
            status = self.finish(self.iterate(settings.tol, settings.max_iter))
        amend(&self.history, at.value, at.optimality)
        outcome.unique = self.uniqueness(status == CONVERGED)
        outcome.loss, outcome.optimality, outcome.gap = at.value, at.optimality, at.gap
        outcome.status, outcome.n_iter = status, self.n_iter
        outcome.n_passes = <long long>ceil(self.objective.work.passes)
        outcome.n_factorisations = self.objective.work.factorisations
        outcome.remark = NO_START if at.value == INFINITY else self.stopping.remark
        return 0

    cdef int iterate(self, double tol, Py_ssize_t most_steps) except -2 nogil:
        cdef const Iterate* at = &self.incumbent.at
        cdef Py_ssize_t last = self.n_iter + min(most_steps, self.settings.max_iter - self.n_iter)
        cdef int step, algorithm = self.selection.main
        if self.settings.descent and at.optimality > (FAR if self.is_close else PLAIN_ENOUGH):
            algorithm = DESCENT
        self.stopping.begin(tol)
        cdef int status = self.switch_to(<Algorithm>algorithm)
        while True:
            if status == RUNNING:
                status = self.judge(<Method>self.method)
            if status == RUNNING and self.n_iter >= last:
                status = self.stopping.interrupt(MAX_ITER)
            if status == RUNNING:
                step = self.step(<Method>self.method)
                if step == TAKEN:
                    self.n_iter += 1
                    status = self.report((<Method>self.method).algorithm)
                    algorithm = self.selection.review(at, self.stopping.goal.tolerance)
                elif step == FAILED:
                    status = self.stopping.interrupt(STALLED)
            if status != RUNNING:
                self.incumbent.widen()
            if status == STALLED:
                status = self.stopping.after_stall(at)
            if status == STALLED:
                algorithm = self.selection.fallback()
                status = STALLED if algorithm == NONE else RUNNING
            if status != RUNNING:
                return status
            if algorithm != self.selection.current:
                status = self.switch_to(<Algorithm>algorithm)

    cdef int switch_to(self, Algorithm algorithm) except -2 nogil:
        cdef Origin origin = self.origin
        if origin == OWN:
            self.origin = COLD
        self.method = self.selection.enter(algorithm)
        self.incumbent.enter(<Method>self.method)
        self.stopping.change_method()
        self.stopping.note_move(&self.incumbent.at)
        if (<Method>self.method).begin(&self.incumbent.at, &self.stopping.goal, origin):
            return RUNNING
        return STALLED

    cdef int judge(self, Method method) except -2 nogil:
        """Have the method propose a step, and judge the point by what that shows."""
        cdef const Iterate* at = &self.incumbent.at
        cdef const Goal* goal = &self.stopping.goal
        cdef const Evidence* evidence = &method.evidence
        cdef Evidence none
        cdef bint soon, blurred
        self.stopping.review(at, self.n_iter)
        cdef bint proposed = method.propose(at, goal)
        self.nonsingular |= method.nonsingular
        if proposed:
            soon = self.stopping.estimate(at, evidence) <= goal.tolerance
            blurred = not soon and self.stopping.is_blurred(at, evidence)
            method.expect_verdict(soon or blurred)
            if blurred and at.exact:
                proposed = method.sharpen(at, goal)
        if not proposed:
            none.basis, evidence = NO_EVIDENCE, &none
        return self.stopping.judge(at, evidence, self.n_iter)

    cdef int step(self, Method method) except -1 nogil:
        cdef const Iterate* at = &self.incumbent.at
        cdef bint exact = at.exact, trusted = self.stopping.trusts_step(&method.evidence)
        if self.incumbent.n_idle > MOST_IDLE + self.selection.n_steps // 4:
            return FAILED
        if not self.incumbent.step(method, self.stopping.goal.rounding, trusted):
            if self.stopping.n_polishing or exact and not method.recover():
                return FAILED
            self.incumbent.widen()
            self.stopping.measure(at)
            return RETRY
        self.stopping.note_move(at)
        if self.stopping.wants_tighter_gap(&method.evidence):
            self.incumbent.tighten_gap()
        self.incumbent.note_progress()
        return TAKEN

    cdef int report(self, Algorithm algorithm) except -2 nogil:
        """Record the point that this has reached, and ask the clock and the user to go on."""
        cdef const Settings* settings = self.settings
        cdef bint observed = settings.observer != NULL and algorithm != NONE
        if not (settings.record or observed or settings.deadline < INFINITY):
            if (self.n_iter + 1) % STEPS_PER_LOOK and self.objective.size.pass_cost < BRIEF:
                return RUNNING
        cdef double time = now()
        cdef Record record = Record(
            DESCENT_PHASE if algorithm == DESCENT else NEWTON_PHASE, algorithm,
            self.incumbent.at.value, self.incumbent.at.optimality, time - self.began,
        )
        if algorithm == NONE or self.objective.relaxed:
            record.phase = START_PHASE
        if self.objective.relaxed:  # the true loss is not known, and may be infinite
            record.loss = record.optimality = INFINITY
        poll(&self.objective.watch, time)
        if settings.record and self.history.size == self.n_iter:
            append(&self.history, self.arena, record)
        elif algorithm == NONE:
            amend(&self.history, record.loss, record.optimality)
        if observed and observe(self, record.loss, record.optimality):
            return STOPPED
        return MAX_TIME if time >= settings.deadline else RUNNING

    cdef int start(self, Algorithm forced) except -2 nogil:
        """Find a first point with a finite loss: the user's, a method's own, or a plain guess."""
        cdef const Iterate* at = &self.incumbent.at
        cdef Py_ssize_t p = self.objective.p
        cdef const double* given = read(
            &self.settings.theta0, self.objective.problem, p, self.given
        )
        cdef bint late = self.settings.deadline < INFINITY and now() >= self.settings.deadline
        self.selection.reset(forced)
        self.incumbent.forget()
        if given and not kernels.span(given, p).has_nan:
            self.incumbent.start_from(given)
            self.origin = WARM
        elif self.selection.main == ACTIVE_SET and not late:
            self.incumbent.start_by(self.selection.newton)
            self.origin = OWN
        self.is_close = at.optimality <= FAR and not (
            self.origin == OWN and self.objective.signed
            and at.value > POOR_FIT * self.objective.unit
        )
        self.is_plain = not self.is_close
        if self.is_plain:
            self.incumbent.try_start(False, at.value if at.optimality < AT_AN_EDGE else INFINITY)
            self.origin = COLD
        if self.objective.data.stages and at.value > self.objective.data.tame:
            return self.relax_towards_start()
        return RUNNING if at.value < INFINITY else STALLED

    cdef int relax_towards_start(self) except -2 nogil:
        """Minimise ever less mild losses until the true one is tame: for a box, finite."""
        cdef const Iterate* at = &self.incumbent.at
        cdef int stage = self.objective.data.stages, mildest = stage + MOST_EXTRA_STAGES
        cdef int status = RUNNING, ending = self.report(NONE)
        cdef bint boxed = self.objective.has_box, hopeless = False, searched = False
        self.is_plain, self.origin = False, WARM if self.origin == WARM else COLD
        while stage > 0 and ending == RUNNING and not hopeless:
            self.selection.reset(self.selection.forced)
            self.objective.relax(stage)
            self.incumbent.arrive()
            if status == RUNNING and not boxed and at.optimality > UP_A_WALL and stage < mildest:
                stage += 2
                continue
            self.incumbent.begin_run()
            status = STALLED
            if at.value < INFINITY:
                status = self.iterate(
                    FINE_TOL if boxed and stage <= LAST_STAGES else ROUGH_TOL, STAGE_STEPS
                )
            if status == MAX_TIME or status == STOPPED:
                ending = status
            elif self.n_iter >= self.settings.max_iter:
                ending = MAX_ITER
            hopeless = boxed and not self.objective.is_damped and (
                at.value - at.gap > OUTSIDE_BOX * self.objective.unit
            )
            searched |= hopeless or status == CONVERGED and stage <= CONCLUSIVE_STAGES
            self.objective.relax(0)
            self.incumbent.arrive()
            self.origin, self.is_close = WARM, True
            stage = 0 if at.value <= self.objective.data.tame else stage - 1
        self.selection.reset(self.selection.forced)
        if at.value < INFINITY:
            return STOPPED if ending == STOPPED else RUNNING
        return NO_DATA if boxed and searched else STALLED if ending == RUNNING else ending

    cdef int finish(self, int status) except -2 nogil:
        cdef Iterate* at = &self.incumbent.at
        cdef double value = at.value
        cdef bint by_newton = self.method == <void*>self.selection.newton
        if status != CONVERGED:
            self.incumbent.return_to_best(status != STOPPED and not self.is_plain)
        elif not (by_newton and self.stopping.polished):
            self.incumbent.settle_on_bounds(
                (<Method>self.method).diagonal, self.stopping.goal.tolerance
            )
        if at.value != value:
            self.stopping.note_move(at)
        self.incumbent.best_gap(self.stopping.goal.tolerance)
        return self.stopping.conclude(at, status)

    cdef int uniqueness(self, bint converged) except -2 nogil:
        """What counting shows, or what was seen on the way, or what a cheap search finds."""
        cdef const Iterate* at = &self.incumbent.at
        cdef int unique = by_counting(self.objective, at, converged)
        if unique == UNKNOWN and (self.nonsingular or self.incumbent.strictly_convex):
            return UNIQUE
        if unique != UNKNOWN or not converged:
            return unique
        if self.flat_search is None:
            with gil:
                self.flat_search = FlatSearch(self.objective, self.arena)
        cdef double budget = NEGLIGIBLE
        if self.method == <void*>self.selection.newton:
            budget += SEARCH_HESSIANS * hessian_cost(&self.objective.size)
            if self.selection.newton.solved:
                unique = self.flat_search.run(<BoxQP>self.selection.newton.qp, at)
                if unique != UNKNOWN or self.selection.newton.algorithm == QR:
                    return unique
        cdef void* qp = self.selection.newton.solve_by_qr(at, budget)
        return self.flat_search.run(<BoxQP>qp, at) if qp else UNKNOWN
