from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Arena
from semilog._core.method cimport Phase, Uniqueness
from semilog._core.model cimport Field
from semilog._core.objective cimport Objective
from semilog._core.strategy cimport Route, Strategy


cdef enum Status:  # as in semilog.Status
    RUNNING = -1
    CONVERGED
    MAX_ITER
    MAX_TIME
    STOPPED
    STALLED
    NO_DATA


cdef enum Obstacle:  # why the status is NO_DATA
    NO_OBSTACLE
    NO_ROWS
    INFEASIBLE
    OUT_OF_RANGE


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


cdef struct Record:
    long long phase
    double loss
    double optimality
    double time


cdef class Solver:
    cdef Objective objective
    cdef Arena arena
    cdef Strategy strategy
    cdef const Settings* settings
    cdef Py_ssize_t p, n_iter, n_records, most_records, n_idle
    cdef Iterate at, trial
    cdef void* method
    cdef Route main_route
    cdef bint is_close
    cdef double* best
    cdef double* curvature
    cdef double* stiffness
    cdef double best_value, best_optimality, least_possible, began
    cdef Uniqueness unique
    cdef Record* records

    cdef int solve(
        self, Py_ssize_t problem, const Settings* settings, Outcome* outcome
    ) except -1 nogil
    cdef int start(self) except -2 nogil
    cdef int start_plainly(self) except -1 nogil
    cdef int arrive(self) except -1 nogil
    cdef int widen(self) except -1 nogil
    cdef int relax_towards_start(self) except -2 nogil
    cdef int iterate(self, double tol, bint counted) except -2 nogil
    cdef int switch_to(self, Route route, double tol) except -1 nogil
    cdef int note_progress(self, double tol) except -1 nogil
    cdef int prove_more(self) except -1 nogil
    cdef int report(self, Phase phase) except -2 nogil
    cdef int finish(self, int status, double tol) except -2 nogil
    cdef int settle_on_bounds(self, double allowed) except -1 nogil
    cdef Uniqueness find_uniqueness(self) noexcept nogil
