from semilog._core.runtime.abi cimport Band, CsrShape, Entries, Range


cdef enum:
    GRAM_ROWS = 256  # in a block of the Hessian's sum


cdef struct Findings:
    Range values
    CsrShape shape


cdef class Matrix:
    cdef readonly Py_ssize_t n_rows, n_cols
    cdef readonly Py_ssize_t n_stored  # columns; any further one is all ones
    cdef readonly Py_ssize_t bandwidth  # the half bandwidth of X'X
    cdef readonly bint finite, has_negatives, has_empty_rows
    cdef readonly double largest  # magnitude of an entry
    cdef readonly double pass_cost, gram_cost  # nanoseconds for X'(X v) and for X' D X
    cdef readonly double precision  # the relative error of a product
    cdef Py_ssize_t block  # rows that stay in cache between the two products
    cdef Py_ssize_t gram_scratch  # doubles that `gram` needs
    cdef bint gram_uses_lapack
    cdef bint full  # no entry is known to be 0
    cdef bint threadable

    cdef Findings scan_all(self, int threads) except *
    cdef void scan(self, Py_ssize_t start, Py_ssize_t stop, Findings* found) noexcept nogil
    cdef Py_ssize_t split(self, int part, int parts) noexcept nogil
    cdef void matvec(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil
    cdef void rmatvec(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil
    cdef void gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil
    cdef void errors(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil
    cdef void stored_magnitudes(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil
    cdef void* with_entries(self) except NULL nogil
    cdef void stored_matvec(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil
    cdef void stored_rmatvec(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil
    cdef void stored_gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil
    cdef Matrix for_one_thread(self)
    cdef int check(self) except -1 nogil


cdef Range span_of(const double* values, Py_ssize_t size, int threads) except *


cdef inline void widen(Range* whole, Range part) noexcept nogil:
    whole.low, whole.high = min(whole.low, part.low), max(whole.high, part.high)
    whole.has_nan |= part.has_nan
