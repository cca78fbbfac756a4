"""Rows of a sparse Hessian, scaled to a unit diagonal, formed one at a time and never stored.

It keeps a float32 copy of the scaled entries of the chosen columns, which are at most 1.
"""

cimport cython
from libc.limits cimport UINT_MAX
from libc.math cimport fabsf, sqrt
from libc.string cimport memset

from semilog._core.runtime.abi cimport NEIGHBOURS, Csr
from semilog._core.matrix.csr cimport CsrMatrix, index_at
from semilog._core.runtime.memory cimport Arena, prefetch
from semilog._core.objective.objective cimport Objective
from semilog._core.objective.row_term cimport RowTerm
from semilog._core.objective.term cimport Term

# Of a column's average square. Entries below it, as most are where weights vary, are left out.
cdef const double SLIGHT = 0.15


cdef enum:
    AHEAD = 8  # entries that are fetched before their turn, since a column's rows lie far apart
    RUN = 32  # columns that are skipped together if none is strong
    DENSE_SHARE = 20  # a row with an addition for so many columns is quicker to scan than retrace


cdef inline void offer(Entry* best, int column, float correlation) noexcept nogil:
    """`best` keeps the NEIGHBOURS - 1 strongest so far, strongest first."""
    cdef float strength = fabsf(correlation)
    cdef int a = NEIGHBOURS - 2
    if strength > best[a].value:
        while a > 0 and strength > best[a - 1].value:
            best[a], a = best[a - 1], a - 1
        best[a] = Entry(column, strength)


@cython.final
cdef class Correlations:
    """It can be used only if `capacity` is not 0. Terms with a diagonal Hessian are left out."""

    def __cinit__(self, Objective objective not None):
        cdef Term term
        self.objective, self.p = objective, objective.p
        if isinstance(objective.model.matrix, CsrMatrix):
            for term in objective.all_terms:
                if term is objective.data or term.bandwidth:
                    self.capacity += term.matrix.data.size + term.n_rows + 1
                    self.pairs += (<CsrMatrix?>term.matrix).pairs
        if max(self.capacity, 2 * NEIGHBOURS * self.p) > UINT_MAX:
            self.capacity = 0

    cdef int gather(self, const double* scale, Arena arena) except -1 nogil:
        """Take the Hessian at the point last evaluated, on the columns whose `scale` is not 0."""
        cdef Py_ssize_t j, k
        if not self.starts:
            self.entries = <Entry*>arena.take(self.capacity * sizeof(Entry))
            self.places = <unsigned*>arena.take((self.capacity + AHEAD) * sizeof(unsigned))
            self.starts = <Py_ssize_t*>arena.take((self.p + 3) * sizeof(Py_ssize_t))
        self.size = 0
        for k in range(self.objective.n_terms):
            if k == 0 or (<Term>self.objective.terms[k]).bandwidth:
                self.append(<RowTerm>self.objective.terms[k], scale)
        # A counting sort, in which the row markers make a column of their own before the first.
        cdef Py_ssize_t* starts = self.starts
        memset(starts, 0, (self.p + 3) * sizeof(Py_ssize_t))
        for k in range(self.size):
            starts[self.entries[k].column + 2] += 1
        for j in range(self.p + 1):
            starts[j + 1] += starts[j]
        for k in range(self.size):
            j = self.entries[k].column + 1
            self.places[starts[j]] = k
            starts[j] += 1
        memset(self.places + self.size, 0, AHEAD * sizeof(unsigned))
        return 0

    cdef void append(self, RowTerm term, const double* scale) noexcept nogil:
        cdef Csr csr = (<CsrMatrix>term.matrix).csr
        cdef Py_ssize_t i, j, k, first, size = self.size
        cdef Entry* entries = self.entries
        cdef double root, value, least = SLIGHT * self.p / self.capacity
        for i in range(term.n_rows):
            root, first = sqrt(term.curvature[i]), size
            entries[size] = Entry(-1, 0)
            size += 1
            for k in range(
                index_at(csr.indptr, csr.wide, i), index_at(csr.indptr, csr.wide, i + 1)
            ):
                j = index_at(csr.indices, csr.wide, k)
                value = root * csr.data[k] * scale[j]
                entries[size] = Entry(j, value)
                size += value * value > least
            if size <= first + 2:  # a lone entry correlates nothing
                size = first
        self.size = size

    cdef Py_ssize_t add_row(self, Py_ssize_t j, float* row) noexcept nogil:
        """Add the correlations of column j with the columns before it; count the additions.

        `row` is p + RUN zeros.
        """
        cdef Py_ssize_t k, additions = 0
        cdef const Entry* entry
        cdef float factor
        for k in range(self.starts[j], self.starts[j + 1]):
            prefetch(self.entries + self.places[k + AHEAD])
            entry = self.entries + self.places[k]
            factor, entry = entry.value, entry - 1
            while entry.column >= 0:
                row[entry.column] += factor * entry.value
                entry, additions = entry - 1, additions + 1
        return additions

    cdef void clear_row(
        self, Py_ssize_t j, Py_ssize_t additions, float* row, Entry* best
    ) noexcept nogil:
        """Undo `add_row`, first offering what it wrote to `best` unless that is NULL."""
        cdef Py_ssize_t b, k, run
        cdef const Entry* entry
        cdef float weakest
        cdef int stronger
        if DENSE_SHARE * additions > j:
            if best:  # near columns are often strongest, so they go first
                for run in range(j // RUN, -1, -1):
                    k = run * RUN
                    weakest, stronger = best[NEIGHBOURS - 2].value, False
                    for b in range(k, k + RUN):
                        stronger |= fabsf(row[b]) > weakest
                    if stronger:
                        for b in range(k, k + RUN):
                            offer(best, b, row[b])
            memset(row, 0, j * sizeof(float))
            return
        for k in range(self.starts[j], self.starts[j + 1]):
            entry = self.entries + self.places[k] - 1
            while entry.column >= 0:
                if best:
                    offer(best, entry.column, row[entry.column])
                row[entry.column], entry = 0, entry - 1
