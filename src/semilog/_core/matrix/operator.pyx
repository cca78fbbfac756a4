"""A matrix whose arithmetic is done by a Python object: an operator."""

cimport cython
cimport numpy as cnp

from semilog._core.runtime.abi cimport PLAIN, SQUARES, Band, Entries
from semilog._core.matrix.dense cimport DenseMatrix
from semilog._core.matrix.base cimport Matrix
from semilog._core.runtime.costs cimport operator_pass_cost
from semilog._core.runtime.memory cimport fill

cnp.import_array()


cdef object view(const double* values, cnp.npy_intp n):
    return cnp.PyArray_SimpleNewFromData(1, &n, cnp.NPY_DOUBLE, <void*>values)


cdef object owned(const double* values, Py_ssize_t n):
    """A copy, since Python code may keep or change what it is given."""
    return view(values, n).copy() if values else None


cdef int add(double* out, Py_ssize_t n, object values) except -1:
    target = view(out, n)
    target += values
    return 0


@cython.final
cdef class OperatorMatrix(Matrix):
    """`products` does the arithmetic, in Python. The whole matrix is one block of rows."""

    def __init__(self, products):
        self.products, self.last = products, ()
        self.n_rows, self.n_cols = products.shape
        self.n_stored = self.n_cols
        self.block, self.bandwidth, self.finite = self.n_rows, self.n_cols - 1, True
        self.has_negatives, self.has_empty_rows = products.has_negatives, products.has_empty_rows
        self.pass_cost = operator_pass_cost(self.n_rows, self.n_cols)
        self.gram_cost = self.n_cols * self.pass_cost
        self.full, self.precision = True, products.precision

    cdef Matrix for_one_thread(self):
        return OperatorMatrix(self.products)

    cdef void stored_matvec(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        with gil:
            try:
                if self.error is None:
                    self.last = owned(v, self.n_cols), self.products.matvec(owned(v, self.n_cols))
                    add(out, self.n_rows, self.last[1])
            except BaseException as error:
                self.error = error

    cdef void errors(
        self, Py_ssize_t start, Py_ssize_t stop, const double* v, double* out
    ) noexcept nogil:
        fill(out, 0, self.n_rows)
        with gil:
            try:
                if self.error is None:
                    add(out, self.n_rows, self.products.errors(owned(v, self.n_cols)))
            except BaseException as error:
                self.error = error

    cdef void* with_entries(self) except NULL nogil:
        with gil:
            if self.dense is None:
                self.dense = DenseMatrix(self.products.columns(), 1)
        return <void*>self.dense

    cdef void stored_rmatvec(
        self, Py_ssize_t start, Py_ssize_t stop, Entries entries, const double* factors, double* out
    ) noexcept nogil:
        with gil:
            try:
                if self.error is None:
                    given = owned(factors, self.n_rows)
                    add(out, self.n_cols, (
                        self.products.rmatvec(given) if entries == PLAIN
                        else self.products.squares(given, *self.last) if entries == SQUARES
                        else self.products.magnitudes(given)
                    ))
            except BaseException as error:
                self.error = error

    cdef void stored_gram(
        self, Py_ssize_t start, Py_ssize_t stop, const double* weight, Band* out, Py_ssize_t first,
        Py_ssize_t last, double* scratch,
    ) noexcept nogil:
        cdef Py_ssize_t j
        with gil:
            try:
                weights = owned(weight, self.n_rows)
                if self.error is None:
                    for j in range(first, last):
                        column = self.products.gram_column(weights, j)
                        add(out.data + j * (out.stride + 1), out.n - j, column[j:])
            except BaseException as error:
                self.error = error

    cdef int check(self) except -1 nogil:
        if self.error is not None:
            with gil:
                error, self.error = self.error, None
                raise error
        return 0
