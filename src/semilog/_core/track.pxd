from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Spacer
from semilog._core.method cimport Uniqueness
from semilog._core.objective cimport Objective


cdef class Track:
    cdef Objective objective
    cdef Py_ssize_t p
    cdef Iterate at, trial
    cdef double* saved
    cdef double* curvature
    cdef double* stiffness
    cdef double best_value, best_optimality
    cdef double least_possible  # the highest lower bound on the loss so far
    cdef Py_ssize_t n_idle  # steps since one helped
    cdef Py_ssize_t next_rounding  # the step at which to measure it again
    cdef double misfit
    cdef bint measured  # whether that and `at.rounding` are of the present point
    cdef Uniqueness unique
    cdef Spacer spacer

    cdef int arrive(self) except -1 nogil
    cdef int start_from(self, const double* given) except -1 nogil
    cdef int start_plainly(self) except -1 nogil
    cdef int return_to_saved(self) except -1 nogil
    cdef int widen(self) except -1 nogil
    cdef void begin_run(self) noexcept nogil
    cdef void note_progress(self) noexcept nogil
    cdef int prove_more(self) except -1 nogil
    cdef int settle_on_bounds(self, const double* diagonal, double tol) except -1 nogil
    cdef int conclude(self, bint converged, bint thorough, double tol) except -1 nogil
    cdef int measure_rounding(self) except -1 nogil
    cdef int review_rounding(self, double tol, Py_ssize_t n_steps) except -1 nogil
    cdef int try_plain_starts(self) except -1 nogil
