from semilog._core.linalg.householder cimport Tableau
from semilog._core.objective.feasible cimport FeasibleSet
from semilog._core.objective.model cimport Model
from semilog._core.objective.term cimport Rounding, Term
from semilog._core.runtime.abi cimport Band, Change
from semilog._core.runtime.costs cimport Size
from semilog._core.runtime.memory cimport Arena, Spacer
from semilog._core.runtime.threads cimport Watch


cdef enum Feature:
    # What a problem may have. Each method lists those that it supports, so that a new one is
    # supported by none until its author says so.
    TOTAL = 1
    SIGNED = 2  # X has negative entries, or may have
    DENSE = 4
    OPERATOR = 8
    REMOTE = 16
    COUPLING = 32  # a term besides the data has a Hessian that is not diagonal


cdef struct Work:
    double passes  # one over a copy of X counts as that copy's share
    Py_ssize_t factorisations


cdef class Objective:
    cdef readonly Model model
    cdef public object note  # what Python wants to remember about the point last evaluated
    cdef Arena arena
    cdef Term data
    cdef list all_terms  # the data, then those with a barrier, then the rest
    cdef void** terms  # the same, of which the first `n_terms` are in use
    cdef int n_terms, n_all_terms, n_barriers, threads
    cdef FeasibleSet feasible
    cdef Py_ssize_t p, n_rows, bandwidth
    cdef Size size
    cdef Watch watch
    cdef Work work
    # The traits of the terms together.
    cdef bint has_singletons, has_barrier, is_quadratic, draws_all, signed
    cdef bint is_damped  # a barrier curves every coefficient
    cdef bint has_box
    cdef double start_bias  # the loss's, if nothing but weights is added to it; else 0
    cdef double precision  # of products with X

    # Of the loaded problem.
    cdef Py_ssize_t problem
    cdef int features
    cdef bint relaxed
    cdef double narrowed  # the share of a pass, if passes leave some columns out; else 0

    # Of the loaded problem, once surveyed.
    cdef bint surveyed
    cdef double* pull  # objective >= pull . theta - intercept on the set, unless `signed`
    cdef double* scale  # the unit of each component of the gradient; never 0
    cdef double* typical  # a size for each coefficient; never 0
    cdef double unit, intercept, floor, mass
    cdef Py_ssize_t n_unseen  # columns that have no size of their own
    cdef Spacer spacer

    cdef int add_term(self, Term term) except -1
    cdef bint is_serial(self) noexcept
    cdef int load(self, Py_ssize_t problem) except -1 nogil
    cdef void choose_terms(self, bint seeking_box) noexcept nogil
    cdef int relax(self, int stage) except -1 nogil
    cdef int survey(self) except -1 nogil
    cdef void narrow_to(self, void* matrix) noexcept nogil
    cdef void reset_work(self) noexcept nogil
    cdef void count_pass(self) noexcept nogil
    cdef void count_factorisation(self) noexcept nogil
    cdef bint is_idle(self, Py_ssize_t j) noexcept nogil
    cdef double least_curvature(self, Py_ssize_t j) noexcept nogil

    cdef int evaluate(self, const double* theta, double* gradient, Change* change) except -1 nogil
    cdef int accept(self) except -1 nogil
    cdef double steepest_fall(self) except -1 nogil
    cdef int mark_falling(self, double* out) except -1 nogil
    cdef int diagonal(self, double* out) except -1 nogil
    cdef int product(self, const double* v, double* out) except -1 nogil
    cdef int hessian(self, Band* out, void** reordered) except -1 nogil
    cdef int separable(self, double* curvature, double* stiffness) except -1 nogil
    cdef int root(self, Tableau* out, double* linear) except -1 nogil
    cdef int rounding(
        self, const double* theta, Rounding* out, double* slope_errors
    ) except -1 nogil
    cdef double flatness(self, const double* direction, const double* sizes) except -1 nogil


cdef inline bint is_supported(Objective objective, int supported) noexcept nogil:
    return not objective.features & ~supported
