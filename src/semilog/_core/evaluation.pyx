"""Python's way to an objective's values and derivatives. Arrays are contiguous float64."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN

import numpy as np

from semilog._core.abi cimport Band, Change, RowOutputs
from semilog._core.dispatch cimport kernels
from semilog._core.linalg cimport mirror
from semilog._core.memory cimport copy, fill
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


cdef void write_weights(RowTerm data, double* out) noexcept nogil:
    if data.rows.weight:
        copy(out, data.rows.weight, data.n_rows)
    else:
        fill(out, 1, data.n_rows)


def row_weights(Objective objective not None):
    """The weight of each row of the loaded problem; 0 where it does not count."""
    result = np.empty(objective.data.n_rows)
    write_weights(<RowTerm?>objective.data, data_of(result))
    return result


def bounds(Objective objective not None):
    return vector(objective.lower, objective.p), vector(objective.upper, objective.p)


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


cdef int write_prediction(Objective objective, const double* theta, double* out) except -1 nogil:
    cdef Py_ssize_t n = objective.data.n_rows
    cdef const double* base = (<RowTerm>objective.data).rows.base  # it includes the noise floor
    (<RowTerm>objective.data).rows.base = read(&objective.model.offset, objective.problem, n, out)
    try:
        (<RowTerm>objective.data).run(PREDICT, theta, NULL)
    finally:
        (<RowTerm>objective.data).rows.base = base
    copy(out, (<RowTerm>objective.data).latest, n)
    return 0


cdef int write_rows(RowTerm data, const double* theta, RowOutputs* out) except -1 nogil:
    cdef Change unused = Change(0, 0, 0)
    data.run(PREDICT, theta, NULL)
    kernels.row_loss(&data.rows, 0, data.n_rows, data.latest, NULL, out, &unused)
    return 0


cdef inline double* part(cnp.ndarray array, Py_ssize_t k) noexcept nogil:
    return <double*>(cnp.PyArray_BYTES(array) + k * cnp.PyArray_STRIDE(array, 0))


def derivatives(
    Objective objective not None, cnp.ndarray theta, cnp.ndarray value not None,
    cnp.ndarray gradient=None, cnp.ndarray v=None, cnp.ndarray second=None, cnp.ndarray prior=None,
):
    """Fill the outputs for each problem, which is the first axis of every array.

    `second` gets the Hessian times v or, with no v, the Hessian, and `prior` the curvatures of the
    prior. Both need `gradient`. With no theta, `value` and `gradient` are those of the last call.
    """
    cdef Py_ssize_t k, count = len(value), p = objective.p
    cdef double* slope = NULL
    cdef Change change
    cdef Band H
    with nogil:
        for k in range(count):
            if theta is not None:
                objective.load(k)
                if gradient is not None:
                    slope = part(gradient, k)
                objective.evaluate(part(theta, k), slope, &change)
                part(value, k)[0] = change.value
            if prior is not None and objective.prior is not None:
                copy(part(prior, k), (<RowTerm>objective.prior).curvature, p)
            if part(value, k)[0] == INFINITY:
                if slope:
                    fill(slope, NAN, p)
                if second is not None:
                    fill(part(second, k), NAN, p * p if v is None else p)
            elif v is not None:
                objective.product(part(v, k), part(second, k))
            elif second is not None:
                H = Band(part(second, k), p, p - 1, p)
                objective.hessian(&H, NULL)
                mirror(&H)
            if k % 64 == 63 or objective.pass_cost > 1e4:
                poll(&objective.watch, now())


def by_row(
    Objective objective not None, cnp.ndarray theta not None, cnp.ndarray prediction=None,
    cnp.ndarray losses=None, cnp.ndarray slopes=None, cnp.ndarray curvatures=None,
    cnp.ndarray weights=None, cnp.ndarray bounds=None, bint loaded=False,
):
    """Fill the outputs for each problem, or just the `loaded` one, on every array's first axis.

    `slopes` and `curvatures`, the derivatives of the weighted `losses`, need those and each other.
    """
    cdef RowTerm data = <RowTerm?>objective.data
    cdef Py_ssize_t k, count = len(theta), p = objective.p
    cdef RowOutputs outputs = RowOutputs(NULL, NULL, NULL, NULL)
    with nogil:
        for k in range(count):
            if not loaded:
                objective.load(k)
            if prediction is not None:
                write_prediction(objective, part(theta, k), part(prediction, k))
            if slopes is not None:
                outputs = RowOutputs(NULL, part(slopes, k), part(curvatures, k), NULL)
            if losses is not None:
                outputs.value = part(losses, k)
                write_rows(data, part(theta, k), &outputs)
            if weights is not None:
                write_weights(data, part(weights, k))
            if bounds is not None:
                copy(part(bounds, k), objective.lower, p)
                copy(part(bounds, k) + p, objective.upper, p)
            if k % 64 == 63 or objective.pass_cost > 1e4:
                poll(&objective.watch, now())
