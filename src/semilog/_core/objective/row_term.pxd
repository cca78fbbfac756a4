from semilog._core.matrix.base cimport Matrix
from semilog._core.matrix.sandwich cimport Sandwich
from semilog._core.objective.term cimport Flatness, Rounding, Term
from semilog._core.runtime.abi cimport Change, Entries, RowOutputs, Rows, Totals
from semilog._core.runtime.memory cimport Arena, Spacer


cdef enum Sweep:
    EVALUATE
    LINEARISE
    SURVEY
    PRODUCT
    DIAGONAL
    MARK
    PREDICT
    ROUNDING
    FLATNESS


cdef struct Part:
    # What one thread owns.
    double* sums  # for each column
    double* counts
    double* factors  # for each row of a block: what the transposed product multiplies it by
    double* scratch[2]  # likewise, for use within one block
    Change change
    Totals totals
    Rounding rounding
    Flatness flatness
    Spacer spacer


cdef class RowTerm(Term):
    cdef void* swept  # the matrix, or a copy without some columns whose coefficients are 0
    cdef Sandwich sandwich
    cdef Rows rows
    cdef double least_loss, best_ratio
    cdef int parts
    cdef Part* part
    cdef double* accepted  # predictions at the accepted point
    cdef double* latest  # and at the point last evaluated
    cdef double* curvature  # at the point last evaluated
    cdef bint has_accepted
    # Arguments of the sweep under way.
    cdef Sweep sweep
    cdef const double* vector
    cdef const double* second_vector

    cdef int prepare(self, Matrix matrix, Arena arena, int threads) except -1
    cdef void narrow_to(self, void* matrix) noexcept nogil
    cdef const double* predict(self, const double* theta, const double* base) except NULL nogil
    cdef int run(
        self, Sweep sweep, const double* vector, const double* second_vector, double* out
    ) except -1 nogil
    cdef void sweep_part(self, int k, int parts) noexcept nogil
    cdef void sweep_rows(self, Part* part, Py_ssize_t start, Py_ssize_t end) noexcept nogil
    cdef Entries sweep_block(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef void at_accepted(self, Py_ssize_t start, Py_ssize_t stop, RowOutputs out) noexcept nogil
    cdef void linearise(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef void falls(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef void roundings(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef void moves(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
