"""The objective is a sum of terms. A term owns its rows and adds only p-sized results to outputs.

Second derivatives are those at the point last evaluated. `RowTerm` joins a row loss to a matrix;
the data, the prior and the quadratic penalty are all of that form.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, hypot, sqrt
from libc.string cimport memset

from semilog._core.abi cimport (
    MAGNITUDES, PATTERN, PLAIN, SQUARES, Band, Change, Csr, Entries, RowOutputs, Totals,
)
from semilog._core.csr cimport CsrMatrix, index_at
from semilog._core.dispatch cimport kernels
from semilog._core.householder cimport Tableau, append_row
from semilog._core.linalg cimport band_size, hold_lapack, release_lapack
from semilog._core.matrix cimport Matrix
from semilog._core.memory cimport Arena, copy, fill
from semilog._core.threads cimport Watch, now, parallel, parts_for, poll, share


cdef enum:
    PRIVATE_HESSIAN = 1 << 19  # doubles up to which each thread sums its own copy of H
    TURNS = 8


# A row whose Newton step promises this many times its loss would swamp the other residuals.
cdef double ALL_BUT_LINEAR = 1e4


@cython.no_gc
cdef class Term:
    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil:
        """Turn to one problem of a batch. Columns whose `upper` is 0 can explain nothing."""
        return 0

    cdef int relax(self, int stage) except -1 nogil:
        """Swap the loss for a milder one. Stage `stages` is the mildest, and 0 the true loss."""
        return 0

    cdef int survey(self, Survey* survey) except -1 nogil:
        return 0

    cdef int evaluate(self, const double* theta, double* gradient, Change* change) except -1 nogil:
        """With a NULL theta, take the quadratic model about a perfect fit, at theta = 0."""
        return 0

    cdef int accept(self) except -1 nogil:
        """Measure later changes from the point last evaluated."""
        return 0

    cdef double steepest_fall(self) except -1 nogil:
        """The largest share of its way to an edge that a prediction has gone since `accept`."""
        return 0

    cdef int mark_falling(self, double* out) except -1 nogil:
        """Add something positive for the columns of the rows that have fallen too far."""
        return 0

    cdef int add_diagonal(self, double* out) except -1 nogil:
        return 0

    cdef int add_product(self, const double* v, double* out) except -1 nogil:
        return 0

    cdef int add_hessian(self, Band* out, Matrix reordered, Watch* watch) except -1 nogil:
        """`reordered`, unless None, is this term's matrix in the column order of `out`."""
        return 0

    cdef int add_separable(self, double* curvature, double* stiffness) except -1 nogil:
        """Add the curvature of rows with one entry, and raise `stiffness` to at least theirs."""
        return 0

    cdef int add_root(self, Tableau* out, double* linear, Watch* watch) except -1 nogil:
        """At the accepted point, append rows [T c] such that T'T is the Hessian, and T'c the
        gradient less what is added to `linear`."""
        return 0

    cdef int add_rounding(
        self, const double* theta, Rounding* out, double* slope_sizes
    ) except -1 nogil:
        """At theta, the accepted point. `slope_sizes`, unless NULL, gains |X|' |slopes|."""
        return 0

    cdef int add_flatness(
        self, const double* direction, const double* sizes, Flatness* out
    ) except -1 nogil:
        """At the accepted point, against the rounding of coefficients that have these sizes."""
        return 0


cdef void pool_rounding(Rounding* whole, Rounding part) noexcept nogil:
    whole.first, whole.second = hypot(whole.first, part.first), whole.second + part.second
    whole.misfit = max(whole.misfit, part.misfit)


cdef void pool_flatness(Flatness* whole, Flatness part) noexcept nogil:
    whole.curved = max(whole.curved, part.curved)
    whole.slope, whole.slope_error = whole.slope + part.slope, whole.slope_error + part.slope_error


cdef inline bint is_zero(const double* values, Py_ssize_t n) noexcept nogil:
    return kernels.dot(values, values, NULL, n) == 0


cdef void sweep_task(void* term, int part, int parts) noexcept nogil:
    (<RowTerm>term).sweep_part(part, parts)


