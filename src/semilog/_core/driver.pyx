"""Python's way into the solver: one problem, a batch that shares X, or a list of problems."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, NAN
from posix.unistd cimport usleep

import numpy as np

from semilog._core.history cimport Record
from semilog._core.memory cimport Arena, copy
from semilog._core.model cimport Model, field_of
from semilog._core.objective cimport Objective
from semilog._core.solver cimport INFEASIBLE, NO_DATA, Outcome, Settings, Solver
from semilog._core.threads cimport fetch_add, now, parts_for, run_team

from semilog._core.strategy import ROUTES

cnp.import_array()

OUTCOME = np.dtype(
    [("loss", "f8"), ("optimality", "f8"), ("gap", "f8"), ("n_iter", "i8"), ("n_omitted", "i8"),
     ("status", "i1"), ("unique", "i1"), ("obstacle", "i1")],
    align=True,
)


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
    if solve_cost(objective) < 5e3:  # winning the GIL back from another thread would take longer
        solver.solve(0, &settings, &outcome)
    else:
        with nogil:
            solver.solve(0, &settings, &outcome)
    return result_of(solver, &outcome)


cdef void work_task(void* queue, int part, int parts) noexcept with gil:
    (<Queue>queue).work_safely(part)


cdef class Queue:
    """Threads take chunks of problems until none is left. No answer depends on which took it."""

    cdef Py_ssize_t size, chunk, taken, done, working
    cdef bint cancelled
    cdef double next_report
    cdef object error, progress

    cdef int run(self, Py_ssize_t size, double cost, int threads, progress) except -1:
        cdef int parts = min(parts_for(size * cost, threads), size)
        self.size, self.progress, self.next_report = size, progress, now() + 0.1
        self.chunk = max(1, min(<Py_ssize_t>(5e5 / cost), 64, size // (4 * parts)))
        with nogil:
            run_team(work_task, <void*>self, parts)
        error, self.error = self.error, None
        if error is not None:
            raise error
        if progress is not None:
            progress(size)
        return 0

    cdef void work_safely(self, int part) noexcept:
        try:
            fetch_add(&self.working, 1)
            try:
                self.work(part == 0)
            finally:
                fetch_add(&self.working, -1)
            if part == 0:
                with nogil:
                    self.wait()
        except BaseException as error:
            if self.error is None:
                self.error, self.cancelled = error, True

    cdef int wait(self) except -1 nogil:
        """Only the calling thread sees Ctrl-C, so it keeps watch until the others finish."""
        cdef double began = now()
        while fetch_add(&self.working, 0):
            if now() > began + 1e-3:
                usleep(500)
                self.report()
        return 0

    cdef int report(self) except -1 nogil:
        if now() >= self.next_report:
            with gil:
                self.next_report = now() + 0.1
                PyErr_CheckSignals()
                if self.progress is not None:
                    self.progress(self.done)
        return 0

    cdef Py_ssize_t take(self, Py_ssize_t finished, bint leading) except -1 nogil:
        """The first problem of this thread's next chunk; `size` or more if there is none."""
        fetch_add(&self.done, finished)
        if leading:
            self.report()
        return self.size if self.cancelled else fetch_add(&self.taken, self.chunk)

    cdef int work(self, bint leading) except -1:
        return 0


cpdef bint is_small(Model model):
    """Whether to give each thread a problem of its own. A large one keeps them all busy by itself,
    in less memory, and the Python code behind an operator is only ever called from one thread."""
    return model.matrix is not None and model.matrix.threadable and model.matrix.pass_cost < 2e5


cdef double solve_cost(Objective objective):
    return 1500 + 5 * objective.pass_cost + 3 * min(objective.gram_cost, 30 * objective.pass_cost)


@cython.final
cdef class Batch(Queue):
    cdef Model model
    cdef Objective first
    cdef Settings settings
    cdef double* theta
    cdef Outcome* outcomes

    cdef int work(self, bint leading) except -1:
        cdef Objective objective = self.first if leading else Objective(self.model, 1)
        cdef Solver solver = Solver(objective, Arena())
        cdef Py_ssize_t j, k, start, count = 0, p = objective.p
        objective.watch.cancelled = &self.cancelled
        with nogil:
            start = self.take(0, leading)
            while start < self.size:
                count = min(self.chunk, self.size - start)
                for k in range(start, start + count):
                    solver.solve(k, &self.settings, self.outcomes + k)
                    for j in range(p):
                        self.theta[k * p + j] = (
                            NAN if self.outcomes[k].status == NO_DATA else solver.track.at.theta[j]
                        )
                start = self.take(count, leading)
        return 0


def solve_batch(Model model not None, controls, theta0, progress):
    """Return theta as (p, k) and an array of OUTCOME."""
    cdef Batch batch = Batch()
    cdef cnp.ndarray theta = np.empty((model.n_problems, model.n_cols))
    cdef cnp.ndarray outcomes = np.empty(model.n_problems, OUTCOME)
    batch.model, batch.settings = model, settings_from(controls, theta0, False)
    batch.theta = <double*>cnp.PyArray_DATA(theta)
    batch.outcomes = <Outcome*>cnp.PyArray_DATA(outcomes)
    cdef bint small = is_small(model)
    batch.first = Objective(model, 1 if small else model.threads)
    if model.n_problems:
        threads = model.threads if small and not batch.settings.observer else 1
        batch.run(model.n_problems, solve_cost(batch.first), threads, progress)
    return theta.T, outcomes


@cython.final
cdef class Collection(Queue):
    cdef void** solvers
    cdef Settings* settings
    cdef Outcome* outcomes

    cdef int work(self, bint leading) except -1:
        cdef Py_ssize_t k, start, count
        with nogil:
            start = self.take(0, leading)
            while start < self.size:
                count = min(self.chunk, self.size - start)
                for k in range(start, start + count):
                    (<Solver>self.solvers[k]).solve(0, self.settings + k, self.outcomes + k)
                start = self.take(count, leading)
        return 0


def solve_each(list objectives not None, controls, list starts not None, int threads):
    """What `solve_one` returns, for each of some one-threaded objectives. They are used up.

    Everything that needs the GIL is done before and after, so that the threads never queue for it.
    """
    cdef Collection queue = Collection()
    cdef Settings settings = settings_from(controls, None, True)
    cdef Py_ssize_t k, n = len(objectives)
    cdef Arena arena = Arena()
    cdef Solver solver
    cdef double cost = 0
    queue.solvers = <void**>arena.take(n * sizeof(void*))
    queue.settings = <Settings*>arena.take(n * sizeof(Settings))
    queue.outcomes = <Outcome*>arena.take(n * sizeof(Outcome))
    solvers = [Solver(objective, Arena()) for objective in objectives]
    for k, solver in enumerate(solvers):
        queue.solvers[k], queue.settings[k] = <void*>solver, settings
        queue.settings[k].theta0 = field_of(starts[k])
        solver.objective.watch.cancelled = &queue.cancelled
        cost += solve_cost(solver.objective)
    if n:
        queue.run(n, cost / n, threads, None)
    return [result_of(<Solver>queue.solvers[k], queue.outcomes + k) for k in range(n)]
