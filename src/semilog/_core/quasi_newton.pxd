from semilog._core.abi cimport Columns
from semilog._core.conjugate cimport ConjugateGradients
from semilog._core.iterate cimport Iterate
from semilog._core.method cimport Method
from semilog._core.preconditioner cimport Preconditioner
from semilog._core.working_set cimport WorkingSet


cdef enum:
    MEMORY = 48
    WINDOW = 256


cdef class QuasiNewton(Method):
    cdef Preconditioner metric
    cdef WorkingSet working_set
    cdef ConjugateGradients conjugate
    cdef Py_ssize_t n_refinements, n_products
    cdef bint stuck
    cdef double* steps[MEMORY]
    cdef double* turns[MEMORY]
    cdef int n_pairs, newest, memory
    cdef double* free  # the preconditioner's
    cdef const double* floor  # the lower bounds, or `guarded_floor`
    cdef double* guarded_floor
    cdef double* work
    cdef double* ones
    cdef Py_ssize_t* guarded_until
    cdef double decreases[WINDOW]
    cdef double scaling
    cdef Py_ssize_t n_steps, last_guarded

    cdef Columns above_floor(self, const Iterate* at) noexcept nogil
    cdef void set_floor(self, const Iterate* at) noexcept nogil
    cdef bint hold_overshoots(self, const Iterate* at) noexcept nogil
    cdef int find_step(self, const Iterate* at, bint rescale) except -1 nogil
    cdef double estimate_excess(self, const Iterate* at, double allowed) noexcept nogil
    cdef int refine(self, const Iterate* at, double allowed) except -1 nogil
    cdef double recent_decrease(self) noexcept nogil
