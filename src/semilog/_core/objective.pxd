from semilog._core.abi cimport Band, Change
from semilog._core.householder cimport Tableau
from semilog._core.memory cimport Arena, Spacer
from semilog._core.model cimport Model
from semilog._core.region cimport Region
from semilog._core.term cimport Flatness, Rounding, Term
from semilog._core.threads cimport Watch


cdef class Objective:
    cdef readonly Model model
    cdef public object note  # what Python wants to remember about the point last evaluated
    cdef Arena arena
    cdef Term data, prior, penalty
    cdef void* terms[3]  # those of the above that are present
    cdef int n_terms, threads
    cdef Py_ssize_t p, n_rows, reach
    cdef double pass_cost, gram_cost
    cdef bint has_singletons, has_barrier, is_operator
    cdef bint is_quadratic  # so that Newton's steps only refine a linear solve
    cdef double precision  # of products with X
    cdef bint is_plain  # the semilog loss, with at most weights
    cdef bint narrowed  # whether passes leave some columns out of the gradient
    cdef Watch watch

    # Of the loaded problem.
    cdef Py_ssize_t problem
    cdef Region region
    cdef const double* l1
    cdef double* lower
    cdef double* upper
    cdef double* l1_buffer

    # Of the loaded problem, once surveyed.
    cdef bint surveyed, relaxed
    cdef double* pull  # objective >= pull . theta - intercept on the region, unless `signed`
    cdef double* scale  # the unit of each component of the gradient; never 0
    cdef double* typical  # a size for each coefficient; never 0
    cdef double unit, intercept, floor, mass
    cdef bint signed
    cdef double roaming  # how many times its size the minimiser may plausibly be from theta
    cdef Py_ssize_t n_unseen
    cdef bint warm  # whether the start is known to be near the right face
    cdef Spacer spacer

    cdef bint is_serial(self) noexcept
    cdef int load(self, Py_ssize_t problem) except -1 nogil
    cdef void load_region(self, Py_ssize_t problem) noexcept nogil
    cdef int relax(self, int stage) except -1 nogil
    cdef int survey(self) except -1 nogil
    cdef void rein_in_typical(self) noexcept nogil
    cdef bint is_idle(self, Py_ssize_t j) noexcept nogil
    cdef int evaluate(self, const double* theta, double* gradient, Change* change) except -1 nogil
    cdef void narrow_to(self, void* matrix) noexcept nogil
    cdef int accept(self) except -1 nogil
    cdef double steepest_fall(self) except -1 nogil
    cdef int mark_falling(self, double* out) except -1 nogil
    cdef int diagonal(self, double* out) except -1 nogil
    cdef int product(self, const double* v, double* out) except -1 nogil
    cdef int hessian(self, Band* out, void** reordered) except -1 nogil
    cdef int separable(self, double* curvature, double* stiffness) except -1 nogil
    cdef int root(self, Tableau* out, double* linear) except -1 nogil
    cdef int rounding(self, const double* theta, Rounding* out, double* slope_errors) except -1 nogil
    cdef double flatness(self, const double* direction, const double* sizes) except -1 nogil
    cdef double least_curvature(self, Py_ssize_t j) noexcept nogil
