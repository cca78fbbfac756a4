"""A checked problem, or batch of problems, as compiled code reads it. It never changes."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs

from semilog._core.abi cimport LARGEST, LINEX, RELATIVE, SEMILOG, SQUARED, Range
from semilog._core.matrix cimport Matrix, span_of

cnp.import_array()


cdef extern from * nogil:
    void __builtin_prefetch(const void* address, int writing, int cache)


cdef Field field_of(object array) except *:
    """`array` is None, or aligned float32 or float64 with up to two dimensions."""
    cdef Field field = Field(NULL, 0, 0, False)
    if array is None:
        return field
    cdef cnp.ndarray values = <cnp.ndarray?>array
    cdef int ndim = cnp.PyArray_NDIM(values)
    field.data = <const char*>cnp.PyArray_DATA(values)
    field.single = cnp.PyArray_TYPE(values) == cnp.NPY_FLOAT
    if ndim > 0:
        field.step = cnp.PyArray_STRIDE(values, 0)
    if ndim > 1:
        field.problem_step = cnp.PyArray_STRIDE(values, 1)
    return field


cdef Field unless(object array, double default) except *:
    """The field of an option, left out if it only states the default, so that no bit changes."""
    cdef Field field = field_of(array)
    cdef Py_ssize_t i, k
    cdef const char* value
    if not field.data:
        return field
    cdef int ndim = cnp.PyArray_NDIM(<cnp.ndarray>array)
    for k in range(cnp.PyArray_DIM(<cnp.ndarray>array, 1) if ndim > 1 else 1):
        for i in range(cnp.PyArray_DIM(<cnp.ndarray>array, 0) if ndim else 1):
            value = field.data + i * field.step + k * field.problem_step
            if ((<const float*>value)[0] if field.single else (<const double*>value)[0]) != default:
                return field
    return field_of(None)


cdef const double* read(
    const Field* field, Py_ssize_t problem, Py_ssize_t n, double* buffer
) noexcept nogil:
    """One problem's values: in place where they are contiguous float64, and else in `buffer`."""
    if not field.data:
        return NULL
    cdef const char* first = field.data + problem * field.problem_step
    cdef Py_ssize_t i, step = field.step
    if field.single:
        for i in range(n):
            buffer[i] = (<const float*>(first + i * step))[0]
    elif step == sizeof(double):
        return <const double*>first
    else:
        for i in range(n):
            buffer[i] = (<const double*>(first + i * step))[0]
        # Eight problems share each cache line of a C-order array, so fetch the next eight's.
        for i in range(problem % 8, n if field.problem_step == sizeof(double) else 0, 8):
            __builtin_prefetch(first + i * step + 8 * sizeof(double), 0, 2)
    return buffer


@cython.final
cdef class RowLoss:
    """The constants of a `semilog.losses.SmoothLoss`."""

    def __init__(self, loss):
        self.kind, self.parameter = loss.kind, loss.parameter
        self.floor, self.best_ratio = loss.floor, loss.best_ratio
        domain = loss.truth_domain
        if not SEMILOG <= self.kind <= LINEX:
            raise TypeError(f"The solver has no formula for {loss!r}.")
        self.any_truth, self.zero_truth = domain.low < 0, domain.low_closed
        self.of_difference = loss.signed_matrix
        self.quadratic = self.kind == SQUARED or self.kind == RELATIVE
        self.least_in_range = 1 / LARGEST if domain.low == 0 else -LARGEST
        self.barrier = loss.action_domain.low == 0

    cdef bint accepts(self, double truth) noexcept nogil:
        return fabs(truth) <= DBL_MAX and (
            self.any_truth or truth > 0 or self.zero_truth and truth == 0
        )


@cython.final
cdef class Model:
    """`data` is a Matrix, or an object that evaluates the data term elsewhere (see `remote`)."""

    def __init__(self, data, y, RowLoss loss not None, Py_ssize_t n_problems, int threads, options):
        self.loss, self.n_problems, self.threads = loss, n_problems, threads
        if isinstance(data, Matrix):
            self.matrix, self.n_cols = data, (<Matrix>data).n_cols
        else:
            self.remote, self.n_cols = data, data.n_cols
        self.y_array, self.options, self.y = y, options, field_of(y)
        if options:
            get = options.get
            self.weights, self.offset = unless(get("weights"), 1), unless(get("offset"), 0)
            self.noise_floor = unless(get("noise_floor"), 0)
            self.low, self.high = field_of(get("low")), field_of(get("high"))
            self.lower, self.upper = unless(get("lower"), 0), unless(get("upper"), INFINITY)
            self.total = field_of(get("total"))
            self.l1, self.l2 = unless(get("l1"), 0), field_of(get("l2"))
            self.prior, self.prior_weight = field_of(get("prior")), field_of(get("prior_weight"))
            self.identity, self.penalty = get("identity"), get("penalty")

    def is_plainly_valid(self):
        """Whether one quick scan shows that no problem has an invalid row."""
        cdef cnp.ndarray y = self.y_array
        cdef Range values
        cdef Py_ssize_t size = cnp.PyArray_SIZE(y)
        if self.matrix is None or self.matrix.has_empty_rows:
            return False
        if self.low.data or self.upper.data or self.prior.data:
            return False
        if self.total.data and self.lower.data or self.weights.data or self.noise_floor.data:
            return False
        if self.y.single or not cnp.PyArray_ISONESEGMENT(y):
            values = Range(y.min(), y.max(), False)
        else:
            values = span_of(<const double*>self.y.data, size, self.threads)
        return not values.has_nan and self.loss.accepts(values.low) and values.high < LARGEST
