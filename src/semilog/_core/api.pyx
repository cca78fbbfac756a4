"""The way in for outside extensions. Its declarations ship, so they are in the Python tree.

Compiled dependants look this module up by name, so it cannot move.
"""

cimport cython
from cpython.pystate cimport PyThreadState
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.math cimport INFINITY, NAN, isfinite
from libc.string cimport memcmp

from semilog._core.api cimport Handle  # implied, but only this tells the build to watch that file
from semilog._core.objective.field cimport Field
from semilog._core.objective.model cimport Model
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.abi cimport Change
from semilog._core.runtime.memory cimport Arena, copy, fill
from semilog._core.solver.loop cimport Solver
from semilog._core.solver.outcome cimport Outcome, Settings


cdef extern from "Python.h" nogil:
    const char* SEMILOG_VERSION  # the build takes it from pyproject.toml
    PyThreadState* PyGILState_GetThisThreadState()
    int PyGILState_Ensure()
    PyThreadState* PyEval_SaveThread()


version = SEMILOG_VERSION.decode()


@cython.final
cdef class Workspace:
    """What a Handle points to."""

    cdef object problem  # keeps alive all that the model refers to
    cdef object error
    cdef Model model
    cdef Objective objective
    cdef Solver solver
    cdef Settings settings
    cdef int threads
    cdef bint is_sound  # False after an exception, which may leave any state behind
    # The point whose curvature the objective holds, unless `column` is -1.
    cdef Py_ssize_t column
    cdef double value
    cdef double* point
    cdef double* gradient
    cdef double* product

    cdef int renew(self) except -1:
        cdef Arena arena = Arena()
        cdef Py_ssize_t p = self.model.n_cols
        self.objective = Objective(self.model, self.threads)
        self.solver = Solver(self.objective, arena)
        self.point, self.gradient = arena.doubles(p), arena.doubles(p)
        self.product = arena.doubles(p)
        self.column, self.is_sound = -1, True
        return 0


cdef struct Request:
    Py_ssize_t column
    const double* theta
    const double* v
    double* vector  # the answer that has one entry for each coefficient
    void* scalars  # the rest of the answer


ctypedef int (*Action)(Workspace, const Request*) except -1 nogil
ctypedef int (*UncheckedAction)(Workspace, const Request*) noexcept nogil


cdef int find_loss(Workspace self, const Request* request) except -1 nogil:
    cdef Py_ssize_t p = self.objective.p
    cdef Change change
    self.column = -1
    copy(self.point, request.theta, p)
    self.objective.load(request.column)
    self.objective.evaluate(self.point, self.gradient if request.vector else NULL, &change)
    self.value = (<double*>request.scalars)[0] = change.value
    if request.vector:
        if change.value == INFINITY:
            fill(self.gradient, NAN, p)
        copy(request.vector, self.gradient, p)
        self.column = request.column
    return 0


cdef int find_product(Workspace self, const Request* request) except -1 nogil:
    cdef Py_ssize_t p = self.objective.p
    cdef Request move = Request(request.column, request.theta, NULL, self.gradient, &self.value)
    if self.column != request.column or memcmp(self.point, request.theta, p * sizeof(double)):
        find_loss(self, &move)
    if self.value == INFINITY:
        fill(self.product, NAN, p)
    else:
        self.objective.product(request.v, self.product)
    copy(request.vector, self.product, p)
    return 0


cdef int find_minimum(Workspace self, const Request* request) except -1 nogil:
    cdef Outcome outcome
    self.column = -1
    self.settings.theta0 = Field(<const char*>request.theta, sizeof(double), 0, False)
    self.solver.solve(request.column, &self.settings, &outcome)
    if outcome.status == NO_DATA:
        fill(request.vector, NAN, self.objective.p)
    else:
        copy(request.vector, self.solver.theta(), self.objective.p)
    if request.scalars:
        (<Summary*>request.scalars)[0] = Summary(
            outcome.loss, outcome.optimality, outcome.gap, outcome.n_iter, outcome.status,
            outcome.unique,
        )
    return 0


