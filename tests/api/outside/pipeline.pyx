# cython: boundscheck=False
"""An extension that uses nothing of semilog but its cimport interface."""

from cython.parallel cimport prange, threadid

import numpy as np

from semilog cimport cython_api as sl

STATUSES = {
    "CONVERGED": sl.CONVERGED, "MAX_ITER": sl.MAX_ITER, "STALLED": sl.STALLED,
    "NO_DATA": sl.NO_DATA,
}


cdef class Session:
    cdef sl.Handle* handle
    cdef Py_ssize_t p

    def __cinit__(self, problem, int n_threads=1):
        self.handle = sl.open_handle(problem, n_threads)
        self.p = sl.n_coefficients(self.handle)

    def __dealloc__(self):
        sl.close_handle(self.handle)

    def loss(self, const double[::1] theta, Py_ssize_t column=0, double[::1] gradient=None):
        cdef double loss
        cdef double* out = NULL if gradient is None else &gradient[0]
        with nogil:
            code = sl.loss_and_gradient(self.handle, column, &theta[0], &loss, out)
        sl.check(self.handle, code)
        return loss

    def hessp(self, const double[::1] theta, const double[::1] v, Py_ssize_t column=0):
        cdef double[::1] product = np.empty(self.p)
        with nogil:
            code = sl.hessp(self.handle, column, &theta[0], &v[0], &product[0])
        sl.check(self.handle, code)
        return product.base

    def solve(
        self, Py_ssize_t column=0, const double[::1] theta0=None, double tol=1e-8,
        Py_ssize_t max_iter=1000,
    ):
        cdef double[::1] theta = np.empty(self.p)
        cdef const double* start = NULL
        cdef sl.Summary summary
        if theta0 is not None:
            start = &theta0[0]
        with nogil:
            code = sl.solve(self.handle, column, start, tol, max_iter, &theta[0], &summary)
        sl.check(self.handle, code)
        return theta.base, summary

    def refuses_nulls(self):
        cdef double[::1] vector = np.ones(self.p)
        cdef double* v = &vector[0]
        return [code == sl.BAD_ARGUMENT for code in [
            sl.loss_and_gradient(NULL, 0, v, v, v),
            sl.loss_and_gradient(self.handle, 0, NULL, v, v),
            sl.loss_and_gradient(self.handle, 0, v, NULL, v),
            sl.hessp(self.handle, 0, v, NULL, v),
            sl.hessp(self.handle, 0, v, v, NULL),
            sl.solve(NULL, 0, NULL, 1e-8, 10, v, NULL),
            sl.solve(self.handle, 0, NULL, 1e-8, 10, NULL, NULL),
        ]]


def solve_in_threads(problem):
    """Return theta, and the type of exception, if any, that each thread's handle met."""
    cdef sl.Handle* handles[3]
    cdef int[3] codes = [sl.OK, sl.OK, sl.OK]
    cdef int code, thread
    sessions = [Session(problem) for _ in range(3)]
    for thread in range(3):
        handles[thread] = (<Session>sessions[thread]).handle
    cdef Py_ssize_t column, k = sl.n_problems(handles[0])
    cdef double[:, ::1] theta = np.empty((k, sl.n_coefficients(handles[0])))
    for column in prange(k, nogil=True, num_threads=3, schedule="static"):
        thread = threadid()
        code = sl.solve(handles[thread], column, NULL, 1e-8, 1000, &theta[column, 0], NULL)
        if code != sl.OK:
            codes[thread] = code
    errors = []
    for thread in range(3):
        try:
            sl.check(handles[thread], codes[thread])
        except Exception as error:
            errors.append(type(error))
    return theta.base.T, errors
