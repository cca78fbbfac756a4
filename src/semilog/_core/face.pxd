from semilog._core.abi cimport Band
from semilog._core.memory cimport Arena, Spacer
from semilog._core.objective cimport Objective


cdef class Face:
    cdef Objective objective
    cdef Py_ssize_t p, capacity
    cdef bint implicit
    cdef Band hessian, factor
    cdef double* diagonal
    cdef double* column
    cdef double* probe
    cdef double* ones
    cdef Py_ssize_t* members
    cdef double ridge
    cdef bint factored, has_ones
    cdef Spacer spacer

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef int refresh(self) except -1 nogil
    cdef int add_product(self, const double* v, double* out) except -1 nogil
    cdef int refactor(self) except -1 nogil
    cdef int add(self, Py_ssize_t j) except -1 nogil
    cdef int extend(self, Py_ssize_t n) except -1 nogil
    cdef void remove(self, Py_ssize_t position) noexcept nogil
    cdef double minimise(
        self, const double* gradient, double shift, double shortfall, double* step
    ) noexcept nogil
    cdef double least_eigenvalue(self) noexcept nogil
    cdef double least_pivot(self) noexcept nogil


cdef inline bint is_implicit(Objective objective) noexcept nogil:
    """Whether H has so low a rank that products with X are cheaper than forming it."""
    return objective.p > 2 * objective.n_rows + 32


cdef inline Py_ssize_t face_capacity(Objective objective) noexcept nogil:
    """At most rank(H) columns are independent. A total, and a column on its way in, add two."""
    return objective.n_rows + 3 if is_implicit(objective) else objective.p