cdef void hessian_task(void* term, int part, int parts) noexcept nogil:
    (<RowTerm>term).hessian_part(part, parts)


cdef int sweep_hessian_with_lapack(RowTerm term, Matrix matrix, Watch* watch) except -1 with gil:
    hold_lapack()
    try:
        with nogil:
            term.sweep_hessian(matrix, watch)
    finally:
        release_lapack()
    return 0


cdef Py_ssize_t column_share(const Band* H, int part, int parts) noexcept nogil:
    """Where a part's columns begin, when parts hold equal areas of the band."""
    cdef double fraction = <double>part / parts
    if H.reach > H.n // 2:
        fraction = 1 - sqrt(1 - fraction)
    return H.n if part == parts else <Py_ssize_t>(fraction * H.n) // 4 * 4


@cython.no_gc
cdef class RowTerm(Term):
    cdef int prepare(self, Matrix matrix, Arena arena, int threads) except -1:
        cdef int k
        self.matrix, self.arena = matrix.for_one_thread(), arena
        self.swept = <void*>self.matrix
        self.n_rows, self.reach = matrix.n_rows, matrix.reach
        self.has_negatives, self.best_ratio = matrix.has_negatives, 1
        self.has_singletons = isinstance(matrix, CsrMatrix) and (  # enough to be worth a pass
            1000 * (<CsrMatrix>matrix).singletons >= matrix.n_rows
        )
        self.pass_cost, self.gram_cost = matrix.pass_cost, matrix.gram_cost
        self.precision = matrix.precision
        self.threads = threads if matrix.threadable else 1
        # Each extra thread has a p-sized sum to clear and merge.
        self.parts = min(parts_for(matrix.pass_cost, self.threads),
                         <int>min(1 + sqrt(matrix.pass_cost / matrix.n_cols), 1e3))
        self.accepted, self.latest = arena.doubles(self.n_rows), arena.doubles(self.n_rows)
        self.curvature = arena.doubles(self.n_rows)
        self.part = <Part*>arena.take(self.threads * sizeof(Part))
        memset(self.part, 0, self.threads * sizeof(Part))
        for k in range(self.parts):
            self.part[k].factors = arena.doubles(min(matrix.block, self.n_rows))
            self.part[k].stiffness = arena.doubles(min(matrix.block, self.n_rows))
            self.part[k].errors = arena.doubles(min(matrix.block, self.n_rows))
            self.part[k].counts = arena.doubles(matrix.n_cols)
            if k:
                self.part[k].sums = arena.doubles(matrix.n_cols)
        return 0

    cdef int run(self, Sweep sweep, const double* vector, double* out) except -1 nogil:
        """One pass over the rows. Part 0 adds straight to `out`, and the others follow in order."""
        cdef int k
        self.sweep, self.vector, self.part[0].sums = sweep, vector, out
        parallel(sweep_task, <void*>self, self.parts)
        for k in range(1, self.parts if out else 0):
            kernels.axpy(1, self.part[k].sums, NULL, out, self.matrix.n_cols)
        return self.matrix.check()

    cdef void sweep_part(self, int k, int parts) noexcept nogil:
        cdef Part* part = &self.part[k]
        cdef int turn, n = parts * TURNS
        part.change, part.totals = Change(0, 0, 0), Totals(0, 0, 0, 0)
        part.rounding, part.flatness = Rounding(0, 0, 0), Flatness(0, 0, 0)
        if k:
            fill(part.sums, 0, self.matrix.n_cols)
        if self.sweep == PULL:
            fill(part.counts, self.matrix.full, self.matrix.n_cols)
        if parts == 1:
            self.sweep_rows(part, 0, self.n_rows)
            return
        for turn in range(TURNS):  # the cost of an entry varies along X, so the parts take turns
            self.sweep_rows(part, (<Matrix>self.swept).split(turn * parts + k, n),
                            (<Matrix>self.swept).split(turn * parts + k + 1, n))

    cdef void sweep_rows(self, Part* part, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t stop
        cdef Entries entries
        cdef bint idle
        while start < end:
            stop = min(start + self.matrix.block, end)
            entries = self.sweep_block(part, start, stop)
            idle = self.sweep == MARK and is_zero(part.factors, stop - start)
            if self.part[0].sums and not idle:
                (<Matrix>self.swept).backward(start, stop, entries, part.factors, part.sums)
            start = stop

    cdef Entries sweep_block(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Fill `part.factors`, and say which transposed product they are for."""
        cdef Py_ssize_t i, n = stop - start
        cdef double* mu = self.latest + start
        cdef double* factors = part.factors
        cdef double* curvature = self.curvature + start
        cdef const double* base = self.rows.base + start if self.rows.base else NULL
        cdef const double* weight = self.rows.weight + start if self.rows.weight else NULL
        cdef RowOutputs outputs = RowOutputs(NULL, factors, curvature, NULL)
        if self.sweep == EVALUATE or self.sweep == PREDICT:
            if base:
                copy(mu, base, n)
            else:
                fill(mu, 0, n)
            (<Matrix>self.swept).forward(start, stop, self.vector, mu)
            if self.sweep == EVALUATE:
                kernels.row_loss(&self.rows, start, n, mu,
                                 self.accepted + start if self.has_accepted else NULL,
                                 &outputs, &part.change)
        elif self.sweep == LINEARISE:
            fill(mu, 0, n)
            kernels.axpy(self.best_ratio, self.rows.target + start, NULL, mu, n)
            for i in range(n if weight else 0):
                mu[i] = mu[i] if weight[i] > 0 else 0
            kernels.row_loss(&self.rows, start, n, mu, NULL, &outputs, &part.change)
            kernels.axpy(-1, mu, curvature, factors, n)
            if base:
                kernels.axpy(1, base, curvature, factors, n)
        elif self.sweep == PULL:
            kernels.row_scale(&self.rows, start, n, factors, part.stiffness, &part.totals)
            if not self.matrix.full:
                self.matrix.backward(start, stop, PATTERN, part.stiffness, part.counts)
            return MAGNITUDES if self.has_negatives else PLAIN
        elif self.sweep == PRODUCT:
            fill(part.stiffness, 0, n)
            (<Matrix>self.swept).forward(start, stop, self.vector, part.stiffness)
            fill(factors, 0, n)
            kernels.axpy(1, part.stiffness, curvature, factors, n)
        elif self.sweep == DIAGONAL:
            copy(factors, curvature, n)
            return SQUARES
        elif self.sweep == ROUNDING:
            self.roundings(part, start, stop)
            return MAGNITUDES if self.matrix.has_negatives else PLAIN
        elif self.sweep == FLATNESS:
            self.moves(part, start, stop)
        else:
            self.falls(part, start, stop)
        return PLAIN

    cdef void falls(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef RowOutputs outputs = RowOutputs(NULL, NULL, NULL, part.stiffness)
        cdef Change unused = Change(0, 0, 0)
        cdef Py_ssize_t i
        cdef double fall
        kernels.row_loss(&self.rows, start, stop - start, self.accepted + start, NULL, &outputs,
                         &unused)
        for i in range(stop - start):
            fall = (self.accepted[start + i] - self.latest[start + i]) * part.stiffness[i]
            part.change.fall = fall if fall > part.change.fall else part.change.fall
            part.factors[i] = fall > 0.8

    cdef void roundings(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef RowOutputs outputs = RowOutputs(NULL, part.factors, NULL, NULL)
        cdef Change unused = Change(0, 0, 0)
        cdef Rounding found = Rounding(0, 0, 0)
        cdef double error, base, best, residual, largest = 0, squares = 0
        cdef Py_ssize_t i, n = stop - start
        kernels.row_loss(&self.rows, start, n, self.accepted + start, NULL, &outputs, &unused)
        self.matrix.errors(start, stop, self.vector, part.errors)
        for i in range(n):
            if self.rows.weight and self.rows.weight[start + i] == 0:
                part.errors[i] = 0
                continue
            base = self.rows.base[start + i] if self.rows.base else 0
            best = self.best_ratio * self.rows.target[start + i]
            error = 4 * (part.errors[i] + DBL_EPSILON * (base + fabs(self.rows.target[start + i])))
            found.second += 0.5 * self.curvature[start + i] * error * error
            residual = fabs(self.accepted[start + i] - best) - error
            if residual > 0:
                found.misfit = max(found.misfit, residual / fabs(best - base))
            part.factors[i] = fabs(part.factors[i])
            part.errors[i] = part.factors[i] * error
            largest = max(largest, part.errors[i])
        if largest > 0:
            for i in range(n):
                squares += (part.errors[i] / largest) ** 2
        found.first = largest * sqrt(squares)
        pool_rounding(&part.rounding, found)

    cdef void moves(self, Part* part, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef RowOutputs outputs = RowOutputs(NULL, part.factors, NULL, NULL)
        cdef Change unused = Change(0, 0, 0)
        cdef Flatness* found = &part.flatness
        cdef Py_ssize_t i, n = stop - start
        cdef double* move = part.stiffness
        kernels.row_loss(&self.rows, start, n, self.accepted + start, NULL, &outputs, &unused)
        self.matrix.errors(start, stop, self.sizes, part.errors)
        fill(move, 0, n)
        self.matrix.forward(start, stop, self.vector, move)
        for i in range(n):
            if not self.curvature[start + i] > 0:
                found.slope += part.factors[i] * move[i]
                found.slope_error += fabs(part.factors[i]) * part.errors[i]
            elif move[i]:
                found.curved = max(found.curved, fabs(move[i]) / part.errors[i])

    cdef int survey(self, Survey* survey) except -1 nogil:
        cdef Py_ssize_t j, p = self.matrix.n_cols
        cdef double* counts = self.part[0].counts
        cdef double mass = 0, count = 0
        cdef int k
        self.run(PULL, NULL, survey.scale)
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
        self.run(EVALUATE if theta else LINEARISE, theta, gradient)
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
        self.run(MARK, NULL, NULL)
        for k in range(self.parts):
            fall = max(fall, self.part[k].change.fall)
        return fall

    cdef int mark_falling(self, double* out) except -1 nogil:
        return self.run(MARK, NULL, out)

    cdef int add_diagonal(self, double* out) except -1 nogil:
        return self.run(DIAGONAL, NULL, out)

    cdef int add_product(self, const double* v, double* out) except -1 nogil:
        return self.run(PRODUCT, v, out)

    cdef int add_hessian(self, Band* out, Matrix reordered, Watch* watch) except -1 nogil:
        self.band = out
        self.gram_matrix = <void*>self.matrix if reordered is None else <void*>reordered
        if self.matrix.gram_uses_lapack:
            sweep_hessian_with_lapack(self, <Matrix>self.gram_matrix, watch)
        else:
            self.sweep_hessian(<Matrix>self.gram_matrix, watch)
        return self.matrix.check()

    cdef int sweep_hessian(self, Matrix matrix, Watch* watch) except -1 nogil:
        cdef Py_ssize_t size = band_size(self.band)
        cdef int k, parts = parts_for(matrix.gram_cost, self.threads)
        if matrix.gram_cost < 4 * size:  # H would take longer to pass between cores than to form
            parts = 1
        cdef bint private = size <= PRIVATE_HESSIAN and 4 * size * parts < matrix.gram_cost
        # Rounds of a tenth of a second leave room for Ctrl-C.
        cdef int round
        cdef int rounds = 1 + <int>min(matrix.gram_cost / (1e8 * parts), 1e6) * matrix.threadable
        for k in range(parts):
            if matrix.gram_scratch and not self.part[k].scratch:
                self.part[k].scratch = self.arena.doubles(matrix.gram_scratch)
        if private and size > self.hessian_size:
            for k in range(1, self.threads):
                self.part[k].hessian = self.arena.doubles(size)
            self.hessian_size = size
        self.part[0].hessian = self.band.data if private else NULL
        for round in range(rounds):
            self.gram_start = matrix.split(round, rounds)
            self.gram_stop = matrix.split(round + 1, rounds)
            parallel(hessian_task, <void*>self, parts)
            for k in range(1, parts if private else 0):
                kernels.axpy(1, self.part[k].hessian, NULL, self.band.data, size)
            if rounds > 1:
                poll(watch, now())
        return 0

    cdef void hessian_part(self, int k, int parts) noexcept nogil:
        """Threads share out the rows of X if H is small enough to copy, and its columns if not."""
        cdef Band H = self.band[0]
        cdef Py_ssize_t start = self.gram_start, stop = self.gram_stop, first = 0, last = H.n
        if self.part[0].hessian:
            start = self.gram_start + share(self.gram_stop - self.gram_start, k, parts)
            stop = self.gram_start + share(self.gram_stop - self.gram_start, k + 1, parts)
            H.data = self.part[k].hessian
            if k:
                fill(H.data, 0, band_size(&H))
        else:
            first, last = column_share(&H, k, parts), column_share(&H, k + 1, parts)
        if first < last:
            (<Matrix>self.gram_matrix).gram(start, stop, self.curvature + start, &H, first, last,
                                            self.part[k].scratch)

    cdef int add_separable(self, double* curvature, double* stiffness) except -1 nogil:
        cdef RowOutputs outputs = RowOutputs(NULL, NULL, NULL, self.part[0].stiffness)
        cdef Change unused = Change(0, 0, 0)
        cdef Py_ssize_t i, j, k, start = 0, stop
        if not self.has_singletons:
            return 0
        cdef Csr csr = (<CsrMatrix>self.matrix).csr
        while start < self.n_rows:
            stop = min(start + self.matrix.block, self.n_rows)
            kernels.row_loss(&self.rows, start, stop - start, self.accepted + start, NULL, &outputs,
                             &unused)
            for i in range(start, stop):
                k = index_at(csr.indptr, csr.wide, i)
                if index_at(csr.indptr, csr.wide, i + 1) == k + 1:
                    j = index_at(csr.indices, csr.wide, k)
                    curvature[j] += self.curvature[i] * csr.data[k] * csr.data[k]
                    stiffness[j] = max(
                        stiffness[j], fabs(outputs.stiffness[i - start] * csr.data[k])
                    )
            start = stop
        return 0

    cdef int add_root(self, Tableau* out, double* linear, Watch* watch) except -1 nogil:
        cdef void* matrix = self.matrix.with_entries()
        cdef double* values = self.part[0].stiffness
        cdef double* slopes = self.part[0].factors
        cdef RowOutputs outputs = RowOutputs(values, slopes, NULL, NULL)
        cdef Change unused = Change(0, 0, 0)
        cdef Py_ssize_t i, start = 0, stop
        cdef double root, residual
        cdef double* row
        while start < self.n_rows:
            stop = min(start + self.matrix.block, self.n_rows)
            kernels.row_loss(&self.rows, start, stop - start, self.accepted + start, NULL, &outputs,
                             &unused)
            for i in range(start, stop):
                if self.curvature[i] > 0:
                    root, row = sqrt(self.curvature[i]), append_row(out, watch)
                    (<Matrix>matrix).backward(i, i + 1, PLAIN, &root, row)
                    residual = slopes[i - start] / root
                    if residual * residual <= ALL_BUT_LINEAR * fabs(values[i - start]):
                        row[self.matrix.n_cols] = residual
                        continue
                if slopes[i - start]:
                    (<Matrix>matrix).backward(i, i + 1, PLAIN, slopes + i - start, linear)
            start = stop
        return 0

    cdef int add_rounding(
        self, const double* theta, Rounding* out, double* slope_sizes
    ) except -1 nogil:
        cdef int k
        self.run(ROUNDING, theta, slope_sizes)
        for k in range(self.parts):
            pool_rounding(out, self.part[k].rounding)
        return 0

    cdef int add_flatness(
        self, const double* direction, const double* sizes, Flatness* out
    ) except -1 nogil:
        cdef int k
        self.sizes = sizes
        self.run(FLATNESS, direction, NULL)
        for k in range(self.parts):
            pool_flatness(out, self.part[k].flatness)
        return 0
