from semilog._core.history cimport History
from semilog._core.memory cimport Arena, Spacer
from semilog._core.method cimport Method, Phase
from semilog._core.model cimport Field
from semilog._core.objective cimport Objective
from semilog._core.strategy cimport Route, Strategy
from semilog._core.track cimport Track
from semilog._core.uniqueness cimport Cone


cdef enum Status:  # as in semilog.Status
    RUNNING = -1
    CONVERGED
    MAX_ITER
    MAX_TIME
    STOPPED
    STALLED
    NO_DATA


cdef enum Obstacle:  # why there is no finite loss
    NO_OBSTACLE
    NO_ROWS
    INFEASIBLE
    OUT_OF_RANGE
    NO_START  # the status is then that of an unfinished solve
    # Not obstacles, but the grounds of an unusual convergence.
    ROWS_FITTED
    IMPRECISE


cdef struct Settings:
    Field theta0
    bint descent, newton  # the phases that may run
    Route route
    double tol
    Py_ssize_t max_iter
    double deadline
    bint record
    void* observer  # a Python callable, or NULL


cdef struct Outcome:
    double loss
    double optimality
    double gap
    long long n_iter
    long long n_omitted
    signed char status
    signed char unique
    signed char obstacle


cdef class Solver:
    cdef Objective objective
    cdef Arena arena
    cdef Strategy strategy
    cdef Track track
    cdef History history
    cdef const Settings* settings
    cdef void* method
    cdef Py_ssize_t n_iter, n_polishing
    cdef bint is_close  # whether the start is near enough for Newton's method
    cdef bint rows_fitted
    cdef Cone cone
    cdef Spacer spacer

    cdef int solve(
        self, Py_ssize_t problem, const Settings* settings, Outcome* outcome
    ) except -1 nogil
    cdef int iterate(self, double tol, Py_ssize_t most_steps) except -2 nogil
    cdef int switch_to(self, Route route, double tol) except -2 nogil
    cdef int judge(self, Method method, double tol) except -2 nogil
    cdef int is_converged(self, double excess, double tol) except -1 nogil
    cdef int last_look(self, double tol) except -2 nogil
    cdef int uniqueness(self, bint converged) except -2 nogil
    cdef int step(self, Method method, double tol) except -1 nogil
    cdef int report(self, Phase phase) except -2 nogil
    cdef int start(self, Route forced) except -2 nogil
    cdef int relax_towards_start(self) except -2 nogil
    cdef int finish(self, int status) except -2 nogil
