"""Python's way into the solver: one problem, a batch that shares X, or a stream of problems."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN

import numpy as np

from semilog._core.history cimport Record
from semilog._core.memory cimport Arena, Spacer, copy, fill
from semilog._core.model cimport Model, field_of
from semilog._core.objective cimport Objective
from semilog._core.queue cimport Queue, Team, is_small
from semilog._core.solver cimport INFEASIBLE, NO_DATA, Outcome, Settings, Solver
from semilog._core.threads cimport fetch_add, now, peek, publish

from semilog._core.strategy import ROUTES

cnp.import_array()

OUTCOME = np.dtype(
    [("loss", "f8"), ("optimality", "f8"), ("gap", "f8"), ("n_iter", "i8"), ("n_omitted", "i8"),
     ("status", "i1"), ("unique", "i1"), ("obstacle", "i1")],
    align=True,
)
# A solve that costs less is over before the GIL, or its memory, could pass between two threads.
cdef double BRIEF = 4e3


cdef Settings settings_from(controls, theta0, bint record) except *:
    cdef Settings settings
    descent, newton, tol, max_iter, max_time, observer, route = controls[:]
    settings.descent, settings.newton, settings.tol = descent, newton, tol
    settings.max_iter, settings.route, settings.record = max_iter, ROUTES[route], record
    settings.deadline = INFINITY if max_time is None else now() + max_time
    settings.observer = NULL if observer is None else <void*>observer
    settings.theta0 = field_of(theta0)
    return settings


cdef tuple result_of(Solver solver, const Outcome* outcome):
    cdef cnp.npy_intp p = solver.objective.p
    cdef Py_ssize_t size = solver.history.size * sizeof(Record)
    cdef cnp.ndarray theta = cnp.PyArray_EMPTY(1, &p, cnp.NPY_DOUBLE, 0)
    copy(<double*>cnp.PyArray_DATA(theta), solver.track.at.theta, p)
    if outcome.status == NO_DATA and outcome.obstacle != INFEASIBLE:  # that one shows the conflict
        theta[:] = NAN
    return (
        theta, outcome.loss, outcome.optimality, outcome.gap, outcome.n_iter, outcome.n_omitted,
        outcome.status, outcome.unique, outcome.obstacle,
        (<char*>solver.history.records)[:size] if size else b"",
    )


def solve_one(Objective objective not None, controls, theta0):
    """Return theta, the fields of OUTCOME, and the history as bytes."""
    cdef Settings settings = settings_from(controls, theta0, True)
    cdef Solver solver = Solver(objective, Arena())
    cdef Outcome outcome
    if solve_cost(objective) < BRIEF:
        solver.solve(0, &settings, &outcome)
    else:
        with nogil:
            solver.solve(0, &settings, &outcome)
    return result_of(solver, &outcome)


cdef double solve_cost(Objective objective):
    return 1500 + 5 * objective.pass_cost + 3 * min(objective.gram_cost, 30 * objective.pass_cost)


@cython.final
cdef class Batch(Queue):
    cdef Objective first
    cdef Settings settings
    cdef double* theta
    cdef Outcome* outcomes

    cdef object workspace(self, bint leading):
        cdef Objective objective = self.first if leading else Objective(self.first.model, 1)
        objective.watch.cancelled = &self.cancelled
        return Solver(objective, Arena())

    cdef int do(self, void* solver, Py_ssize_t problem) except -1 nogil:
        cdef Py_ssize_t p = (<Solver>solver).objective.p
        (<Solver>solver).solve(problem, &self.settings, self.outcomes + problem)
        if self.outcomes[problem].status == NO_DATA:
            fill(self.theta + problem * p, NAN, p)
        else:
            copy(self.theta + problem * p, (<Solver>solver).track.at.theta, p)
        return 0


def solve_batch(Model model not None, controls, theta0, progress):
    """Return theta as (p, k) and an array of OUTCOME."""
    cdef Batch batch = Batch()
    cdef cnp.ndarray theta = np.empty((model.n_problems, model.n_cols))
    cdef cnp.ndarray outcomes = np.empty(model.n_problems, OUTCOME)
    batch.settings, batch.progress = settings_from(controls, theta0, False), progress
    batch.theta = <double*>cnp.PyArray_DATA(theta)
    batch.outcomes = <Outcome*>cnp.PyArray_DATA(outcomes)
    cdef bint small = is_small(model)
    batch.first = Objective(model, 1 if small else model.threads)
    threads = model.threads if small and not batch.settings.observer else 1
    batch.share_out(model.n_problems, solve_cost(batch.first), threads)
    if progress is not None:
        progress(model.n_problems)
    return theta.T, outcomes


cdef struct Slot:
    void* solver
    Settings settings
    Outcome outcome
    Py_ssize_t claims  # 0 from when it is offered until a thread takes it
    Py_ssize_t solved
    Spacer spacer


@cython.final
cdef class Stream(Team):
    """The leading thread checks problems in Python, while the others solve those it has offered.

    Problems pass through a short ring of slots, so their memory is reused while still in cache.
    """

    cdef object jobs, make_result
    cdef list results
    cdef list held  # what each slot points into
    cdef Settings settings
    cdef Slot* slots
    cdef Py_ssize_t n_slots
    cdef Py_ssize_t closed

    cdef int work(self, bint leading) except -1:
        cdef double since = now()
        cdef Py_ssize_t k = 0
        if leading:
            try:
                return self.lead()
            finally:
                fetch_add(&self.closed, 1)
        with nogil:
            while not peek(&self.closed):
                k = self.solve_next(k + 1)
                if k >= 0:
                    since = now()
                else:
                    self.idle(since, False)
        return 0

    cdef Py_ssize_t solve_next(self, Py_ssize_t first) except -2 nogil:
        """Solve the next problem on offer from slot `first` on, and return its slot, or -1."""
        cdef Py_ssize_t k
        cdef Slot* slot
        for k in range(first, first + self.n_slots):
            slot = self.slots + k % self.n_slots
            if not peek(&slot.claims) and not fetch_add(&slot.claims, 1):
                (<Solver>slot.solver).solve(0, &slot.settings, &slot.outcome)
                fetch_add(&slot.solved, 1)
                return k % self.n_slots
        return -1

    cdef int lead(self) except -1:
        cdef Py_ssize_t k, count = 0
        cdef Objective objective
        cdef Solver solver
        cdef Slot* slot
        for objective, theta0, tag in self.jobs:
            if not objective.is_serial():
                objective = Objective(objective.model, 1)
            k, slot = count % self.n_slots, self.slots + count % self.n_slots
            solver = Solver(objective, Arena())
            self.held[k] = solver, theta0, tag
            objective.watch.cancelled = &self.cancelled
            slot.solver, slot.settings, slot.solved = <void*>solver, self.settings, 0
            slot.settings.theta0 = field_of(theta0)
            if solve_cost(objective) < BRIEF:
                solver.solve(0, &slot.settings, &slot.outcome)
                slot.solved = 1
            else:
                publish(&slot.claims, 0)
            count, solver = count + 1, None
            while self.done < count and (
                count - self.done == self.n_slots
                or peek(&self.slots[self.done % self.n_slots].solved)
            ):
                if not self.collect():
                    return 0
        while self.done < count and self.collect():
            pass
        return 0

    cdef int collect(self) except -1:
        """Help until the oldest is solved, and take its result. False if a thread has failed."""
        cdef Py_ssize_t k = self.done % self.n_slots
        cdef Slot* slot = self.slots + k
        cdef double since
        if not peek(&slot.solved):
            with nogil:
                since = now()
                while not (peek(&slot.solved) or self.cancelled):
                    if self.solve_next(k) < 0:
                        self.idle(since, True)
        if self.cancelled:
            return False
        fields = result_of(<Solver>slot.solver, &slot.outcome)
        self.results.append(self.make_result(fields, self.held[k][2]))
        self.held[k], self.done = None, self.done + 1
        if self.done % 16 == 0 or self.progress is not None:
            self.report()
        return True


def solve_each(jobs, controls, make_result, int threads, progress):
    """Solve each job, which is an objective that gets used up, a start and a tag.

    Return, in order, what `make_result` makes of each tag and of what `solve_one` would return.
    """
    cdef Stream stream = Stream()
    cdef Arena arena = Arena()
    cdef Py_ssize_t k
    stream.jobs, stream.make_result, stream.results = jobs, make_result, []
    stream.n_slots, stream.progress = 4 * threads, progress
    stream.settings, stream.held = settings_from(controls, None, True), [None] * stream.n_slots
    stream.slots = <Slot*>arena.take(stream.n_slots * sizeof(Slot))
    for k in range(stream.n_slots):
        stream.slots[k].claims = 1
    stream.run(threads)
    return stream.results
