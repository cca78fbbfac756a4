from semilog._core.methods.method cimport Method
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.memory cimport Spacer


cdef class Incumbent:
    cdef Objective objective
    cdef Py_ssize_t p
    cdef Iterate at, trial
    cdef double* multiplier
    cdef double* best  # the theta of least loss in this run
    cdef double* previous  # the theta before a move that may be undone
    cdef double* diagonal  # of H
    cdef double* curvature  # of the rows with one entry
    cdef double* stiffness
    cdef double best_value, best_optimality
    cdef double least_possible  # the highest lower bound on the loss so far
    cdef Py_ssize_t n_idle  # steps since one helped
    cdef bint strictly_convex  # rows with one entry have been seen to curve every coefficient
    cdef Spacer spacer

    cdef void forget(self) noexcept nogil
    cdef int arrive(self) except -1 nogil
    cdef int move_to(self, const double* theta) except -1 nogil
    cdef int start_from(self, const double* given) except -1 nogil
    cdef int start_by(self, Method method) except -1 nogil
    cdef int try_start(self, bint at_bounds, double to_beat) except -1 nogil
    cdef int enter(self, Method method) except -1 nogil
    cdef int widen(self) except -1 nogil
    cdef void begin_run(self) noexcept nogil
    cdef int step(self, Method method, double rounding, bint trusted) except -1 nogil
    cdef void note_progress(self) noexcept nogil
    cdef int tighten_gap(self) except -1 nogil
    cdef int settle_on_bounds(self, const double* diagonal, double tolerance) except -1 nogil
    cdef int return_to_best(self, bint or_plain) except -1 nogil
    cdef int best_gap(self, double tolerance) except -1 nogil
