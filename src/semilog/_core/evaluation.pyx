"""Python's way to an objective's values and derivatives. Arrays are contiguous float64."""

cimport numpy as cnp

import numpy as np

from semilog._core.abi cimport Band, Change, RowOutputs
from semilog._core.dispatch cimport kernels
from semilog._core.linalg cimport mirror
from semilog._core.memory cimport copy
from semilog._core.model cimport read
from semilog._core.objective cimport Objective
from semilog._core.term cimport PREDICT, RowTerm
from semilog._core.threads cimport now, poll

cnp.import_array()


cdef inline double* data_of(cnp.ndarray array):
    return NULL if array is None else <double*>cnp.PyArray_DATA(array)


cdef object vector(const double* values, Py_ssize_t n):
    result = np.empty(n)
    copy(data_of(result), values, n)
    return result


def load(Objective objective not None, Py_ssize_t problem):
    """Turn to one problem. Return how many rows are invalid, and whether y is out of range."""
    if objective.pass_cost < 1e4:
        objective.load(problem)
    else:
        with nogil:
            objective.load(problem)
    return objective.data.n_omitted, objective.data.out_of_range


def first_invalid(Objective objective not None):
    """The first problem of a batch that has an invalid row, or None."""
    cdef Py_ssize_t k = 0, n = objective.model.n_problems
    with nogil:
        while k < n and objective.load(k) == 0 and not objective.data.n_omitted:
            k += 1
            if k % 64 == 0:
                poll(&objective.watch, now())
    return k if k < n else None


def row_weights(Objective objective not None):
    """The weight of each row of the loaded problem; 0 where it does not count."""
    cdef RowTerm data = <RowTerm?>objective.data
    return vector(data.rows.weight, data.n_rows) if data.rows.weight else np.ones(data.n_rows)


def bounds(Objective objective not None):
    return vector(objective.lower, objective.p), vector(objective.upper, objective.p)


def evaluate(Objective objective not None, cnp.ndarray theta not None, cnp.ndarray gradient):
    """Return the value, and fill `gradient` unless it is None. Later calls refer to this point."""
    cdef const double* point = data_of(theta)
    cdef double* out = data_of(gradient)
    cdef Change change
    with nogil:
        objective.evaluate(point, out, &change)
    return change.value


def curvatures(Objective objective not None):
    """The weighted second derivative of each row's loss, term by term."""
    return [
        vector((<RowTerm?>term).curvature, (<RowTerm>term).n_rows)
        for term in (objective.data, objective.prior, objective.penalty) if term is not None
    ]


def product(Objective objective not None, cnp.ndarray v not None):
    result = np.empty(objective.p)
    cdef const double* given = data_of(v)
    cdef double* out = data_of(result)
    with nogil:
        objective.product(given, out)
    return result


def hessian(Objective objective not None):
    """The dense Hessian."""
    cdef Py_ssize_t p = objective.p
    result = np.empty((p, p))
    cdef Band H = Band(data_of(result), p, p - 1, p)
    with nogil:
        objective.hessian(&H, NULL)
        mirror(&H)
    return result


def predict(Objective objective not None, cnp.ndarray theta not None):
    """X theta + offset."""
    cdef RowTerm data = <RowTerm?>objective.data
    cdef const double* point = data_of(theta)
    cdef const double* base = data.rows.base  # it includes the noise floor
    result = np.empty(data.n_rows)
    data.rows.base = read(&objective.model.offset, objective.problem, data.n_rows, data_of(result))
    try:
        with nogil:
            data.run(PREDICT, point, NULL)
    finally:
        data.rows.base = base
    copy(data_of(result), data.latest, data.n_rows)
    return result


def row_derivatives(Objective objective not None, cnp.ndarray theta not None):
    """The weighted loss of each row of the data, and its two derivatives in the prediction."""
    cdef RowTerm data = <RowTerm?>objective.data
    cdef const double* point = data_of(theta)
    cdef Py_ssize_t n = data.n_rows
    cdef Change unused = Change(0, 0, 0)
    result = np.empty((3, n))
    cdef double* out = data_of(result)
    cdef RowOutputs outputs = RowOutputs(out, out + n, out + 2 * n, NULL)
    with nogil:
        data.run(PREDICT, point, NULL)
        kernels.row_loss(&data.rows, 0, n, data.latest, NULL, &outputs, &unused)
    return result
