from semilog._core.methods.method cimport Evidence, Goal
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.memory cimport Spacer
from semilog._core.solver.outcome cimport Remark


cdef class Stopping:
    cdef Objective objective
    cdef Goal goal
    cdef double suboptimality  # as estimated from the latest evidence
    cdef double misfit
    cdef bint measured  # `goal.rounding` and `misfit` are those of the present point
    cdef Py_ssize_t next_measure  # the iteration at which they are due again
    cdef Py_ssize_t n_polishing  # steps in a row that have been proposed from a converged point
    cdef bint polished
    cdef Remark remark
    cdef Spacer spacer

    cdef void begin(self, double tol) noexcept nogil
    cdef void change_method(self) noexcept nogil
    cdef void note_move(self, const Iterate* at) noexcept nogil
    cdef int review(self, const Iterate* at, Py_ssize_t n_iter) except -1 nogil
    cdef int measure(self, const Iterate* at) except -1 nogil
    cdef void set_goal(self, const Iterate* at) noexcept nogil

    cdef double estimate(self, const Iterate* at, const Evidence* evidence) noexcept nogil
    cdef double flat_gain(self, const Iterate* at) noexcept nogil
    cdef bint is_blurred(self, const Iterate* at, const Evidence* evidence) noexcept nogil
    cdef bint is_polished(self, const Iterate* at, const Evidence* evidence) noexcept nogil
    cdef bint is_settled(self, const Iterate* at, const Evidence* evidence) noexcept nogil
    cdef int holds(self, const Iterate* at) except -1 nogil

    cdef bint rows_suffice(self) noexcept nogil
    cdef int judge(
        self, const Iterate* at, const Evidence* evidence, Py_ssize_t n_iter
    ) except -2 nogil
    cdef int interrupt(self, int status) noexcept nogil
    cdef int after_stall(self, const Iterate* at) except -2 nogil
    cdef int conclude(self, Iterate* at, int status) except -2 nogil

    cdef bint wants_tighter_gap(self, const Evidence* evidence) noexcept nogil
    cdef bint trusts_step(self, const Evidence* evidence) noexcept nogil
