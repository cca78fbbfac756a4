"""A sparse approximate inverse of H, for a sparse X whose H is too large to factor.

Each column is regressed on the few earlier columns most correlated with it. The scaled residuals
are nearly orthogonal, so the matrix G of the regressions has G' G close to the inverse of H (a
factorised sparse approximate inverse, or Vecchia approximation). Only the small Gram matrix of each
column's neighbours is kept, so when a coefficient joins or leaves a bound only the regressions that
use it are redone.
"""

cimport cython
from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from semilog._core.abi cimport NEIGHBOUR_PAIRS, NEIGHBOURS
from semilog._core.dispatch cimport kernels
from semilog._core.matrix cimport CsrMatrix, index_at
from semilog._core.memory cimport Arena, fill
from semilog._core.objective cimport Objective
from semilog._core.term cimport RowTerm
from semilog._core.threads cimport now, parallel, parts_for, poll, share


cdef struct Best:
    # The strongest correlations so far, strongest first.
    double[NEIGHBOURS] strength
    int[NEIGHBOURS] column


cdef inline void offer(Best* best, double strength, int column) noexcept nogil:
    cdef int k = NEIGHBOURS - 2
    if strength > best.strength[k]:
        while k > 0 and strength > best.strength[k - 1]:
            best.strength[k], best.column[k] = best.strength[k - 1], best.column[k - 1]
            k -= 1
        best.strength[k], best.column[k] = strength, column


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)


cdef inline void fetch_row(const Transpose* columns, Py_ssize_t later, Py_ssize_t next) noexcept nogil:
    cdef int size = 8 if columns.csr.wide else 4
    cdef Py_ssize_t first = index_at(columns.csr.indptr, columns.csr.wide, next)
    __builtin_prefetch(<const char*>columns.csr.indptr + later * size)
    __builtin_prefetch(columns.curvature + later)
    __builtin_prefetch(<const char*>columns.csr.indices + first * size)
    __builtin_prefetch(columns.csr.data + first)
    __builtin_prefetch(columns.csr.data + first + 8)


cdef void apply_task(void* context, int part, int parts) noexcept nogil:
    (<Neighbours>context).apply_part(part, parts)


cdef void sweep_task(void* context, int part, int parts) noexcept nogil:
    (<Neighbours>context).sweep_part(part, parts)


cdef void regress_task(void* context, int part, int parts) noexcept nogil:
    regress_part(<Neighbours>context, part, parts)


cdef inline void regress_part(Neighbours self, int part, int parts) noexcept nogil:
    cdef Py_ssize_t first = share(self.n_changed, part, parts)
    kernels.regress(self.grams, self.neighbours, self.free, self.damping, self.changed + first,
                    share(self.n_changed, part + 1, parts) - first, self.factor)


