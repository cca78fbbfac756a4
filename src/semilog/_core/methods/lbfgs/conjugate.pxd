from semilog._core.methods.lbfgs.preconditioner cimport Preconditioner
from semilog._core.methods.method cimport Goal
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.memory cimport Arena


cdef class ConjugateGradients:
    cdef Objective objective
    cdef Preconditioner metric
    cdef Py_ssize_t p, n_products
    cdef double* step
    cdef double* residual  # the model's gradient after `step`, with the equalities' multiplier
    cdef double* preconditioned
    cdef double* direction
    cdef double* product
    cdef double* slope_errors
    cdef double decrease, leftover, gap_safety

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef int solve(self, const Iterate* at, const Goal* goal, Py_ssize_t budget) except -1 nogil
    cdef int iterate(self, const Iterate* at, double wanted, Py_ssize_t budget) except -1 nogil
    cdef double gain(self, const Iterate* at, Py_ssize_t j) noexcept nogil
    cdef double measure_leftover(self, const Iterate* at, bint free_only) noexcept nogil
