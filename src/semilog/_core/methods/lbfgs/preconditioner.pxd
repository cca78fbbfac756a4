from semilog._core.methods.lbfgs.fsai cimport Fsai
from semilog._core.methods.lbfgs.working_set cimport WorkingSet
from semilog._core.objective.feasible cimport Inverse
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport COUPLING, DENSE, OPERATOR, REMOTE, Objective
from semilog._core.runtime.abi cimport Columns
from semilog._core.runtime.memory cimport Arena


cdef enum:
    STIFF_MODE_SUPPORTS = DENSE | OPERATOR | REMOTE | COUPLING


cdef class Preconditioner(Inverse):
    cdef Objective objective
    cdef Fsai fsai
    cdef WorkingSet working_set
    cdef double* diagonal
    cdef double* measured  # the diagonal as the objective last gave it
    cdef double* root  # 1 / sqrt(diagonal), once there is an FSAI
    cdef double* correction  # to a diagonal that is only an estimate; else NULL
    cdef double* free  # 1 for each column that it acts on, and else 0
    cdef double* inverse  # free / diagonal, as `choose_free` leaves them
    cdef double* mode  # H is about diag(H) + mode mode'
    cdef double* solved_mode
    cdef double drift, drift_since_build, gap_at_build
    cdef double spent
    cdef Py_ssize_t n_steps, next_refresh, next_build
    cdef bint has_fsai, has_mode, has_full_rows

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef void reset(self) noexcept nogil
    cdef void invalidate(self) noexcept nogil
    cdef int refresh(self, const Iterate* at, double tolerance) except -1 nogil
    cdef int renew(self, const Iterate* at, bint build) except -1 nogil
    cdef bint should_build(self, const Iterate* at, double tolerance) noexcept nogil
    cdef int find_mode(self, const Iterate* at) except -1 nogil
    cdef void choose_free(self, const Columns* columns, double* edges) noexcept nogil
    cdef void hold(self, Py_ssize_t j) noexcept nogil
    cdef void release(self, Py_ssize_t j) noexcept nogil
    cdef void restrict(self) noexcept nogil
    cdef double apply(self, double* v, bint overwrite) noexcept nogil
    cdef void keep_mode(self, const Columns* columns, double* trial) noexcept nogil
    cdef void learn(self, const double* s, const double* y, double change) noexcept nogil
