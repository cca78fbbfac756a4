from semilog._core.abi cimport Columns
from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Arena
from semilog._core.neighbours cimport Neighbours
from semilog._core.objective cimport Objective
from semilog._core.working_set cimport WorkingSet


cdef class Preconditioner:
    cdef Objective objective
    cdef Neighbours neighbours
    cdef WorkingSet working_set
    cdef Py_ssize_t p
    cdef double* diagonal
    cdef double* root  # 1 / sqrt(diagonal), once there are neighbours
    cdef double* correction  # to a diagonal that is only an estimate; else NULL
    cdef double* free  # 1 for each column that it acts on, and else 0
    cdef double* inverse  # free / diagonal, as `choose_free` leaves them
    cdef double* mode  # H is about diag(H) + mode mode'
    cdef double* work
    cdef double drift, drift_since_build, slack_at_build, spent
    cdef Py_ssize_t n_steps, next_refresh, next_build
    cdef bint has_neighbours, has_mode, has_full_rows

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef void reset(self) noexcept nogil
    cdef int refresh(self, const Iterate* at, double allowed) except -1 nogil
    cdef bint should_build(self, const Iterate* at, double allowed) noexcept nogil
    cdef int find_mode(self, const Iterate* at) except -1 nogil
    cdef void choose_free(self, const Columns* columns, double* edges) noexcept nogil
    cdef void release(self, Py_ssize_t j) noexcept nogil
    cdef void restrict(self) noexcept nogil
    cdef double apply(self, double* v, bint overwrite) noexcept nogil
    cdef void keep_mode(self, const Columns* columns, double* trial) noexcept nogil
    cdef void learn(self, const double* step, const double* turn, double change) noexcept nogil
