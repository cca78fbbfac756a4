from semilog._core.methods.lbfgs.conjugate cimport ConjugateGradients
from semilog._core.methods.lbfgs.preconditioner cimport Preconditioner
from semilog._core.methods.lbfgs.working_set cimport WorkingSet
from semilog._core.methods.method cimport Method
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport COUPLING, DENSE, OPERATOR, REMOTE, SIGNED, TOTAL
from semilog._core.runtime.abi cimport Columns


cdef enum:
    LBFGS_SUPPORTS = TOTAL | SIGNED | DENSE | OPERATOR | REMOTE | COUPLING
    MOST_PAIRS = 48
    MOST_RECENT = 256  # steps whose decreases are kept


cdef class Lbfgs(Method):
    cdef Preconditioner metric
    cdef WorkingSet working_set
    cdef ConjugateGradients conjugate
    cdef double* s[MOST_PAIRS]
    cdef double* y[MOST_PAIRS]
    cdef int n_pairs, newest, memory
    cdef const double* free  # the preconditioner's
    cdef const double* floor  # the lower bounds, or `guarded_floor`
    cdef double* guarded_floor
    cdef Py_ssize_t* guarded_until
    cdef double* falling  # positive for the columns of rows that fell too far
    cdef double* direction  # minus the step
    cdef double* product
    cdef double* shares  # of a projection
    cdef double decreases[MOST_RECENT]
    cdef double scaling, own_cost
    cdef Py_ssize_t n_steps, last_guarded, n_sharpenings, n_products

    cdef int allocate(self) except -1 nogil
    cdef double spent(self) noexcept nogil
    cdef Columns above_floor(self, const Iterate* at) noexcept nogil
    cdef void set_floor(self, const Iterate* at) noexcept nogil
    cdef bint hold_overshoots(self, const Iterate* at) noexcept nogil
    cdef int find_step(self, const Iterate* at, bint rescale) except -1 nogil
    cdef int measure_scaling(self, double norm) except -1 nogil
    cdef double recent_decrease(self) noexcept nogil