cdef int renew(Workspace self, const Request* request) except -1 with gil:
    return self.renew()


cdef int propagate() except -1:
    """Raise the exception that is already set."""
    return -1


cdef int attempt(Workspace self, Action action, const Request* request) noexcept nogil:
    """A try statement would need the GIL even when nothing is raised. The cast does not."""
    if (<UncheckedAction>action)(self, request) == 0:
        return OK
    with gil:
        try:
            propagate()
        except BaseException as error:
            self.error, self.is_sound = error, False
    return RAISED


cdef int perform(Handle* handle, Action action, Request request) noexcept nogil:
    if not 0 <= request.column < n_problems(handle):
        return BAD_ARGUMENT
    if PyGILState_GetThisThreadState() == NULL:
        # An exception lives in a thread state. Give this thread one that outlasts each use of the
        # GIL, and keep it, so that later calls need not wait for the GIL.
        PyGILState_Ensure()
        PyEval_SaveThread()
    if not (<Workspace>handle).is_sound and attempt(<Workspace>handle, renew, NULL) != OK:
        return RAISED
    return attempt(<Workspace>handle, action, &request)


cdef Handle* open_handle(object problem, int n_threads) except NULL:
    if not isinstance(getattr(problem, "_model", None), Model):
        raise TypeError(f"problem must be a semilog.Problem, got {type(problem).__name__}.")
    if n_threads < 1:
        raise ValueError(f"n_threads must be at least 1, got {n_threads}.")
    cdef Workspace self = Workspace()
    self.problem, self.model = problem, problem._model
    self.threads = min(n_threads, self.model.threads)
    self.settings.descent = self.settings.newton = True
    self.settings.deadline = INFINITY
    self.renew()
    Py_INCREF(self)
    return <Handle*>self


cdef int check(Handle* handle, int code) except -1:
    if code == OK:
        return 0
    if code == RAISED and handle and (<Workspace>handle).error is not None:
        error, (<Workspace>handle).error = (<Workspace>handle).error, None
        raise error
    if code == BAD_ARGUMENT:
        raise ValueError(
            "semilog.cython_api was given a NULL that it does not allow, a column out of range, "
            "a theta0 or tol that is not finite, or a negative tol or max_iter."
        )
    raise ValueError(f"code {code} is not from this handle, or has been checked already.")


cdef void close_handle(Handle* handle) noexcept nogil:
    if handle:
        with gil:
            Py_DECREF(<Workspace>handle)


cdef Py_ssize_t n_coefficients(const Handle* handle) noexcept nogil:
    return (<Workspace>handle).model.n_cols if handle else 0


cdef Py_ssize_t n_problems(const Handle* handle) noexcept nogil:
    return (<Workspace>handle).model.n_problems if handle else 0


cdef int loss_and_gradient(
    Handle* handle, Py_ssize_t column, const double* theta, double* loss, double* gradient
) noexcept nogil:
    if not (theta and loss):
        return BAD_ARGUMENT
    return perform(handle, find_loss, Request(column, theta, NULL, gradient, loss))


cdef int hessp(
    Handle* handle, Py_ssize_t column, const double* theta, const double* v, double* product
) noexcept nogil:
    if not (theta and v and product):
        return BAD_ARGUMENT
    return perform(handle, find_product, Request(column, theta, v, product, NULL))


cdef int solve(
    Handle* handle, Py_ssize_t column, const double* theta0, double tol, Py_ssize_t max_iter,
    double* theta, Summary* summary,
) noexcept nogil:
    cdef Py_ssize_t j
    if not (handle and theta and 0 <= tol < INFINITY and max_iter >= 0):
        return BAD_ARGUMENT
    for j in range(n_coefficients(handle) if theta0 else 0):
        if not isfinite(theta0[j]):
            return BAD_ARGUMENT
    (<Workspace>handle).settings.tol = tol
    (<Workspace>handle).settings.max_iter = max_iter
    return perform(handle, find_minimum, Request(column, theta0, NULL, theta, summary))
