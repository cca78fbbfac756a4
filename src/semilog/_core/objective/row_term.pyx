"""A term that joins a row loss to a matrix, as the data, the prior and the quadratic penalty do.

Each question is one sweep over blocks of rows: a product with the block, work on its rows, and a
transposed product while the block is still in cache.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, sqrt
from libc.string cimport memset

from semilog._core.linalg.householder cimport Tableau, append_row
from semilog._core.matrix.base cimport Matrix
from semilog._core.matrix.csr cimport CsrMatrix, index_at
from semilog._core.matrix.sandwich cimport Sandwich
from semilog._core.objective.term cimport Flatness, Rounding, Survey, pool_flatness, pool_rounding
from semilog._core.runtime.abi cimport (
    MAGNITUDES, MOST_FALL, PATTERN, PLAIN, SQUARES, Band, Change, Csr, Entries, RowOutputs, Totals,
)
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, copy, fill
from semilog._core.runtime.threads cimport Watch, parallel, parts_for


cdef enum:
    TURNS = 8  # that each thread takes at X, since the cost of an entry varies along it
    ROWS_PER_SINGLETON = 1000  # with fewer rows of one entry, they are not worth a pass


cdef const double ROUNDINGS = 4  # in a prediction, as the meaning of converged has it
# A row whose Newton step promises this many times its loss would swamp the other residuals.
cdef const double ALL_BUT_LINEAR = 1e4


cdef void sweep_task(void* term, int part, int parts) noexcept nogil:
    (<RowTerm>term).sweep_part(part, parts)


@cython.no_gc
cdef class RowTerm(Term):
    cdef int prepare(self, Matrix matrix, Arena arena, int threads) except -1:
        cdef Py_ssize_t block = min(matrix.block, matrix.n_rows)
        cdef int k
        self.matrix = matrix.for_one_thread()
        self.sandwich = Sandwich.__new__(Sandwich, arena, threads)
        self.swept = <void*>self.matrix
        self.n_rows, self.bandwidth, self.best_ratio = matrix.n_rows, matrix.bandwidth, 1
        self.pass_cost, self.gram_cost = matrix.pass_cost, matrix.gram_cost
        self.precision = matrix.precision
        self.has_singletons = isinstance(matrix, CsrMatrix) and (
            ROWS_PER_SINGLETON * (<CsrMatrix>matrix).singletons >= matrix.n_rows
        )
        # Each extra thread has a p-sized sum to clear and merge.
        self.parts = <int>min(
            <double>parts_for(matrix.pass_cost, threads if matrix.threadable else 1),
            1 + sqrt(matrix.pass_cost / matrix.n_cols),
        )
        self.accepted, self.latest = arena.doubles(self.n_rows), arena.doubles(self.n_rows)
        self.curvature = arena.doubles(self.n_rows)
        self.part = <Part*>arena.take(self.parts * sizeof(Part))
        memset(self.part, 0, self.parts * sizeof(Part))
        for k in range(self.parts):
            self.part[k].factors = arena.doubles(block)
            self.part[k].scratch[0] = arena.doubles(block)
            self.part[k].scratch[1] = arena.doubles(block)
            self.part[k].counts = arena.doubles(matrix.n_cols)
            if k:
                self.part[k].sums = arena.doubles(matrix.n_cols)
        return 0

    cdef void narrow_to(self, void* matrix) noexcept nogil:
        self.swept = matrix if matrix else <void*>self.matrix

    cdef const double* predict(self, const double* theta, const double* base) except NULL nogil:
        """X theta + base, which lasts until the next sweep."""
        self.run(PREDICT, theta, base, NULL)
        return self.latest

    cdef int run(
        self, Sweep sweep, const double* vector, const double* second_vector, double* out
    ) except -1 nogil:
        """One pass over the rows. Part 0 adds straight to `out`, and the others follow in order."""
        cdef int k
        self.sweep, self.vector, self.second_vector = sweep, vector, second_vector
        self.part[0].sums = out
        parallel(sweep_task, <void*>self, self.parts)
        if out:
            for k in range(1, self.parts):
                kernels.axpy(1, self.part[k].sums, NULL, out, self.matrix.n_cols)
        return self.matrix.check()

    cdef void sweep_part(self, int k, int parts) noexcept nogil:
        cdef Part* part = &self.part[k]
        cdef int turn, n = parts * TURNS
        part.change, part.totals = Change(0, 0, 0), Totals(0, 0, 0, 0)
        part.rounding, part.flatness = Rounding(0, 0, 0), Flatness(0, 0, 0)
        if k:
            fill(part.sums, 0, self.matrix.n_cols)
        if self.sweep == SURVEY:
            fill(part.counts, self.matrix.full, self.matrix.n_cols)
        if parts == 1:
            self.sweep_rows(part, 0, self.n_rows)
            return
        for turn in range(TURNS):
            self.sweep_rows(part, (<Matrix>self.swept).split(turn * parts + k, n),
                            (<Matrix>self.swept).split(turn * parts + k + 1, n))

    cdef void sweep_rows(self, Part* part, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t stop
        cdef Entries entries
        cdef bint idle
        while start < end:
            stop = min(start + self.matrix.block, end)
            entries = self.sweep_block(part, start, stop)
            idle = self.sweep == MARK and not kernels.span(part.factors, stop - start).high
            if self.part[0].sums and not idle:
                (<Matrix>self.swept).rmatvec(start, stop, entries, part.factors, part.sums)
            start = stop

    cdef Entries sweep_block(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Fill `part.factors`, and say which transposed product they are for."""
        cdef Py_ssize_t n = stop - start
        cdef double* mu = self.latest + start
        cdef double* curvature = self.curvature + start
        cdef RowOutputs outputs = RowOutputs(NULL, part.factors, curvature, NULL)
        if self.sweep == EVALUATE or self.sweep == PREDICT:
            if self.second_vector:
                copy(mu, self.second_vector + start, n)
            else:
                fill(mu, 0, n)
            (<Matrix>self.swept).matvec(start, stop, self.vector, mu)
            if self.sweep == EVALUATE:
                kernels.row_loss(&self.rows, start, n, mu,
                                 self.accepted + start if self.has_accepted else NULL,
                                 &outputs, &part.change)
        elif self.sweep == PRODUCT:
            fill(part.factors, 0, n)
            (<Matrix>self.swept).matvec(start, stop, self.vector, part.factors)
            kernels.multiply(1, part.factors, curvature, part.factors, n)
        elif self.sweep == DIAGONAL:
            copy(part.factors, curvature, n)
            return SQUARES
        elif self.sweep == SURVEY:
            kernels.row_scale(&self.rows, start, n, part.factors, part.scratch[0], &part.totals)
            if not self.matrix.full:
                self.matrix.rmatvec(start, stop, PATTERN, part.scratch[0], part.counts)
            return MAGNITUDES if self.matrix.has_negatives else PLAIN
        elif self.sweep == ROUNDING:
            self.roundings(part, start, stop)
            return MAGNITUDES if self.matrix.has_negatives else PLAIN
        elif self.sweep == LINEARISE:
            self.linearise(part, start, stop)
        elif self.sweep == FLATNESS:
            self.moves(part, start, stop)
        else:
            self.falls(part, start, stop)
        return PLAIN

    cdef void at_accepted(self, Py_ssize_t start, Py_ssize_t stop, RowOutputs out) noexcept nogil:
        cdef Change unused = Change(0, 0, 0)
        kernels.row_loss(
            &self.rows, start, stop - start, self.accepted + start, NULL, &out, &unused
        )

    cdef void linearise(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t i, n = stop - start
        cdef double* mu = self.latest + start
        cdef double* curvature = self.curvature + start
        cdef RowOutputs outputs = RowOutputs(NULL, part.factors, curvature, NULL)
        kernels.multiply(self.best_ratio, self.rows.target + start, NULL, mu, n)
        if self.rows.weight:
            for i in range(n):
                mu[i] = mu[i] if self.rows.weight[start + i] > 0 else 0
        kernels.row_loss(&self.rows, start, n, mu, NULL, &outputs, &part.change)
        kernels.axpy(-1, mu, curvature, part.factors, n)
        if self.rows.base:
            kernels.axpy(1, self.rows.base + start, curvature, part.factors, n)

    cdef void falls(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef double* stiffness = part.scratch[0]
        cdef Py_ssize_t i
        cdef double fall
        self.at_accepted(start, stop, RowOutputs(NULL, NULL, NULL, stiffness))
        for i in range(stop - start):
            fall = (self.accepted[start + i] - self.latest[start + i]) * stiffness[i]
            part.change.fall = fall if fall > part.change.fall else part.change.fall
            part.factors[i] = fall > MOST_FALL

    cdef void roundings(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef double* errors = part.scratch[0]
        cdef double* effects = part.scratch[1]
        cdef Rounding found = Rounding(0, 0, 0)
        cdef double error, base, target, best, residual, largest = 0, squares = 0
        cdef Py_ssize_t i, n = stop - start
        self.at_accepted(start, stop, RowOutputs(NULL, part.factors, NULL, NULL))
        self.matrix.errors(start, stop, self.vector, errors)
        for i in range(n):
            effects[i] = 0
            if self.rows.weight and self.rows.weight[start + i] == 0:
                continue
            base = self.rows.base[start + i] if self.rows.base else 0
            target = self.rows.target[start + i]
            best = self.best_ratio * target
            error = ROUNDINGS * (errors[i] + DBL_EPSILON * (base + fabs(target)))
            found.second += 0.5 * self.curvature[start + i] * error * error
            residual = fabs(self.accepted[start + i] - best) - error
            if residual > 0:
                found.misfit = max(found.misfit, residual / fabs(best - base))
            part.factors[i] = fabs(part.factors[i])
            effects[i] = part.factors[i] * error
            largest = max(largest, effects[i])
        if largest > 0:  # their squares could overflow
            for i in range(n):
                squares += (effects[i] / largest) ** 2
        found.first = largest * sqrt(squares)
        pool_rounding(&part.rounding, found)

    cdef void moves(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef double* errors = part.scratch[0]
        cdef double* move = part.scratch[1]
        cdef Flatness* found = &part.flatness
        cdef Py_ssize_t i, n = stop - start
        self.at_accepted(start, stop, RowOutputs(NULL, part.factors, NULL, NULL))
        self.matrix.errors(start, stop, self.second_vector, errors)
        fill(move, 0, n)
        self.matrix.matvec(start, stop, self.vector, move)
        for i in range(n):
            if not self.curvature[start + i] > 0:
                found.slope += part.factors[i] * move[i]
                found.slope_error += fabs(part.factors[i]) * errors[i]
            elif move[i]:
                found.curved = max(found.curved, fabs(move[i]) / errors[i])

    cdef int survey(self, Survey* survey) except -1 nogil:
        cdef Py_ssize_t j, p = self.matrix.n_cols
        cdef double* counts = self.part[0].counts
        cdef double mass = 0, count = 0
        cdef int k
        self.run(SURVEY, NULL, NULL, survey.pull)
        for k in range(self.parts):
            survey.unit += self.part[k].totals.unit
            survey.intercept += self.part[k].totals.intercept
            survey.floor += self.part[k].totals.weight * self.least_loss
            mass += self.part[k].totals.mass
            if k:
                kernels.axpy(1, self.part[k].counts, NULL, counts, p)
        for j in range(p):
            count += counts[j]
        if count > 0:
            kernels.axpy(self.best_ratio * mass / count, counts, NULL, survey.share, p)
        self.has_accepted = False
        return 0

    cdef int evaluate(self, const double* theta, double* gradient, Change* change) except -1 nogil:
        cdef int k
        self.run(EVALUATE if theta else LINEARISE, theta, self.rows.base, gradient)
        for k in range(self.parts):
            change.value += self.part[k].change.value
            change.rise = max(change.rise, self.part[k].change.rise)
            change.fall = max(change.fall, self.part[k].change.fall)
        return 0

    cdef int accept(self) except -1 nogil:
        self.accepted, self.latest, self.has_accepted = self.latest, self.accepted, True
        return 0

    cdef double steepest_fall(self) except -1 nogil:
        cdef double fall = 0
        cdef int k
        self.run(MARK, NULL, NULL, NULL)
        for k in range(self.parts):
            fall = max(fall, self.part[k].change.fall)
        return fall

    cdef int mark_falling(self, double* out) except -1 nogil:
        return self.run(MARK, NULL, NULL, out)

    cdef int add_diagonal(self, double* out) except -1 nogil:
        return self.run(DIAGONAL, NULL, NULL, out)

    cdef int add_product(self, const double* v, double* out) except -1 nogil:
        return self.run(PRODUCT, v, NULL, out)

    cdef int add_hessian(self, Band* out, Matrix reordered, Watch* watch) except -1 nogil:
        if reordered is None:
            return self.sandwich.add(self.matrix, self.curvature, out, watch)
        return self.sandwich.add(reordered, self.curvature, out, watch)

    cdef int add_separable(self, double* curvature, double* stiffness) except -1 nogil:
        cdef double* own = self.part[0].scratch[0]
        cdef Py_ssize_t i, j, k, start = 0, stop
        if not self.has_singletons:
            return 0
        cdef Csr csr = (<CsrMatrix>self.matrix).csr
        while start < self.n_rows:
            stop = min(start + self.matrix.block, self.n_rows)
            self.at_accepted(start, stop, RowOutputs(NULL, NULL, NULL, own))
            for i in range(start, stop):
                k = index_at(csr.indptr, csr.wide, i)
                if index_at(csr.indptr, csr.wide, i + 1) == k + 1:
                    j = index_at(csr.indices, csr.wide, k)
                    curvature[j] += self.curvature[i] * csr.data[k] * csr.data[k]
                    stiffness[j] = max(stiffness[j], fabs(own[i - start] * csr.data[k]))
            start = stop
        return 0

    cdef int add_root(self, Tableau* out, double* linear, Watch* watch) except -1 nogil:
        cdef void* matrix = self.matrix.with_entries()
        cdef double* values = self.part[0].scratch[0]
        cdef double* slopes = self.part[0].scratch[1]
        cdef Py_ssize_t i, start = 0, stop
        cdef double root, residual
        cdef double* row
        while start < self.n_rows:
            stop = min(start + self.matrix.block, self.n_rows)
            self.at_accepted(start, stop, RowOutputs(values, slopes, NULL, NULL))
            for i in range(start, stop):
                if self.curvature[i] > 0:
                    root, row = sqrt(self.curvature[i]), append_row(out, watch)
                    (<Matrix>matrix).rmatvec(i, i + 1, PLAIN, &root, row)
                    residual = slopes[i - start] / root
                    if residual * residual <= ALL_BUT_LINEAR * fabs(values[i - start]):
                        row[self.matrix.n_cols] = residual
                        continue
                if slopes[i - start]:
                    (<Matrix>matrix).rmatvec(i, i + 1, PLAIN, slopes + i - start, linear)
            start = stop
        return 0

    cdef int add_rounding(
        self, const double* theta, Rounding* out, double* slope_sizes
    ) except -1 nogil:
        cdef int k
        self.run(ROUNDING, theta, NULL, slope_sizes)
        for k in range(self.parts):
            pool_rounding(out, self.part[k].rounding)
        return 0

    cdef int add_flatness(
        self, const double* direction, const double* sizes, Flatness* out
    ) except -1 nogil:
        cdef int k
        self.run(FLATNESS, direction, sizes, NULL)
        for k in range(self.parts):
            pool_flatness(out, self.part[k].flatness)
        return 0
