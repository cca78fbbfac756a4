from semilog._core.objective.feasible cimport Inverse
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.abi cimport Band
from semilog._core.runtime.memory cimport Arena, Spacer


cdef enum:
    SPARE_COLUMNS = 3  # beyond the rank of H: one for a total, and those on their way in
    IMPLICIT_MARGIN = 32  # columns that any H may have, since forming so few costs nothing


cdef class FreeFactor(Inverse):
    cdef Objective objective
    cdef Py_ssize_t p, capacity
    cdef bint implicit
    cdef Band hessian, factor
    cdef double* diagonal
    cdef double* unit_vector
    cdef double* column  # of an implicit H
    cdef double* row  # of the factor, while it is added or removed
    cdef double* eigenvector
    cdef double ridge
    cdef bint factored
    cdef Spacer spacer

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef int refresh(self) except -1 nogil
    cdef int add_product(self, const double* v, double* out) except -1 nogil
    cdef bint has_curvature(self, Py_ssize_t j) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef void postpone(self) noexcept nogil
    cdef void resize(self, Py_ssize_t n) noexcept nogil
    cdef int refactor(self) except -1 nogil
    cdef int add(self, Py_ssize_t j) except -1 nogil
    cdef int extend(self, Py_ssize_t n) except -1 nogil
    cdef void remove(self, Py_ssize_t position) noexcept nogil
    cdef double least_pivot(self) noexcept nogil
    cdef double least_eigenvalue(self) noexcept nogil


cdef inline bint is_implicit(Objective objective) noexcept nogil:
    """Whether H has so low a rank that products with X are cheaper than forming it."""
    return objective.p > 2 * objective.n_rows + IMPLICIT_MARGIN


cdef inline Py_ssize_t most_free(Objective objective) noexcept nogil:
    return objective.n_rows + SPARE_COLUMNS if is_implicit(objective) else objective.p
