from semilog._core.abi cimport Band, Change, Entries, Rows, Totals
from semilog._core.householder cimport Tableau
from semilog._core.matrix cimport Matrix
from semilog._core.memory cimport Arena, Spacer
from semilog._core.threads cimport Watch


cdef struct Survey:
    # Each term adds to all of these.
    double* scale  # |X|' pull: the unit of the gradient
    double* share  # of the data that each column would explain, if all were alike
    double unit
    double intercept
    double floor  # the least value that the rows could have


cdef struct Rounding:
    # For errors e in the predictions, and slopes and curvatures that are weighted:
    double first  # the norm of slope * e
    double second  # half the sum of curvature * e^2
    double misfit  # the largest residual beyond e, relative to its row's size net of any offset


cdef struct Flatness:
    # Along a direction, in units of rounding:
    double curved  # the largest move of a row that has curvature
    double slope  # of the other rows together
    double slope_error


cdef class Term:
    cdef Py_ssize_t n_rows, n_omitted, reach
    cdef double pass_cost, gram_cost
    cdef double precision  # of its products
    cdef bint has_negatives, has_singletons
    cdef bint empty  # no row counts in the loaded problem
    cdef bint out_of_range  # its y are too large or small to square
    cdef int stages  # of relaxation that a start may need
    cdef double tame  # a value at or below which it needs no more of them

    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil
    cdef int relax(self, int stage) except -1 nogil
    cdef int survey(self, Survey* survey) except -1 nogil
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


cdef enum Sweep:
    EVALUATE
    LINEARISE
    PULL
    PRODUCT
    DIAGONAL
    MARK
    PREDICT
    ROUNDING
    FLATNESS


cdef struct Part:
    # What one thread owns.
    double* sums
    double* counts
    double* factors
    double* stiffness
    double* errors
    double* hessian
    double* scratch
    Change change
    Totals totals
    Rounding rounding
    Flatness flatness
    Spacer spacer


cdef class RowTerm(Term):
    cdef Matrix matrix
    cdef void* swept  # the matrix, or a copy without some columns whose coefficients are 0
    cdef Arena arena
    cdef Rows rows
    cdef double least_loss, best_ratio
    cdef int threads, parts
    cdef Part* part
    cdef double* accepted  # predictions at the accepted point
    cdef double* latest  # and at the point last evaluated
    cdef double* curvature  # at the point last evaluated
    cdef bint has_accepted
    # Arguments of the sweep under way.
    cdef Sweep sweep
    cdef const double* vector
    cdef const double* sizes
    cdef void* gram_matrix
    cdef Band* band
    cdef Py_ssize_t gram_start, gram_stop, hessian_size

    cdef int prepare(self, Matrix matrix, Arena arena, int threads) except -1
    cdef int run(self, Sweep sweep, const double* vector, double* out) except -1 nogil
    cdef void sweep_part(self, int k, int parts) noexcept nogil
    cdef void sweep_rows(self, Part* part, Py_ssize_t start, Py_ssize_t end) noexcept nogil
    cdef Entries sweep_block(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef void falls(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef void roundings(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef void moves(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef int sweep_hessian(self, Matrix matrix, Watch* watch) except -1 nogil
    cdef void hessian_part(self, int k, int parts) noexcept nogil


cdef void pool_rounding(Rounding* whole, Rounding part) noexcept nogil
cdef void pool_flatness(Flatness* whole, Flatness part) noexcept nogil
