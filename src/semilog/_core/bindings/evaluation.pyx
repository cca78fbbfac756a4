"""Python's way to an objective's values and derivatives. Arrays are contiguous float64."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN

import numpy as np

from semilog._core.bindings.queue cimport Queue, is_small
from semilog._core.linalg.cholesky cimport mirror
from semilog._core.matrix.base cimport Matrix
from semilog._core.matrix.sandwich cimport Sandwich
from semilog._core.objective.data cimport DataTerm
from semilog._core.objective.objective cimport Objective
from semilog._core.objective.row_term cimport RowTerm
from semilog._core.objective.term cimport Term
from semilog._core.runtime.abi cimport Band, Change, RowOutputs
from semilog._core.runtime.costs cimport BRIEF, evaluation_cost
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, copy, fill
from semilog._core.runtime.threads cimport Watch, now, poll

cnp.import_array()

cdef const Py_ssize_t LOADS_PER_LOOK = 64  # at the clock, which takes as long as a tiny problem's


cdef inline double* data_of(cnp.ndarray array):
    return NULL if array is None else <double*>cnp.PyArray_DATA(array)


cdef object vector(const double* values, Py_ssize_t n):
    result = np.empty(n)
    copy(data_of(result), values, n)
    return result


def load(Objective objective not None, Py_ssize_t problem):
    """Turn to one problem. Return how many rows are invalid, and whether y is out of range."""
    if objective.size.pass_cost < BRIEF:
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
            if k % LOADS_PER_LOOK == 0:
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
    return (
        vector(objective.feasible.lower, objective.p), vector(objective.feasible.upper, objective.p)
    )


def matrices(Objective objective not None):
    """That of each term that has rows, the data first. The Hessian is the sum of their Gram
    matrices, weighted by the rows' curvatures."""
    return [(<Term>term).matrix for term in objective.all_terms if isinstance(term, RowTerm)]


def curvatures(Objective objective not None):
    """The weighted second derivative of each row's loss, for each of those matrices."""
    return [
        vector((<RowTerm>term).curvature, (<RowTerm>term).n_rows)
        for term in objective.all_terms if isinstance(term, RowTerm)
    ]


def gram(Matrix matrix not None, cnp.ndarray weights not None, int threads):
    """X' diag(w) X for each row w of `weights`."""
    cdef Py_ssize_t k, p = matrix.n_cols, count = len(weights)
    cdef cnp.ndarray grams = np.zeros((count, p, p))
    cdef Sandwich sandwich = Sandwich(Arena(), threads)
    cdef Watch watch = Watch(0, NULL)
    cdef Band H
    matrix = matrix.for_one_thread()
    with nogil:
        for k in range(count):
            H = Band(part(grams, k), p, p - 1, p)
            sandwich.add(matrix, part(weights, k), &H, &watch)
            mirror(&H)
            poll(&watch, now())
    return grams


def product(Objective objective not None, cnp.ndarray v not None):
    result = np.empty(objective.p)
    cdef const double* given = data_of(v)
    cdef double* out = data_of(result)
    with nogil:
        objective.product(given, out)
    return result


cdef int write_prediction(DataTerm data, const double* theta, double* out) except -1 nogil:
    copy(out, data.predict(theta, data.true_offset), data.n_rows)
    return 0


cdef int write_rows(RowTerm data, const double* theta, RowOutputs* out) except -1 nogil:
    cdef Change unused = Change(0, 0, 0)
    cdef const double* mu = data.predict(theta, data.rows.base)
    kernels.row_loss(&data.rows, 0, data.n_rows, mu, NULL, out, &unused)
    return 0


cdef void write_penalty_curvatures(Objective objective, double* out) noexcept nogil:
    cdef int k
    for k in range(1, objective.n_terms):
        if (<Term>objective.terms[k]).n_rows:
            copy(out, (<RowTerm>objective.terms[k]).curvature, (<Term>objective.terms[k]).n_rows)
            out += (<Term>objective.terms[k]).n_rows


cdef inline double* part(cnp.ndarray array, Py_ssize_t k) noexcept nogil:
    if array is None:
        return NULL
    return <double*>(cnp.PyArray_BYTES(array) + k * cnp.PyArray_STRIDE(array, 0))


