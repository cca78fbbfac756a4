from semilog._core.methods.method cimport Algorithm, Method, Origin
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.memory cimport Arena, Spacer
from semilog._core.solver.history cimport History
from semilog._core.solver.incumbent cimport Incumbent
from semilog._core.solver.outcome cimport Outcome, Settings
from semilog._core.solver.selection cimport Selection
from semilog._core.solver.stopping cimport Stopping
from semilog._core.solver.uniqueness cimport FlatSearch


cdef class Solver:
    cdef Objective objective
    cdef Arena arena
    cdef Selection selection
    cdef Stopping stopping
    cdef Incumbent incumbent
    cdef FlatSearch flat_search
    cdef History history
    cdef const Settings* settings
    cdef double* given  # the user's start, if it cannot be read in place
    cdef void* method
    cdef Py_ssize_t n_iter
    cdef double began
    cdef Origin origin
    cdef bint is_close  # whether the start is near enough for Newton's method
    cdef bint is_plain  # whether the plain start has been tried
    cdef bint nonsingular  # whether any method has seen that H is
    cdef Spacer spacer

    cdef int solve(
        self, Py_ssize_t problem, const Settings* settings, Outcome* outcome
    ) except -1 nogil
    cdef const double* theta(self) noexcept nogil
    cdef int iterate(self, double tol, Py_ssize_t most_steps) except -2 nogil
    cdef int switch_to(self, Algorithm algorithm) except -2 nogil
    cdef int judge(self, Method method) except -2 nogil
    cdef int step(self, Method method) except -1 nogil
    cdef int report(self, Algorithm algorithm) except -2 nogil
    cdef int start(self, Algorithm forced) except -2 nogil
    cdef int relax_towards_start(self) except -2 nogil
    cdef int finish(self, int status) except -2 nogil
    cdef int uniqueness(self, bint converged) except -2 nogil
