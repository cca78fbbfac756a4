from semilog._core.abi cimport LossKind
from semilog._core.matrix cimport Matrix


cdef struct Field:
    # An option as the caller holds it: a scalar, a vector, or a column for each problem.
    const char* data  # NULL if it was not given
    Py_ssize_t step
    Py_ssize_t problem_step
    bint single  # float32


cdef Field field_of(object array) except *
cdef const double* read(
    const Field* field, Py_ssize_t problem, Py_ssize_t n, double* buffer
) noexcept nogil


cdef class RowLoss:
    cdef LossKind kind
    cdef double parameter, floor, best_ratio
    cdef double least_in_range
    cdef bint any_truth, zero_truth  # whether a truth may be negative, and whether 0
    cdef bint of_difference, quadratic
    cdef bint barrier  # whether a positive truth needs a positive prediction

    cdef bint accepts(self, double truth) noexcept nogil


cdef class Model:
    cdef readonly Matrix matrix, identity, penalty
    cdef readonly object remote
    cdef readonly Py_ssize_t n_cols, n_problems
    cdef readonly int threads
    cdef RowLoss loss
    cdef object y_array, options, layout
    cdef Field y, weights, noise_floor, offset, low, high
    cdef Field lower, upper, total, prior, prior_weight, l1, l2
