from semilog._core.runtime.threads cimport Watch


cdef enum:
    FOLDED_ROWS = 128  # appended between compressions: enough to pay for a sweep, and still cached


cdef struct Tableau:
    # A row-major matrix T that stands for T'T, so that its rows may be turned orthogonally.
    double* data
    Py_ssize_t n_rows
    Py_ssize_t width
    double* work  # one row


cdef inline double* row_of(const Tableau* T, Py_ssize_t i) noexcept nogil:
    return T.data + i * T.width


cdef double column_norm(const Tableau* T, Py_ssize_t top, Py_ssize_t j) noexcept nogil
cdef void reflect(Tableau* T, Py_ssize_t top, Py_ssize_t j, Py_ssize_t first) noexcept nogil
cdef void rotate(Tableau* T, Py_ssize_t top, Py_ssize_t j) noexcept nogil
cdef int compress(Tableau* T, Watch* watch) except -1 nogil
cdef double* append_row(Tableau* T, Watch* watch) except NULL nogil
