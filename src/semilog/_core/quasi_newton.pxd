from semilog._core.iterate cimport Iterate
from semilog._core.method cimport Method
from semilog._core.neighbours cimport Neighbours
from semilog._core.working_set cimport WorkingSet


cdef enum:
    MEMORY = 48
    WINDOW = 256


cdef class QuasiNewton(Method):
    cdef Neighbours neighbours
    cdef WorkingSet working_set
    cdef double* steps[MEMORY]
    cdef double* turns[MEMORY]
    cdef int n_pairs, newest, memory
    cdef double* root
    cdef double* correction  # to a diagonal that is only an estimate; else NULL
    cdef double* free
    cdef double* inverse  # free / diagonal, as `refresh` leaves them
    cdef const double* floor  # the lower bounds, or `guarded_floor`
    cdef double* guarded_floor
    cdef double* work
    cdef double* ones
    cdef double* mode  # H is about diag(H) + mode mode'
    cdef Py_ssize_t* guarded_until
    cdef double decreases[WINDOW]
    cdef double scaling, drift, drift_since_build, slack_at_build, spent
    cdef Py_ssize_t n_steps, next_refresh, next_build, last_guarded
    cdef bint has_neighbours, has_mode, has_full_rows

    cdef bint should_build(self, const Iterate* at, double allowed) noexcept nogil
    cdef int refresh(self, const Iterate* at, double allowed) except -1 nogil
    cdef int find_mode(self, const Iterate* at) except -1 nogil
    cdef void keep_mode(self, const Iterate* at, double* trial) noexcept nogil
    cdef void set_floor(self, const Iterate* at) noexcept nogil
    cdef bint hold_overshoots(self, const Iterate* at) noexcept nogil
    cdef double precondition(self, double* v, bint overwrite) noexcept nogil
    cdef int find_step(self, const Iterate* at, bint rescale) except -1 nogil
    cdef double recent_decrease(self) noexcept nogil
