"""Python's way into the solver: one problem, a batch that shares X, or unrelated problems."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.math cimport INFINITY, NAN

import numpy as np

from semilog._core.bindings.queue cimport Queue, is_small
from semilog._core.objective.field cimport field_of
from semilog._core.objective.model cimport Model
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.costs cimport small_solve_cost
from semilog._core.runtime.memory cimport Arena, copy, fill
from semilog._core.runtime.threads cimport now
from semilog._core.solver.loop cimport Solver
from semilog._core.solver.outcome cimport INFEASIBLE, NO_DATA, Outcome, Record, Settings

from semilog._core.methods.method import Algorithm
from semilog._core.solver.outcome import OUTCOME

cnp.import_array()


cdef extern from "Python.h" nogil:
    PyObject* item_at "PyList_GET_ITEM"(PyObject* items, Py_ssize_t k)


cdef dict ALGORITHMS = {None: 0} | {each.name.lower(): each.value for each in Algorithm}
# A solve that costs less is over before the GIL, or its memory, could pass between two threads.
cdef const double BRIEF_SOLVE = 4e3
# Unrelated problems hold their memory until their round ends, so a round is only as long as it
# takes to keep threads evenly busy. For each thread it has these problems, and these nanoseconds.
cdef const Py_ssize_t ROUND_PROBLEMS = 8
cdef const double ROUND_COST = 4e4


cdef Settings settings_from(controls, theta0, bint record) except *:
    cdef Settings settings
    descent, newton, tol, max_iter, max_time, observer, forced = controls[:]
    settings.descent, settings.newton, settings.tol = descent, newton, tol
    settings.max_iter, settings.forced, settings.record = max_iter, ALGORITHMS[forced], record
    settings.deadline = INFINITY if max_time is None else now() + max_time
    settings.observer = NULL if observer is None else <void*>observer
    settings.theta0 = field_of(theta0)
    return settings


cdef tuple result_of(Solver solver, const Outcome* outcome):
    cdef cnp.npy_intp p = solver.objective.p
    cdef Py_ssize_t size = solver.history.size * sizeof(Record)
    cdef cnp.ndarray theta = cnp.PyArray_EMPTY(1, &p, cnp.NPY_DOUBLE, 0)
    copy(<double*>cnp.PyArray_DATA(theta), solver.theta(), p)
    if outcome.status == NO_DATA and outcome.remark != INFEASIBLE:  # that one shows the conflict
        theta[:] = NAN
    return (
        theta, outcome.loss, outcome.optimality, outcome.gap, outcome.n_iter, outcome.n_passes,
        outcome.n_factorisations, outcome.n_omitted, outcome.status, outcome.unique,
        outcome.remark,
        (<char*>solver.history.records)[:size] if size else b"",
    )


def solve_one(Objective objective not None, controls, theta0):
    """Return theta, the fields of OUTCOME, and the history as bytes."""
    cdef Settings settings = settings_from(controls, theta0, True)
    cdef Solver solver = Solver(objective, Arena())
    cdef Outcome outcome
    if small_solve_cost(&objective.size) < BRIEF_SOLVE:
        solver.solve(0, &settings, &outcome)
    else:
        with nogil:
            solver.solve(0, &settings, &outcome)
    return result_of(solver, &outcome)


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
            copy(self.theta + problem * p, (<Solver>solver).theta(), p)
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
    batch.widest = model.n_cols
    batch.share_out(model.n_problems, small_solve_cost(&batch.first.size), threads)
    if progress is not None:
        progress(model.n_problems)
    return theta.T, outcomes


@cython.final
@cython.no_gc
cdef class Job:
    cdef Solver solver
    cdef Settings settings
    cdef Outcome outcome
    cdef object theta0, tag


@cython.final
cdef class Round(Queue):
    """Unrelated problems, which one thread checks and then all threads solve."""

    cdef list jobs
    cdef double cost

    cdef Job add(self, Objective objective):
        cdef Job job = Job.__new__(Job)
        if not objective.is_serial():
            objective = Objective(objective.model, 1)
        objective.watch.cancelled = &self.cancelled
        job.solver = Solver(objective, Arena())
        self.jobs.append(job)
        self.cost += small_solve_cost(&objective.size)
        self.widest = max(self.widest, objective.p)
        return job

    cdef object workspace(self, bint leading):
        return self.jobs

    cdef int do(self, void* jobs, Py_ssize_t k) except -1 nogil:
        cdef void* job = item_at(<PyObject*>jobs, k)
        return (<Job>job).solver.solve(0, &(<Job>job).settings, &(<Job>job).outcome)

    cdef int finish(self, int threads, make_result, list results) except -1:
        cdef Job job
        cdef Py_ssize_t size = len(self.jobs)
        if size == 1:
            if self.cost < BRIEF_SOLVE:
                self.do(<void*>self.jobs, 0)
            else:
                with nogil:
                    self.do(<void*>self.jobs, 0)
            self.done += 1
            self.report()
        elif size:
            self.share_out(size, self.cost / size, threads)
        for job in self.jobs:
            results.append(make_result(result_of(job.solver, &job.outcome), job.tag))
        self.jobs, self.cost, self.widest = [], 0, 0
        return 0


def solve_each(jobs, controls, make_result, int threads, progress):
    """Solve each job, which is an objective that gets used up, a start and a tag.

    Return, in order, what `make_result` makes of each tag and of what `solve_one` would return.
    """
    cdef Settings settings = settings_from(controls, None, True)
    cdef Round round = Round()
    cdef list results = []
    cdef Job job
    round.jobs, round.progress = [], progress
    for objective, theta0, tag in jobs:
        job = round.add(objective)
        job.settings, job.theta0, job.tag = settings, theta0, tag
        job.settings.theta0 = field_of(theta0)
        if threads == 1 or round.cost < BRIEF_SOLVE or (
            len(round.jobs) >= ROUND_PROBLEMS * threads and round.cost >= ROUND_COST * threads
        ):
            round.finish(threads, make_result, results)
    round.finish(threads, make_result, results)
    return results
