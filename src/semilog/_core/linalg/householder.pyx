"""Orthogonal transformations of the rows of a matrix, for a QR factor whose Q is never needed.

Each reflection first brings the largest entry of its column to the top, so that a heavy row does
not swamp light ones (Powell and Reid, 1969), and touches only rows with an entry in that column.
LAPACK does neither.
"""

from libc.math cimport fabs, hypot, sqrt

from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport copy, fill
from semilog._core.runtime.threads cimport Watch, now, poll


cdef Py_ssize_t largest_row(const Tableau* T, Py_ssize_t top, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t i, largest = top
    for i in range(top + 1, T.n_rows):
        if fabs(row_of(T, i)[j]) > fabs(row_of(T, largest)[j]):
            largest = i
    return largest


cdef double norm_in_units(
    const Tableau* T, Py_ssize_t top, Py_ssize_t j, double unit
) noexcept nogil:
    cdef double squares = 0
    cdef Py_ssize_t i
    for i in range(top, T.n_rows):
        if row_of(T, i)[j]:
            squares += (row_of(T, i)[j] / unit) ** 2
    return sqrt(squares)


cdef double column_norm(const Tableau* T, Py_ssize_t top, Py_ssize_t j) noexcept nogil:
    """Of column j from row `top` down."""
    if top == T.n_rows:
        return 0
    cdef double largest = fabs(row_of(T, largest_row(T, top, j))[j])
    return largest * norm_in_units(T, top, j, largest)


cdef void reflect(Tableau* T, Py_ssize_t top, Py_ssize_t j, Py_ssize_t first) noexcept nogil:
    """Make column j zero below row `top`. Columns before `first` are zero from `top` down."""
    cdef Py_ssize_t i, n = T.width - first
    cdef double* head = row_of(T, top)
    cdef double* row = row_of(T, largest_row(T, top, j))
    for i in range(first, T.width):
        head[i], row[i] = row[i], head[i]
    if head[j] == 0:
        return
    cdef double entry = head[j], norm = entry * norm_in_units(T, top, j, entry)
    cdef double weight = 1 + entry / norm, pivot = entry + norm
    copy(T.work, head + first, n)
    for i in range(top + 1, T.n_rows):
        row = row_of(T, i)
        if row[j]:
            kernels.axpy(row[j] / pivot, row + first, NULL, T.work, n)
    for i in range(top + 1, T.n_rows):
        row = row_of(T, i)
        if row[j]:
            kernels.axpy(-weight * (row[j] / pivot), T.work, NULL, row + first, n)
            row[j] = 0
    kernels.axpy(-weight, T.work, NULL, head + first, n)
    head[j] = -norm


cdef void rotate(Tableau* T, Py_ssize_t top, Py_ssize_t j) noexcept nogil:
    """Make column j zero in the row after `top`, by a Givens rotation of the two."""
    cdef double* upper = row_of(T, top)
    cdef double* lower = row_of(T, top + 1)
    cdef double norm = hypot(upper[j], lower[j])
    cdef double cosine = upper[j] / norm, sine = lower[j] / norm
    cdef Py_ssize_t k
    for k in range(T.width):
        upper[k], lower[k] = (
            cosine * upper[k] + sine * lower[k], cosine * lower[k] - sine * upper[k]
        )
    lower[j] = 0


cdef int compress(Tableau* T, Watch* watch) except -1 nogil:
    """Leave no more rows than columns."""
    cdef Py_ssize_t j
    if T.n_rows > T.width:
        for j in range(T.width):
            reflect(T, j, j, j)
        T.n_rows = T.width
        poll(watch, now())
    return 0


cdef double* append_row(Tableau* T, Watch* watch) except NULL nogil:
    """A new last row of zeros. T never holds more than width + FOLDED_ROWS."""
    if T.n_rows == T.width + FOLDED_ROWS:
        compress(T, watch)
    T.n_rows += 1
    fill(row_of(T, T.n_rows - 1), 0, T.width)
    return row_of(T, T.n_rows - 1)
