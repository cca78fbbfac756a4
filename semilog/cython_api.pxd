# Evaluate and solve a semilog.Problem from Cython, without the GIL:
#
#     from semilog.cython_api cimport Handle, close_handle, open_handle, solve
#
# The declarations, with their comments, are in semilog/_core/api.pxd.

from semilog._core.api cimport (  # no-cython-lint: all are for export
    BAD_ARGUMENT, CONVERGED, MAX_ITER, NO_DATA, OK, RAISED, STALLED, Handle, Summary,
    check, close_handle, hessp, loss_and_gradient, n_coefficients, n_problems, open_handle, solve,
)
