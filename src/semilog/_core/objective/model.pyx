"""A checked problem, or batch of problems, as compiled code reads it. It never changes."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, fabs

from semilog._core.matrix.base cimport Matrix, span_of
from semilog._core.objective.field cimport Field, field_of, is_everywhere
from semilog._core.runtime.abi cimport LARGEST, Range

from semilog._core.runtime import abi

cnp.import_array()

cdef frozenset KNOWN_KINDS = frozenset(abi.LossKind)
# An option that only states its default is left out, so that it changes no bit of the answer.
cdef dict DEFAULTS = {
    "weights": 1, "noise_floor": 0, "offset": 0, "lower": 0, "upper": INFINITY, "l1": 0, "l2": 0,
}
# With any of these, a row's y alone does not show that it is valid.
cdef frozenset AFFECT_ROWS = frozenset(["weights", "noise_floor", "low", "upper", "prior"])


@cython.final
cdef class RowLoss:
    """The traits of a `semilog.losses.SmoothLoss`. Only the kernels ask for its kind."""

    def __init__(self, loss):
        if loss.kind not in KNOWN_KINDS:
            raise TypeError(f"The solver has no formula for {loss!r}.")
        self.kind, self.parameter = loss.kind, loss.parameter
        self.floor, self.best_ratio, self.start_bias = loss.floor, loss.best_ratio, loss._start_bias
        domain = loss.truth_domain
        self.any_truth, self.zero_truth = domain.low < 0, domain.low_closed
        self.least_in_range = -LARGEST if self.any_truth else 1 / LARGEST
        self.barrier = loss.action_domain.low == 0
        self.of_difference = loss.signed_matrix
        self.quadratic, self.exponential = loss._quadratic, loss._exponential

    cdef bint accepts(self, double truth) noexcept nogil:
        return fabs(truth) <= DBL_MAX and (
            self.any_truth or truth > 0 or self.zero_truth and truth == 0
        )


@cython.final
cdef class Model:
    """`data` is a Matrix, or an object that evaluates the data term elsewhere (see `remote`).

    `structure` rearranges matrices for the interior method, with `banded_layout` and `transpose`.
    """

    def __init__(
        self, data, y, RowLoss loss not None, Py_ssize_t n_problems, int threads,
        dict options not None, structure=None,
    ):
        self.y, self.loss, self.n_problems, self.threads = y, loss, n_problems, threads
        if isinstance(data, Matrix):
            self.matrix, self.n_cols = data, (<Matrix>data).n_cols
        else:
            self.remote, self.n_cols = data, data.n_cols
        self.structure, self.options = structure, options
        if options:
            self.options = {
                name: value for name, value in options.items()
                if not (name in DEFAULTS and is_everywhere(value, DEFAULTS[name]))
            }

    cdef Field field(self, str name) except *:
        return field_of(self.options.get(name)) if self.options else Field(NULL, 0, 0, False)

    def is_plainly_valid(self):
        """Whether one quick scan shows that no problem has an invalid row."""
        cdef cnp.ndarray y = self.y
        cdef Range values
        if self.matrix is None or self.matrix.has_empty_rows:
            return False
        if not AFFECT_ROWS.isdisjoint(self.options) or self.options.keys() >= {"total", "lower"}:
            return False
        if field_of(y).single or not cnp.PyArray_ISONESEGMENT(y):
            values = Range(y.min(), y.max(), False)
        else:
            values = span_of(<const double*>cnp.PyArray_DATA(y), cnp.PyArray_SIZE(y), self.threads)
        return not values.has_nan and self.loss.accepts(values.low) and values.high < LARGEST
