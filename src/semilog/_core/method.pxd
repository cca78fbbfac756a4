from semilog._core.iterate cimport Iterate
from semilog._core.memory cimport Arena
from semilog._core.objective cimport Objective


cdef enum Phase:
    START
    DESCENT
    NEWTON


cdef enum Uniqueness:
    UNKNOWN = -1
    NOT_UNIQUE = 0
    UNIQUE = 1


cdef class Method:
    cdef Objective objective
    cdef Arena arena
    cdef Py_ssize_t p
    cdef Phase phase
    cdef double* target  # where a full step would lead
    cdef double* diagonal  # of a recent Hessian; NULL if the method keeps none
    cdef double excess  # a cautious estimate of loss - minimum, where the step was proposed
    cdef bint polished  # whether further steps would add nothing worth their cost
    cdef double predicted  # decrease, from a method that can converge only by a tight gap
    cdef bint refines  # whether a step too small for the loss to show still improves theta
    cdef bint negligible  # whether the step is too short to need a line search
    cdef Uniqueness unique

    cdef int begin(self, Iterate* at, double tol) except -1 nogil
    cdef int propose(self, const Iterate* at, double tol) except -1 nogil
    cdef void place(self, const Iterate* at, double length, double* trial) noexcept nogil
    cdef double barrier_change(self, const double* theta, const double* trial) noexcept nogil
    cdef int guard(self, const Iterate* at) except -1 nogil
    cdef int forget(self) except -1 nogil
    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil


cdef int search(Method method, Iterate* at, Iterate* trial, bint polishing) except -1 nogil
