import numpy as np

from semilog.cython_api cimport (
    CONVERGED, Handle, Summary, check, close_handle, n_coefficients, open_handle, solve,
)


def fit(problem):
    cdef Summary summary
    cdef double[::1] theta
    cdef Handle* handle = open_handle(problem, 1)
    try:
        theta = np.empty(n_coefficients(handle))
        with nogil:
            code = solve(handle, 0, NULL, 1e-8, 100_000, &theta[0], &summary)
        check(handle, code)
    finally:
        close_handle(handle)
    return np.asarray(theta), summary.status == CONVERGED
