from semilog._core.linalg.householder cimport Tableau
from semilog._core.methods.active_set.box_qp cimport BoxQP


cdef class QrQP(BoxQP):
    cdef Tableau root, tableau
    cdef Py_ssize_t* members  # the free columns but the pivot; member a has row a of the tableau
    cdef Py_ssize_t n_members, pivot
    cdef double* linear
    cdef double* norms
    cdef double* squared_norms
    cdef double* slope_errors
    cdef double* residual  # at the minimum on the free set
    cdef double* goal  # d there, and then the factor of c
    cdef double* edge
    cdef double residual_norm, move_norm

    cdef int minimise(self) except -1 nogil
    cdef int start(self) except -1 nogil
    cdef Py_ssize_t softest(self, bint off_bounds) noexcept nogil
    cdef int refactor(self) except -1 nogil
    cdef void triangulate(self, Py_ssize_t a) noexcept nogil
    cdef void substitute(self, const double* residual, double* d) noexcept nogil
    cdef double distance(self, Py_ssize_t j) noexcept nogil
    cdef void find_edge(self, Py_ssize_t j) noexcept nogil
    cdef double edge_size(self, const double* sizes) noexcept nogil
    cdef void find_goal(self) noexcept nogil
    cdef double doubt(self) noexcept nogil
    cdef Py_ssize_t step_to_first_bound(self, Py_ssize_t newest) noexcept nogil
    cdef Py_ssize_t choose(self) noexcept nogil
    cdef int admit(self, Py_ssize_t j) except -1 nogil
    cdef int dismiss(self, Py_ssize_t j) except -1 nogil
