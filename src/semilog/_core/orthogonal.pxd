from semilog._core.box_qp cimport BoxQP
from semilog._core.householder cimport Tableau
from semilog._core.memory cimport Arena
from semilog._core.objective cimport Objective


cdef class OrthogonalQP(BoxQP):
    cdef Tableau root, tableau
    cdef Py_ssize_t* members  # the free columns but the pivot; member a has row a of the tableau
    cdef Py_ssize_t n_members, pivot
    cdef double* linear
    cdef double* norms
    cdef double* slope_errors
    cdef double* image  # T d, at the minimum on the face
    cdef double* goal  # d there
    cdef double* edge
    cdef double image_norm, move_norm

    cdef int allocate(self, Arena arena) except -1 nogil
    cdef int minimise(self) except -1 nogil
    cdef int start(self) except -1 nogil
    cdef int refactor(self) except -1 nogil
    cdef void triangulate(self, Py_ssize_t a) noexcept nogil
    cdef void substitute(self, const double* image, double* d) noexcept nogil
    cdef double edge_size(self, const double* sizes) noexcept nogil
    cdef void find_edge(self, Py_ssize_t j) noexcept nogil
    cdef void find_goal(self) noexcept nogil
    cdef double doubt(self) noexcept nogil
    cdef Py_ssize_t step_to_first_bound(self, Py_ssize_t newest) noexcept nogil
    cdef Py_ssize_t choose(self) noexcept nogil
    cdef int admit(self, Py_ssize_t j) except -1 nogil
    cdef int dismiss(self, Py_ssize_t j) except -1 nogil


cdef double qr_cost(Objective objective) noexcept nogil
