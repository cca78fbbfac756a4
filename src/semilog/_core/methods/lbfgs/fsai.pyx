"""A sparse approximate inverse of H, for a sparse X whose H is too large to factor.

Each column is regressed on the few earlier columns most correlated with it. The scaled residuals
are nearly orthogonal, so for the triangular matrix G of the regressions

    G H G' is about I,    and inverse(H) about G' G

(a factorised sparse approximate inverse; Kolotilina and Yeremin, 1993). Only the small Gram matrix
of each column's neighbours is kept, so when a coefficient joins or leaves a bound only the
regressions that use it are redone.
"""

cimport cython
from libc.math cimport INFINITY
from libc.string cimport memcmp, memset

from semilog._core.runtime.abi cimport NEIGHBOUR_PAIRS, NEIGHBOURS
from semilog._core.methods.lbfgs.correlations cimport Correlations, Entry
from semilog._core.runtime.costs cimport (
    BETWEEN_POLLS, fsai_apply_cost, fsai_build_cost, fsai_regress_cost,
)
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, fill
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.threads cimport now, parallel, parts_for, poll, share

cdef const double DAMPING = 0.01  # without it, steps overshoot too many bounds


cdef enum:
    RUN = 64  # columns that a thread takes in turn, or that are compared at once
    ROW_PADDING = 48  # floats past a row of H, which is cleared in runs, and past its cache line
    RESULT_PADDING = 16  # doubles past a thread's result: its norm, and then a cache line
    MOST_APPLIERS = 4  # threads, each of which has a p-sized result to clear and merge
    MOST_ROUNDS = 1000000


cdef void apply_task(void* context, int part, int parts) noexcept nogil:
    (<Fsai>context).apply_part(part, parts)


cdef void sweep_task(void* context, int part, int parts) noexcept nogil:
    (<Fsai>context).sweep_part(part, parts)


cdef void regress_task(void* context, int part, int parts) noexcept nogil:
    regress_part(<Fsai>context, part, parts)


cdef inline void regress_part(Fsai self, int part, int parts) noexcept nogil:
    cdef Py_ssize_t first = share(self.n_changed, part, parts)
    kernels.regress(self.grams, self.neighbours, self.free, DAMPING, self.changed + first,
                    share(self.n_changed, part + 1, parts) - first, self.factor)


