from semilog._core.linalg.householder cimport Tableau
from semilog._core.matrix.base cimport Matrix
from semilog._core.runtime.abi cimport Band, Change
from semilog._core.runtime.threads cimport Watch


cdef struct Survey:
    # Each term adds to all of these.
    double* pull  # the slope of a plane below the term
    double* share  # of the data that each column would explain, if all were alike
    double unit
    double intercept  # of that plane, negated
    double floor  # the least value that the rows could have


cdef struct Rounding:
    # For errors e in the predictions, and slopes and curvatures that are weighted:
    double first  # the norm of slope * e
    double second  # half the sum of curvature * e^2
    double misfit  # the largest residual beyond e, relative to its row's size net of any offset


cdef struct Flatness:
    # Along a direction:
    double curved  # the largest move of a row that has curvature, in units of its rounding
    double slope  # of the other rows together
    double slope_error


cdef class Term:
    # Its traits.
    cdef Matrix matrix  # None if it has no rows, or they are elsewhere
    cdef Py_ssize_t n_rows, bandwidth
    cdef double pass_cost, gram_cost
    cdef double precision  # of its products
    cdef bint signed  # it lies above no rising plane
    cdef bint barrier  # it is infinite beyond an edge
    cdef bint quadratic  # its Hessian never changes
    cdef bint has_singletons  # enough rows with one entry to tighten the gap
    cdef bint draws_all  # it can move a coefficient that has no pull

    cdef void restrict(self, Py_ssize_t problem, double* upper) noexcept nogil
    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil
    cdef int survey(self, Survey* survey) except -1 nogil
    cdef void limit_sizes(self, double* typical, double unit) noexcept nogil
    cdef int evaluate(self, const double* theta, double* gradient, Change* change) except -1 nogil
    cdef int accept(self) except -1 nogil
    cdef double steepest_fall(self) except -1 nogil
    cdef int mark_falling(self, double* out) except -1 nogil
    cdef int add_diagonal(self, double* out) except -1 nogil
    cdef int add_product(self, const double* v, double* out) except -1 nogil
    cdef int add_hessian(self, Band* out, Matrix reordered, Watch* watch) except -1 nogil
    cdef int add_separable(self, double* curvature, double* stiffness) except -1 nogil
    cdef int add_root(self, Tableau* out, double* linear, Watch* watch) except -1 nogil
    cdef int add_rounding(
        self, const double* theta, Rounding* out, double* slope_sizes
    ) except -1 nogil
    cdef int add_flatness(
        self, const double* direction, const double* sizes, Flatness* out
    ) except -1 nogil

    # The data term alone has these.
    cdef Py_ssize_t n_omitted
    cdef bint empty  # no row counts in the loaded problem
    cdef bint out_of_range  # its y are too large or small to square
    cdef int stages  # of relaxation that a start may need
    cdef double tame  # a value at or below which it needs no more of them

    cdef int relax(self, int stage) except -1 nogil


cdef void pool_rounding(Rounding* whole, Rounding part) noexcept nogil
cdef void pool_flatness(Flatness* whole, Flatness part) noexcept nogil
