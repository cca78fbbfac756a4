from semilog._core.matrix.base cimport Matrix
from semilog._core.objective.field cimport Field
from semilog._core.runtime.abi cimport LossKind


cdef class RowLoss:
    cdef LossKind kind
    cdef double parameter, floor, best_ratio, start_bias
    cdef double least_in_range
    cdef bint any_truth, zero_truth  # whether a truth may be negative, and whether 0
    cdef bint barrier  # whether a positive truth needs a positive prediction
    cdef bint of_difference, quadratic, exponential

    cdef bint accepts(self, double truth) noexcept nogil


cdef class Model:
    cdef readonly Matrix matrix
    cdef readonly object remote
    cdef readonly Py_ssize_t n_cols, n_problems
    cdef readonly int threads
    cdef RowLoss loss
    cdef object y, structure
    cdef dict options

    cdef Field field(self, str name) except *