@cython.final
cdef class Neighbours:
    """Column p stands for no neighbour; it is never free."""

    def __cinit__(self, Objective objective not None, Arena arena not None):
        self.objective, self.arena, self.p = objective, arena, objective.p
        if isinstance(objective.model.matrix, CsrMatrix) and max(objective.n_rows, 16 * self.p) < 2e9:
            # The prior adds only to the diagonal, which is given.
            for term in (objective.data, objective.penalty):
                if term is not None:
                    self.columns[self.n_matrices].csr = (<CsrMatrix>(<RowTerm>term).matrix).csr
                    self.columns[self.n_matrices].curvature = (<RowTerm>term).curvature
                    self.n_matrices += 1

    cdef double cost(self) noexcept nogil:
        if self.n_matrices == 0:
            return INFINITY
        return 1.5 * (<CsrMatrix>self.objective.model.matrix).pairs + 1e3 * self.p + (
            4 * self.objective.pass_cost
        )

    cdef int allocate(self) except -1 nogil:
        cdef Py_ssize_t p = self.p
        self.transpose(&self.columns[0], self.objective.data.n_rows)
        if self.n_matrices > 1:
            self.transpose(&self.columns[1], self.objective.penalty.n_rows)
        self.parts = parts_for(self.cost(), self.objective.threads)
        self.neighbours = <int*>self.arena.take(p * NEIGHBOURS * sizeof(int))
        self.users = <int*>self.arena.take(p * NEIGHBOURS * sizeof(int))
        self.user_starts = <Py_ssize_t*>self.arena.take((p + 3) * sizeof(Py_ssize_t))
        self.grams = <float*>self.arena.take(p * NEIGHBOUR_PAIRS * sizeof(float))
        self.factor = <float*>self.arena.take(p * NEIGHBOURS * sizeof(float))
        self.changed = <int*>self.arena.take(p * sizeof(int))
        self.listed = <int*>self.arena.take(p * sizeof(int))
        self.dirty = <bint*>self.arena.take(p * sizeof(bint))
        self.weight, self.free = self.arena.doubles(p + 1), self.arena.doubles(p + 1)
        self.scaled, self.results = self.arena.doubles(p + 1), self.arena.doubles(self.parts * (p + 16))
        self.rows = self.arena.doubles(self.parts * (p + 8))
        fill(self.rows, 0, self.parts * (p + 8))
        return 0

    cdef int transpose(self, Transpose* columns, Py_ssize_t n_rows) except -1 nogil:
        cdef Csr csr = columns.csr
        cdef Py_ssize_t i, j, k, first, size = index_at(csr.indptr, csr.wide, n_rows)
        cdef Py_ssize_t* starts = <Py_ssize_t*>self.arena.take((self.p + 2) * sizeof(Py_ssize_t))
        cdef Entry* entries = <Entry*>self.arena.take(size * sizeof(Entry))
        memset(starts, 0, (self.p + 2) * sizeof(Py_ssize_t))
        for k in range(size):
            starts[index_at(csr.indices, csr.wide, k) + 2] += 1
        for j in range(self.p):
            starts[j + 2] += starts[j + 1]
        for i in range(n_rows):
            first = index_at(csr.indptr, csr.wide, i)
            for k in range(first, index_at(csr.indptr, csr.wide, i + 1)):
                j = index_at(csr.indices, csr.wide, k)
                entries[starts[j + 1]] = Entry(i, k - first)
                starts[j + 1] += 1
        columns.starts, columns.entries = starts, entries
        return 0

    cdef int build(self, const double* root, const double* free) except -1 nogil:
        """Choose neighbours among the free columns. `root` is 1 / sqrt(diag H)."""
        cdef Py_ssize_t j
        if not self.rows:
            self.allocate()
        for j in range(self.p):
            self.weight[j], self.free[j] = root[j] * free[j], -1
        self.weight[self.p] = self.free[self.p] = self.scaled[self.p] = 0
        self.sweep(True)
        self.list_users()
        memset(self.grams, 0, self.p * NEIGHBOUR_PAIRS * sizeof(float))
        return self.sweep(False)

    cdef int sweep(self, bint choosing) except -1 nogil:
        """Form each row of H in turn: once to choose neighbours, and once for their Grams."""
        cdef int round, rounds = 1 + <int>min(self.cost() / (2e8 * self.parts), 1e6)
        self.choosing = choosing
        for round in range(rounds):
            self.first, self.last = share(self.p, round, rounds), share(self.p, round + 1, rounds)
            parallel(sweep_task, <void*>self, self.parts)
            poll(&self.objective.watch, now())
        return 0

    cdef void sweep_part(self, int part, int parts) noexcept nogil:
        cdef double* row = self.rows + part * (self.p + 8)
        cdef Py_ssize_t j, k, user, pairs
        cdef int a, b, column
        cdef int* chosen
        cdef float* gram
        cdef Best best
        for j in range(self.first, self.last):
            if j // 64 % parts != part:
                continue
            pairs = self.add_row(j, row) if self.weight[j] else 0
            if self.choosing:
                for a in range(NEIGHBOURS):
                    best.strength[a], best.column[a] = 0, self.p
                self.drain_row(j, pairs, row, &best)
                chosen = self.neighbours + j * NEIGHBOURS
                for a in range(NEIGHBOURS - 1):  # in order, so that each needs only earlier ones
                    b, column = a, best.column[a]
                    while b > 0 and chosen[b - 1] > column:
                        chosen[b], b = chosen[b - 1], b - 1
                    chosen[b] = column
                chosen[NEIGHBOURS - 1] = j
            elif pairs:
                for k in range(self.user_starts[j], self.user_starts[j + 1]):
                    user, a = self.users[k] // NEIGHBOURS, self.users[k] % NEIGHBOURS
                    chosen = self.neighbours + user * NEIGHBOURS
                    gram = self.grams + user * NEIGHBOUR_PAIRS + a * (a + 1) // 2
                    for b in range(a):
                        gram[b] = row[chosen[b]] * self.weight[chosen[b]] * self.weight[j]
                self.drain_row(j, pairs, row, NULL)

    cdef Py_ssize_t add_row(self, Py_ssize_t j, double* row) noexcept nogil:
        """row[:j] += H[j, :j], returning the number of additions."""
        cdef Py_ssize_t e, k, first, pairs = 0
        cdef Transpose columns
        cdef Entry entry
        cdef double factor
        cdef int m
        for m in range(self.n_matrices):
            columns = self.columns[m]
            for e in range(columns.starts[j], columns.starts[j + 1]):
                if e + 8 < columns.starts[self.p]:  # the rows of a column lie far apart
                    fetch_row(&columns, columns.entries[e + 8].row, columns.entries[e + 4].row)
                entry = columns.entries[e]
                first = index_at(columns.csr.indptr, columns.csr.wide, entry.row)
                factor = columns.curvature[entry.row] * columns.csr.data[first + entry.offset]
                for k in range(first, first + entry.offset):
                    row[index_at(columns.csr.indices, columns.csr.wide, k)] += (
                        factor * columns.csr.data[k]
                    )
                pairs += entry.offset
        return pairs

    cdef void drain_row(self, Py_ssize_t j, Py_ssize_t pairs, double* row, void* best) noexcept nogil:
        """Clear what `add_row` wrote, offering it to `best` unless that is NULL."""
        cdef Py_ssize_t b, e, k, first
        cdef Transpose columns
        cdef int m
        if pairs * (4 if best else 16) > j:
            for b in range(j - 1, -1 if best else j, -1):  # near columns are often the strongest
                offer(<Best*>best, fabs(row[b]) * self.weight[b], b)
            fill(row, 0, j)
            return
        for m in range(self.n_matrices if pairs else 0):
            columns = self.columns[m]
            for e in range(columns.starts[j], columns.starts[j + 1]):
                first = index_at(columns.csr.indptr, columns.csr.wide, columns.entries[e].row)
                for k in range(first, first + columns.entries[e].offset):
                    b = index_at(columns.csr.indices, columns.csr.wide, k)
                    if best:
                        offer(<Best*>best, fabs(row[b]) * self.weight[b], b)
                    row[b] = 0

    cdef void list_users(self) noexcept nogil:
        """For each column, the slots of `neighbours` that name it."""
        cdef Py_ssize_t j, slot
        cdef Py_ssize_t* starts = self.user_starts
        memset(starts, 0, (self.p + 3) * sizeof(Py_ssize_t))
        for slot in range(self.p * NEIGHBOURS):
            starts[self.neighbours[slot] + 2] += 1
        for j in range(self.p + 1):
            starts[j + 2] += starts[j + 1]
        for slot in range(self.p * NEIGHBOURS):
            j = self.neighbours[slot]
            self.users[starts[j + 1]] = slot
            starts[j + 1] += 1

    cdef void restrict(self, const double* free, double damping) noexcept nogil:
        """Approximate the inverse of H + damping diag(H) on the columns whose `free` is 1."""
        cdef Py_ssize_t j, k
        for j in range(self.p):
            self.dirty[j] = damping != self.damping
        for j in range(self.p):
            if free[j] != self.free[j]:
                self.free[j] = free[j]
                for k in range(self.user_starts[j], self.user_starts[j + 1]):
                    self.dirty[self.users[k] // NEIGHBOURS] = True
        self.n_changed, self.n_listed, self.damping = 0, 0, damping
        for j in range(self.p):
            self.changed[self.n_changed] = self.listed[self.n_listed] = j
            self.n_changed += self.dirty[j] & (free[j] != 0)
            self.n_listed += free[j] != 0
        parallel(regress_task, <void*>self, parts_for(100.0 * self.n_changed, self.parts))

    cdef double apply(self, const double* root, const double* v, double* out) noexcept nogil:
        """Return v' M v, and unless `out` is NULL write M v, for M = root G' G root."""
        cdef int part, parts = parts_for(15.0 * self.n_listed, min(self.parts, 4))
        cdef Py_ssize_t j, stride = self.p + 16
        cdef double norm = 0
        for j in range(self.p):
            self.scaled[j] = v[j] * root[j]
        self.transposing = out != NULL
        parallel(apply_task, <void*>self, parts)
        if out:
            fill(out, 0, self.p)
        for part in range(parts):
            norm += self.results[part * stride + self.p + 1]
            if out:
                kernels.axpy(1, self.results + part * stride, root, out, self.p)
        return norm

    cdef void apply_part(self, int part, int parts) noexcept nogil:
        """Its result has p + 1 values, and then its share of the norm."""
        cdef const double* scaled = self.scaled
        cdef double* result = self.results + part * (self.p + 16)
        cdef const int* chosen
        cdef const float* row
        cdef double residual, other, norm = 0
        cdef Py_ssize_t j, k
        cdef int a
        fill(result, 0, self.p + 1 if self.transposing else 0)
        for k in range(share(self.n_listed, part, parts), share(self.n_listed, part + 1, parts)):
            j = self.listed[k]
            chosen, row = self.neighbours + j * NEIGHBOURS, self.factor + j * NEIGHBOURS
            residual = other = 0
            for a in range(0, NEIGHBOURS, 2):
                residual += row[a] * scaled[chosen[a]]
                other += row[a + 1] * scaled[chosen[a + 1]]
            residual += other
            norm += residual * residual
            if self.transposing:
                for a in range(NEIGHBOURS):
                    result[chosen[a]] += row[a] * residual
        result[self.p + 1] = norm
