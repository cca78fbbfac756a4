from semilog._core.methods.lbfgs.correlations cimport Correlations
from semilog._core.runtime.memory cimport Arena
from semilog._core.objective.objective cimport Objective


cdef class Fsai:
    cdef Objective objective
    cdef Arena arena
    cdef Py_ssize_t p, n_changed, n_listed, first, last
    cdef Correlations correlations
    cdef int parts
    cdef bint choosing, transposing
    cdef int* neighbours
    cdef float* grams
    cdef float* factor
    cdef Py_ssize_t* user_starts
    cdef int* users
    cdef float* rows
    cdef double* free
    cdef double* scaled
    cdef double* results
    cdef int* changed
    cdef int* listed  # the free columns
    cdef bint* dirty

    cdef double cost(self, double free_share) noexcept nogil
    cdef int allocate(self) except -1 nogil
    cdef int build(self, const double* root, const double* free) except -1 nogil
    cdef int sweep(self, bint choosing) except -1 nogil
    cdef void sweep_part(self, int part, int parts) noexcept nogil
    cdef void choose(self, Py_ssize_t j, Py_ssize_t additions, float* row) noexcept nogil
    cdef void list_users(self) noexcept nogil
    cdef void note_users(self, Py_ssize_t j, const double* free) noexcept nogil
    cdef void restrict(self, const double* free) noexcept nogil
    cdef double apply(self, const double* root, const double* v, double* out) noexcept nogil
    cdef void apply_part(self, int part, int parts) noexcept nogil
