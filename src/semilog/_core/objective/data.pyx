"""The data term: how it takes its rows from a model, which of them count, and how it relaxes."""

cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport ceil, fabs, log10, pow, sqrt

from semilog._core.objective.field cimport Field, field_of, read
from semilog._core.objective.model cimport Model
from semilog._core.runtime.abi cimport LARGEST, Range
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, clip

cdef const double STAGE_RATIO = 10  # of each relaxed loss's steepness to the last one's
cdef const int BOX_STAGES = 13  # by then the knee is about as near the edge as floats allow
cdef const double FIRST_KNEE = 0.3  # of the way from the edge to y
cdef const double MILD_EXPONENT = 1.0 / 3  # at which an exponential is all but a parabola


cdef Input input_of(Field field, Py_ssize_t n, Arena arena) except *:
    cdef Input given = Input(field, NULL)
    if field.data:
        given.buffer = arena.doubles(n)
    return given


cdef inline const double* values_of(Input* given, Py_ssize_t problem, Py_ssize_t n) noexcept nogil:
    return read(&given.field, problem, n, given.buffer)


@cython.final
@cython.no_gc
cdef class DataTerm(RowTerm):
    def __cinit__(self, Model model not None, Arena arena not None, int threads):
        cdef Py_ssize_t n = model.matrix.n_rows
        self.prepare(model.matrix, arena, threads)
        self.loss, self.signed = model.loss, model.matrix.has_negatives
        self.barrier, self.quadratic = model.loss.barrier, model.loss.quadratic
        self.rows.kind, self.rows.parameter = model.loss.kind, model.loss.parameter
        self.least_loss, self.best_ratio = model.loss.floor, model.loss.best_ratio
        # Pages of a buffer that is never written cost nothing.
        self.y = input_of(field_of(model.y), n, arena)
        self.weights.field, self.weights.buffer = model.field("weights"), arena.doubles(n)
        self.movable = arena.doubles(model.n_cols)
        if model.options:
            self.noise_floor = input_of(model.field("noise_floor"), n, arena)
            self.offset = input_of(model.field("offset"), n, arena)
            self.low = input_of(model.field("low"), n, arena)
            self.high = input_of(model.field("high"), n, arena)
            self.base, self.counted = arena.doubles(n), arena.doubles(n)

    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil:
        cdef Py_ssize_t i, n = self.n_rows
        cdef const double* y = values_of(&self.y, problem, n)
        cdef const double* floor = values_of(&self.noise_floor, problem, n)
        cdef const double* offset = values_of(&self.offset, problem, n)
        self.rows.target, self.rows.base, self.true_offset = y, offset, offset
        if floor:
            for i in range(n):
                self.y.buffer[i] = y[i] + floor[i]
                self.base[i] = floor[i] + (offset[i] if offset else 0)
            self.rows.target, self.rows.base = self.y.buffer, self.base
        elif offset and self.loss.of_difference:  # so that the offset costs no digits
            for i in range(n):
                self.y.buffer[i] = y[i] - offset[i]
            self.rows.target, self.rows.base = self.y.buffer, NULL
        self.rows.weight = values_of(&self.weights, problem, n)
        self.rows.low = values_of(&self.low, problem, n)
        self.rows.high = values_of(&self.high, problem, n)
        self.drop_invalid(upper)
        self.true_weight = self.rows.weight
        self.measure()
        return self.relax(0)

    cdef int drop_invalid(self, const double* upper) except -1 nogil:
        """Give weight 0 to the rows that no theta can fit, and count them."""
        cdef Py_ssize_t i, j, n = self.n_rows, counted = 0
        cdef const double* t = self.rows.target
        cdef const double* given = self.rows.weight
        cdef const double* reachable = NULL
        cdef double* weight = self.weights.buffer
        cdef bint may_be_stuck = self.matrix.has_empty_rows
        cdef Range span = kernels.span(t, n)
        self.n_omitted, self.empty, self.out_of_range = 0, n == 0, False
        for j in range(self.matrix.n_cols):
            self.movable[j] = upper[j] > 0
            may_be_stuck |= upper[j] <= 0
        if may_be_stuck and self.barrier:
            reachable = self.predict(self.movable, NULL)
        if not (given or reachable or self.rows.low or span.has_nan):
            if self.loss.least_in_range <= span.low and span.high <= LARGEST:
                return 0
        for i in range(n):
            weight[i] = given[i] if given else 1
            if not weight[i] > 0:
                continue
            if self.is_valid(i, reachable != NULL and reachable[i] <= 0):
                counted += 1
                if t[i] != 0 and not self.rows.low:
                    self.out_of_range |= not self.loss.least_in_range <= t[i] <= LARGEST
            else:
                weight[i], self.n_omitted = 0, self.n_omitted + 1
        self.rows.weight, self.empty = weight, counted == 0
        return 0

    cdef bint is_valid(self, Py_ssize_t i, bint stuck) noexcept nogil:
        """The prediction of a row that is `stuck` is its base, whatever theta is."""
        cdef double t = self.rows.target[i], base = self.rows.base[i] if self.rows.base else 0
        if self.rows.low:
            return self.rows.low[i] < t < self.rows.high[i] and (
                not stuck or self.rows.low[i] < base < self.rows.high[i]
            )
        return self.loss.accepts(t) and (not stuck or base > 0 or t == 0)

    cdef void measure(self) noexcept nogil:
        """Find the size of y, for the losses that have units, and the relaxation a start needs."""
        cdef double w, exponent, weight = 0, squares = 0
        cdef Py_ssize_t i
        self.stages, self.tame = BOX_STAGES if self.rows.low else 0, DBL_MAX
        if not self.loss.of_difference:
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
        self.set_size(sqrt(squares / weight) if squares > 0 else 1)
        if self.loss.exponential:  # Newton's method comes down its wall by only one unit a step
            exponent = fabs(self.loss.parameter) * self.rows.size
            self.stages = <int>ceil(log10(clip(exponent / MILD_EXPONENT, 2, DBL_MAX)))
            self.tame = weight

    cdef void set_size(self, double size) noexcept nogil:
        self.rows.size = size

    cdef int relax(self, int stage) except -1 nogil:
        cdef Py_ssize_t i
        if self.loss.exponential:
            self.rows.parameter = self.loss.parameter / pow(STAGE_RATIO, stage)
        elif self.rows.low and stage:
            self.rows.knee = FIRST_KNEE * pow(STAGE_RATIO, min(stage - BOX_STAGES, 0))
            # Whether the box can be met does not depend on the weights, which could only hinder.
            for i in range(self.n_rows):
                self.counted[i] = self.true_weight[i] > 0
            self.rows.weight = self.counted
        else:
            self.rows.knee, self.rows.weight = 0, self.true_weight
        return 0