cdef class Question(Queue):
    """Something to work out for each problem, which is the first axis of every array."""

    cdef Objective objective

    cdef int ask(self, Objective objective, Py_ssize_t count) except -1:
        if count == 1:
            with nogil:
                self.do(<void*>objective, 0)
            return 0
        cdef int threads = objective.threads if is_small(objective.model) else 1
        self.objective = objective
        if threads > 1 and not objective.is_serial():
            self.objective = Objective(objective.model, 1)
        return self.share_out(count, evaluation_cost(&objective.size), threads)

    cdef object workspace(self, bint leading):
        return self.objective if leading else Objective(self.objective.model, 1)


@cython.final
cdef class Derivatives(Question):
    cdef cnp.ndarray theta, value, gradient, v, second, penalties

    cdef int do(self, void* objective, Py_ssize_t k) except -1 nogil:
        return self.answer(<Objective>objective, k)

    cdef int answer(self, Objective objective, Py_ssize_t k) except -1 nogil:
        cdef Py_ssize_t p = objective.p
        cdef double* slope = NULL
        cdef Change change
        cdef Band H = Band(part(self.second, k), p, p - 1, p)
        if self.theta is not None:
            objective.load(k)
            slope = part(self.gradient, k)
            objective.evaluate(part(self.theta, k), slope, &change)
            part(self.value, k)[0] = change.value
        if self.penalties is not None:
            write_penalty_curvatures(objective, part(self.penalties, k))
        if part(self.value, k)[0] == INFINITY:
            if slope:
                fill(slope, NAN, p)
            if H.data:
                fill(H.data, NAN, p * p if self.v is None else p)
        elif self.v is not None:
            objective.product(part(self.v, k), H.data)
        elif H.data:
            objective.hessian(&H, NULL)
            mirror(&H)
        return 0


def derivatives(
    Objective objective not None, cnp.ndarray theta, cnp.ndarray value not None,
    cnp.ndarray gradient=None, cnp.ndarray v=None, cnp.ndarray second=None,
    cnp.ndarray penalties=None,
):
    """Fill the outputs for each problem, which is the first axis of every array.

    `second` gets the Hessian times v or, with no v, the Hessian, and `penalties` the curvatures
    of all rows besides the data's. Both need `gradient`. With no theta, `value` and `gradient` are
    those of the last call.
    """
    cdef Derivatives question = Derivatives.__new__(Derivatives)
    question.theta, question.value, question.gradient = theta, value, gradient
    question.v, question.second, question.penalties = v, second, penalties
    question.widest = objective.p if second is not None and v is None else 0
    question.ask(objective, len(value))


@cython.final
cdef class ByRow(Question):
    cdef cnp.ndarray theta, prediction, losses, slopes, curvatures, weights, bounds
    cdef bint loaded

    cdef int do(self, void* objective, Py_ssize_t k) except -1 nogil:
        return self.answer(<Objective>objective, k)

    cdef int answer(self, Objective objective, Py_ssize_t k) except -1 nogil:
        cdef RowOutputs outputs = RowOutputs(
            part(self.losses, k), part(self.slopes, k), part(self.curvatures, k), NULL
        )
        if not self.loaded:
            objective.load(k)
        if self.prediction is not None:
            write_prediction(
                <DataTerm>objective.data, part(self.theta, k), part(self.prediction, k)
            )
        if self.losses is not None:
            write_rows(<RowTerm>objective.data, part(self.theta, k), &outputs)
        if self.weights is not None:
            write_weights(<RowTerm>objective.data, part(self.weights, k))
        if self.bounds is not None:
            copy(part(self.bounds, k), objective.feasible.lower, objective.p)
            copy(part(self.bounds, k) + objective.p, objective.feasible.upper, objective.p)
        return 0


def by_row(
    Objective objective not None, cnp.ndarray theta not None, cnp.ndarray prediction=None,
    cnp.ndarray losses=None, cnp.ndarray slopes=None, cnp.ndarray curvatures=None,
    cnp.ndarray weights=None, cnp.ndarray bounds=None, bint loaded=False,
):
    """Fill the outputs for each problem, or just the `loaded` one, on every array's first axis.

    `slopes` and `curvatures` are the derivatives of the weighted `losses`, and need them.
    """
    cdef ByRow question = ByRow.__new__(ByRow)
    if not isinstance(objective.data, RowTerm):
        raise TypeError("The rows of this objective are held elsewhere.")
    question.theta, question.prediction, question.losses = theta, prediction, losses
    question.slopes, question.curvatures, question.weights = slopes, curvatures, weights
    question.bounds, question.loaded = bounds, loaded
    question.ask(objective, len(theta))
