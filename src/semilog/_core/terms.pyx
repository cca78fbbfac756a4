"""How the data, the prior and the quadratic penalty each take their rows from a model."""

cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport ceil, fabs, log10, pow, sqrt

from semilog._core.abi cimport LARGEST, LINEX, SEMILOG, SQUARED, Range
from semilog._core.dispatch cimport kernels
from semilog._core.memory cimport Arena, fill
from semilog._core.model cimport Field, Model, read
from semilog._core.term cimport PREDICT, Survey


cdef enum:
    BOX_STAGES = 13  # the last has its knee at z = 3e-13


@cython.no_gc
cdef class FieldTerm(RowTerm):
    cdef double* buffer_for(self, const Field* field) except? NULL:
        return self.arena.doubles(self.n_rows) if field.data else NULL


@cython.final
@cython.no_gc
cdef class DataTerm(FieldTerm):
    def __init__(self, Model model not None, Arena arena not None, int threads):
        self.model = model
        self.prepare(model.matrix, arena, threads)
        self.rows.kind, self.rows.parameter = model.loss.kind, model.loss.parameter
        self.least_loss, self.best_ratio = model.loss.floor, model.loss.best_ratio
        # Pages of a buffer that is never written cost nothing.
        self.target, self.weight = arena.doubles(self.n_rows), arena.doubles(self.n_rows)
        self.low, self.high = self.buffer_for(&model.low), self.buffer_for(&model.high)
        self.base = self.buffer_for(&model.offset if model.offset.data else &model.noise_floor)
        self.counted = self.buffer_for(&model.low)
        self.movable = arena.doubles(model.n_cols)

    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil:
        cdef Py_ssize_t i, n = self.n_rows
        cdef const double* floor = read(&self.model.noise_floor, problem, n, self.latest)
        self.rows.target = read(&self.model.y, problem, n, self.target)
        self.rows.base = read(&self.model.offset, problem, n, self.base)
        if floor:
            for i in range(n):
                self.target[i] = self.rows.target[i] + floor[i]
                self.base[i] = floor[i] + (self.rows.base[i] if self.rows.base else 0)
            self.rows.target, self.rows.base = self.target, self.base
        elif self.rows.base and self.model.loss.of_difference:  # so that the offset costs no digits
            for i in range(n):
                self.target[i] = self.rows.target[i] - self.rows.base[i]
            self.rows.target, self.rows.base = self.target, NULL
        self.rows.weight = read(&self.model.weights, problem, n, self.weight)
        self.rows.low = read(&self.model.low, problem, n, self.low)
        self.rows.high = read(&self.model.high, problem, n, self.high)
        self.drop_invalid(upper)
        self.true_weight = self.rows.weight
        self.measure()
        return self.relax(0)

    cdef int drop_invalid(self, const double* upper) except -1 nogil:
        """Give weight 0 to the rows that no theta can fit, and count them."""
        cdef Py_ssize_t i, j, n = self.n_rows, counted = 0
        cdef const double* t = self.rows.target
        cdef const double* given = self.rows.weight
        cdef double base
        cdef bint valid, may_be_stuck = self.matrix.has_empty_rows
        cdef Range span = kernels.span(t, n)
        self.n_omitted, self.empty, self.out_of_range = 0, n == 0, False
        for j in range(self.matrix.n_cols):
            self.movable[j] = upper[j] > 0
            may_be_stuck |= upper[j] <= 0
        may_be_stuck &= self.model.loss.barrier
        if not (given or may_be_stuck or self.rows.low or span.has_nan):
            if self.model.loss.least_in_range <= span.low and span.high <= LARGEST:
                return 0
        cdef const double* offset = self.rows.base
        if may_be_stuck:
            self.rows.base = NULL
            self.run(PREDICT, self.movable, NULL)
        for i in range(n):
            valid = self.model.loss.accepts(t[i])
            if self.rows.low:
                valid = self.rows.low[i] < t[i] < self.rows.high[i]
            if may_be_stuck and self.latest[i] <= 0:  # its prediction is its base, whatever theta
                base = offset[i] if offset else 0
                if self.rows.low:
                    valid &= self.rows.low[i] < base < self.rows.high[i]
                else:
                    valid &= base > 0 or t[i] == 0
            self.weight[i] = given[i] if given else 1
            if self.weight[i] > 0:
                counted += valid
                self.n_omitted += not valid
                self.weight[i] *= valid
                if valid and t[i] != 0 and not self.rows.low:
                    self.out_of_range |= not self.model.loss.least_in_range <= t[i] <= LARGEST
        self.rows.base, self.rows.weight, self.empty = offset, self.weight, counted == 0
        return 0

    cdef void measure(self) noexcept nogil:
        """Find the size of y, for the losses that have units, and the relaxation a start needs."""
        cdef double w, weight = 0, squares = 0
        cdef Py_ssize_t i
        self.stages, self.tame = BOX_STAGES if self.rows.low else 0, DBL_MAX
        if not self.model.loss.of_difference:
            return
        if self.rows.weight:
            for i in range(self.n_rows):
                w = self.rows.weight[i]
                if w > 0:
                    weight, squares = weight + w, squares + w * self.rows.target[i] ** 2
        else:
            weight = self.n_rows
            squares = kernels.dot(self.rows.target, self.rows.target, NULL, self.n_rows)
        self.total_weight, self.squares = weight, squares
        self.rows.size = sqrt(squares / weight) if squares > 0 else 1
        if self.rows.kind == LINEX:
            # Newton's method comes down an exponential wall by only one unit a step.
            w = fabs(self.model.loss.parameter) * self.rows.size
            self.stages, self.tame = <int>ceil(log10(min(max(3 * w, 2), 1e300))), weight

    cdef int relax(self, int stage) except -1 nogil:
        cdef Py_ssize_t i
        if self.rows.low:
            self.rows.knee = 0.3 * pow(10, min(stage - BOX_STAGES, 0)) if stage else 0
            # Whether the box can be met does not depend on the weights, which could only hinder.
            self.rows.weight = <const double*>self.counted if stage else self.true_weight
            for i in range(self.n_rows if stage else 0):
                self.counted[i] = self.true_weight[i] > 0
        elif self.rows.kind == LINEX:
            self.rows.parameter = self.model.loss.parameter / pow(10, stage)
        return 0


