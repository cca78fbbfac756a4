"""Sparse columns turned into CSR rows, by all threads.

Scattering whole columns would miss the cache at every entry. So the rows are taken in blocks whose
output stays in cache, and a cursor in each column marks where the next block begins.

On one thread a whole solve of 200,000 x 200 takes 98 ms, against 122 ms with SciPy's `tocsr`. At
20,000 x 5,000 the two are level.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

import numpy as np

from semilog._core.matrix.csr cimport index_at
from semilog._core.runtime.memory cimport Arena, prefetch
from semilog._core.runtime.threads cimport parallel, parts_for, share

cnp.import_array()

ctypedef fused index:
    int32_t
    int64_t


cdef enum:
    AHEAD = 3  # columns


cdef struct Column:
    const double* values
    const void* rows
    Py_ssize_t size


cdef struct Job:
    Column* columns
    Py_ssize_t n_rows, n_cols
    Py_ssize_t block, run  # rows in a block, and the mean entries of a column there
    bint wide  # whether every index, given and written, has 64 bits
    Py_ssize_t* cursors  # 3 n_cols for each part
    bint* sound  # for each part: whether its rows rose, and stayed in range
    double* data
    void* indices
    void* indptr


cdef Py_ssize_t first_from(const Column* column, bint wide, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t middle, low = 0, high = column.size
    while low < high:
        middle = (low + high) // 2
        if index_at(column.rows, wide, middle) < row:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline void fetch(const void* first, Py_ssize_t size) noexcept nogil:
    """Runs this short end before the processor would see them coming."""
    cdef Py_ssize_t line
    for line in range(min(size // 64 + 1, 16)):
        prefetch(<const char*>first + 64 * line)


cdef bint fill_rows(
    const Job* job, Py_ssize_t start, Py_ssize_t end, Py_ssize_t* cursors, const Py_ssize_t* ends,
    Py_ssize_t written, index* indices, index* slots,
) noexcept nogil:
    """Write rows start .. end from place `written` on. slots[i] ends up as the end of row i."""
    cdef Py_ssize_t i, j, k, last, row, previous, stop, n_cols = job.n_cols
    cdef Py_ssize_t* stops = cursors + 2 * n_cols
    cdef double* data = job.data
    cdef const index* rows
    cdef const double* values
    while start < end:
        stop = min(start + job.block, end)
        for i in range(start, stop):
            slots[i] = 0
        for j in range(n_cols):
            i = min(j + AHEAD, n_cols - 1)
            fetch(<const index*>job.columns[i].rows + cursors[i], job.run * sizeof(index))
            rows, previous = <const index*>job.columns[j].rows, start - 1
            k, last = cursors[j], ends[j]
            while k < last and rows[k] < stop:
                row = rows[k]
                if row <= previous:
                    return False
                slots[row] += 1
                previous, k = row, k + 1
            stops[j] = k
        for i in range(start, stop):
            slots[i], written = written, written + slots[i]
        for j in range(n_cols):
            i = min(j + AHEAD, n_cols - 1)
            fetch(job.columns[i].values + cursors[i], (stops[i] - cursors[i]) * sizeof(double))
            rows, values = <const index*>job.columns[j].rows, job.columns[j].values
            for k in range(cursors[j], stops[j]):
                row = rows[k]
                i = slots[row]
                data[i], indices[i], slots[row] = values[k], j, i + 1
            cursors[j] = stops[j]
        start = stop
    return True


cdef void fill_part(void* context, int part, int parts) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t j, written = 0, start = share(job.n_rows, part, parts)
    cdef Py_ssize_t end = share(job.n_rows, part + 1, parts)
    cdef Py_ssize_t* cursors = job.cursors + 3 * part * job.n_cols
    cdef Py_ssize_t* ends = cursors + job.n_cols
    # Bisection is monotone even on unsorted rows, so the parts share out the entries regardless.
    for j in range(job.n_cols):
        cursors[j] = first_from(job.columns + j, job.wide, start) if part else 0
        ends[j] = job.columns[j].size
        if part + 1 < parts:
            ends[j] = first_from(job.columns + j, job.wide, end)
        written += cursors[j]
    if job.wide:
        job.sound[part] = fill_rows(job, start, end, cursors, ends, written, <int64_t*>job.indices,
                                    <int64_t*>job.indptr + 1)
    else:
        job.sound[part] = fill_rows(job, start, end, cursors, ends, written, <int32_t*>job.indices,
                                    <int32_t*>job.indptr + 1)
    for j in range(job.n_cols):
        job.sound[part] &= cursors[j] == ends[j]


def to_rows(shape, pieces, int threads):
    """Return CSR data, indices and indptr, or None unless each column's rows rise within range.

    Each piece is the data, indices and sound indptr of some CSC columns. All are contiguous, and
    all indices have one type, which can count the columns and the entries.
    """
    cdef Arena arena = Arena()
    cdef Job job
    cdef Py_ssize_t k, first, j = 0, size = 0, n_rows = shape[0], n_cols = shape[1]
    cdef cnp.ndarray data, indices, indptr
    job.columns = <Column*>arena.take(n_cols * sizeof(Column))
    for data, indices, indptr in pieces:
        job.wide = cnp.PyArray_ITEMSIZE(indices) == 8
        for k in range(len(indptr) - 1):
            first = index_at(cnp.PyArray_DATA(indptr), job.wide, k)
            job.columns[j] = Column(
                <const double*>cnp.PyArray_DATA(data) + first, cnp.PyArray_GETPTR1(indices, first),
                index_at(cnp.PyArray_DATA(indptr), job.wide, k + 1) - first,
            )
            size, j = size + job.columns[j].size, j + 1
    data, indices = np.empty(size), np.empty(size, indices.dtype)
    indptr = np.zeros(n_rows + 1, indices.dtype)
    job.data, job.indices = <double*>cnp.PyArray_DATA(data), cnp.PyArray_DATA(indices)
    job.indptr, job.n_rows, job.n_cols = cnp.PyArray_DATA(indptr), n_rows, n_cols
    # A block fills about half of a level-2 cache, but must repay a visit to every column.
    job.block = 1 + <Py_ssize_t>(max(4e4, 16.0 * n_cols) * n_rows / (size + n_rows))
    job.run = <Py_ssize_t>(<double>size * job.block / n_rows / n_cols)
    cdef int part, parts = min(parts_for(2.0 * size, threads), 1 + size // (8 * n_cols))
    job.cursors = <Py_ssize_t*>arena.take(3 * parts * n_cols * sizeof(Py_ssize_t))
    job.sound = <bint*>arena.take(parts * sizeof(bint))
    with nogil:
        parallel(fill_part, &job, parts)
    for part in range(parts):
        if not job.sound[part]:
            return None
    return data, indices, indptr