@cython.final
cdef class Fsai:
    """Column p stands for no neighbour; it is never free."""

    def __cinit__(self, Objective objective not None, Arena arena not None):
        self.objective, self.arena, self.p = objective, arena, objective.p
        self.correlations = Correlations(objective)

    cdef double cost(self, double free_share) noexcept nogil:
        """Of `build`, when this share of the columns is free."""
        if self.correlations.capacity == 0:
            return INFINITY
        return fsai_build_cost(&self.objective.size, self.correlations.pairs, free_share)

    cdef int allocate(self) except -1 nogil:
        cdef Py_ssize_t p = self.p
        self.parts = parts_for(self.cost(1), self.objective.threads)
        self.neighbours = <int*>self.arena.take(p * NEIGHBOURS * sizeof(int))
        self.users = <int*>self.arena.take(p * NEIGHBOURS * sizeof(int))
        self.user_starts = <Py_ssize_t*>self.arena.take((p + 3) * sizeof(Py_ssize_t))
        self.grams = <float*>self.arena.take(p * NEIGHBOUR_PAIRS * sizeof(float))
        self.factor = <float*>self.arena.take(p * NEIGHBOURS * sizeof(float))
        self.changed = <int*>self.arena.take(p * sizeof(int))
        self.listed = <int*>self.arena.take(p * sizeof(int))
        self.dirty = <bint*>self.arena.take(p * sizeof(bint))
        self.free = self.arena.doubles(p + 1)
        self.scaled = self.arena.doubles(p + 1)
        self.results = self.arena.doubles(self.parts * (p + RESULT_PADDING))
        self.rows = <float*>self.arena.take(self.parts * (p + ROW_PADDING) * sizeof(float))
        memset(self.rows, 0, self.parts * (p + ROW_PADDING) * sizeof(float))
        return 0

    cdef int build(self, const double* root, const double* free) except -1 nogil:
        """Choose neighbours among the free columns. `root` is 1 / sqrt(diag H)."""
        cdef Py_ssize_t j
        if not self.rows:
            self.allocate()
        for j in range(self.p):
            self.scaled[j], self.free[j], self.dirty[j] = root[j] * free[j], -1, False
        self.free[self.p] = self.scaled[self.p] = 0
        self.correlations.gather(self.scaled, self.arena)
        self.sweep(True)
        self.list_users()
        memset(self.grams, 0, self.p * NEIGHBOUR_PAIRS * sizeof(float))
        return self.sweep(False)

    cdef int sweep(self, bint choosing) except -1 nogil:
        """Form each row of H in turn: once to choose neighbours, and once for their Grams."""
        cdef double polls = self.cost(1) / (2 * BETWEEN_POLLS * self.parts)  # it is one of two
        cdef int round, rounds = 1 + <int>min(polls, <double>MOST_ROUNDS)
        self.choosing = choosing
        for round in range(rounds):
            self.first, self.last = share(self.p, round, rounds), share(self.p, round + 1, rounds)
            parallel(sweep_task, <void*>self, self.parts)
            poll(&self.objective.watch, now())
        return 0

    cdef void sweep_part(self, int part, int parts) noexcept nogil:
        cdef float* row = self.rows + part * (self.p + ROW_PADDING)
        cdef Py_ssize_t j, k, user, additions
        cdef const int* chosen
        cdef float* gram
        cdef int a, b
        for j in range(self.first, self.last):
            if j // RUN % parts != part:
                continue
            additions = self.correlations.add_row(j, row)
            if self.choosing:
                self.choose(j, additions, row)
            elif additions:
                for k in range(self.user_starts[j], self.user_starts[j + 1]):
                    user, a = self.users[k] // NEIGHBOURS, self.users[k] % NEIGHBOURS
                    chosen = self.neighbours + user * NEIGHBOURS
                    gram = self.grams + user * NEIGHBOUR_PAIRS + a * (a + 1) // 2
                    for b in range(a):
                        gram[b] = row[chosen[b]]
                self.correlations.clear_row(j, additions, row, NULL)

    cdef void choose(self, Py_ssize_t j, Py_ssize_t additions, float* row) noexcept nogil:
        """Keep the strongest candidates in order of column, then j, so that each one's part of
        the Gram matrix lies in its own row of H."""
        cdef int* chosen = self.neighbours + j * NEIGHBOURS
        cdef Entry best[NEIGHBOURS]
        cdef int a, b
        for a in range(NEIGHBOURS):
            best[a] = Entry(self.p, 0)
        self.correlations.clear_row(j, additions, row, best)
        for a in range(NEIGHBOURS - 1):
            b = a
            while b > 0 and chosen[b - 1] > best[a].column:
                chosen[b], b = chosen[b - 1], b - 1
            chosen[b] = best[a].column
        chosen[NEIGHBOURS - 1] = j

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

    cdef void note_users(self, Py_ssize_t j, const double* free) noexcept nogil:
        """List, once each, the free columns whose regressions use column j."""
        cdef Py_ssize_t k, user
        for k in range(self.user_starts[j], self.user_starts[j + 1]):
            user = self.users[k] // NEIGHBOURS
            if free[user] > 0 and not self.dirty[user]:
                self.changed[self.n_changed], self.dirty[user] = user, True
                self.n_changed += 1

    cdef void restrict(self, const double* free) noexcept nogil:
        """Approximate the inverse of H + DAMPING diag(H) on the columns whose `free` is 1."""
        cdef Py_ssize_t j, run, first, last, n_listed = 0
        cdef int* listed = self.listed
        cdef bint moved = False
        self.n_changed = 0
        for run in range((self.p + RUN - 1) // RUN):
            first, last = run * RUN, min((run + 1) * RUN, self.p)
            if memcmp(free + first, self.free + first, (last - first) * sizeof(double)):
                for j in range(first, last):
                    if free[j] != self.free[j]:
                        self.free[j], moved = free[j], True
                        self.note_users(j, free)
        if not moved:
            return
        for j in range(self.p):
            listed[n_listed] = j
            n_listed += free[j] > 0
        self.n_listed = n_listed
        for j in range(self.n_changed):
            self.dirty[self.changed[j]] = False
        cdef int parts = parts_for(fsai_regress_cost(self.n_changed), self.parts)
        parallel(regress_task, <void*>self, parts)

    cdef double apply(self, const double* root, const double* v, double* out) noexcept nogil:
        """Return v' M v, and unless `out` is NULL write M v, for M = root G' G root."""
        cdef int part, parts = parts_for(
            fsai_apply_cost(self.n_listed), min(self.parts, <int>MOST_APPLIERS)
        )
        cdef Py_ssize_t stride = self.p + RESULT_PADDING
        cdef double norm = 0
        kernels.multiply(1, v, root, self.scaled, self.p)
        self.transposing = out != NULL
        parallel(apply_task, <void*>self, parts)
        for part in range(parts):
            norm += self.results[part * stride + self.p + 1]
        if out:
            kernels.multiply(1, self.results, root, out, self.p)
            for part in range(1, parts):
                kernels.axpy(1, self.results + part * stride, root, out, self.p)
        return norm

    cdef void apply_part(self, int part, int parts) noexcept nogil:
        """Its result has p + 1 values, and then its share of the norm."""
        cdef const double* scaled = self.scaled
        cdef double* result = self.results + part * (self.p + RESULT_PADDING)
        cdef const int* chosen
        cdef const float* row
        cdef double residual, other, norm = 0
        cdef Py_ssize_t j, k
        cdef int a
        if self.transposing:
            fill(result, 0, self.p + 1)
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