@cython.final
@cython.no_gc
cdef class PriorTerm(FieldTerm):
    """The semilog loss of an identity matrix."""

    def __init__(self, Model model not None, Arena arena not None, int threads):
        self.model = model
        self.prepare(model.identity, arena, threads)
        self.rows.kind, self.rows.parameter = SEMILOG, 1
        self.target, self.weight = arena.doubles(self.n_rows), arena.doubles(self.n_rows)

    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil:
        cdef const double* given = read(&self.model.prior_weight, problem, self.n_rows, self.weight)
        cdef Py_ssize_t j
        self.rows.target = read(&self.model.prior, problem, self.n_rows, self.target)
        for j in range(self.n_rows):
            self.weight[j] = given[j] if self.rows.target[j] > 0 else 0
        self.rows.weight = self.weight
        return 0


@cython.final
@cython.no_gc
cdef class PenaltyTerm(FieldTerm):
    """The squared loss of L against zeros, with weight l2 / 2."""

    def __init__(self, Model model not None, Arena arena not None, int threads):
        self.model = model
        self.prepare(model.penalty, arena, threads)
        cdef double* zeros = arena.doubles(self.n_rows)
        fill(zeros, 0, self.n_rows)
        self.weight = arena.doubles(self.n_rows)
        self.rows.kind, self.rows.target, self.rows.weight = SQUARED, zeros, self.weight
        self.has_negatives = False  # it offers no bound on theta, so its signs cannot spoil one

    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil:
        cdef const double* given = read(&self.model.l2, problem, self.n_rows, self.weight)
        cdef Py_ssize_t i
        for i in range(self.n_rows):
            self.weight[i] = given[i] / 2
        return 0

    cdef int survey(self, Survey* survey) except -1 nogil:
        self.has_accepted = False
        return 0
