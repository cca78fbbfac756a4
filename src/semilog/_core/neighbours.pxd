from semilog._core.abi cimport Csr
from semilog._core.memory cimport Arena
from semilog._core.objective cimport Objective


cdef struct Entry:
    int row
    int offset  # within its row


cdef struct Transpose:
    # Where the entries of each column are, in one term's CSR matrix.
    Csr csr
    Py_ssize_t* starts
    Entry* entries
    const double* curvature


cdef class Neighbours:
    cdef Objective objective
    cdef Arena arena
    cdef Py_ssize_t p, n_changed, n_listed, first, last
    cdef Transpose columns[2]
    cdef int n_matrices, parts
    cdef bint choosing, transposing
    cdef int* neighbours
    cdef float* grams
    cdef float* factor
    cdef Py_ssize_t* user_starts
    cdef int* users
    cdef double* rows
    cdef double* weight
    cdef double* free
    cdef double* scaled
    cdef double* results
    cdef int* changed
    cdef int* listed  # the free columns
    cdef bint* dirty
    cdef double damping

    cdef double cost(self) noexcept nogil
    cdef int allocate(self) except -1 nogil
    cdef int transpose(self, Transpose* columns, Py_ssize_t n_rows) except -1 nogil
    cdef int build(self, const double* root, const double* free) except -1 nogil
    cdef int sweep(self, bint choosing) except -1 nogil
    cdef void sweep_part(self, int part, int parts) noexcept nogil
    cdef Py_ssize_t add_row(self, Py_ssize_t j, double* row) noexcept nogil
    cdef void drain_row(self, Py_ssize_t j, Py_ssize_t pairs, double* row, void* best) noexcept nogil
    cdef void list_users(self) noexcept nogil
    cdef void restrict(self, const double* free, double damping) noexcept nogil
    cdef double apply(self, const double* root, const double* v, double* out) noexcept nogil
    cdef void apply_part(self, int part, int parts) noexcept nogil
