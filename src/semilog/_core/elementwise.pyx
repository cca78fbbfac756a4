"""The solver's loss formulas, value by value, for `semilog.losses`."""

from semilog._core.abi cimport (
    LINEX, POISSON, RELATIVE, REVERSE_ENTROPY, SEMILOG, SQUARED, LossKind,
)
from semilog._core.dispatch cimport kernels

KINDS = {
    "semilog": SEMILOG,
    "squared": SQUARED,
    "relative": RELATIVE,
    "reverse_entropy": REVERSE_ENTROPY,
    "poisson": POISSON,
    "linex": LINEX,
}


def loss_values(
    LossKind kind, double parameter, const double[::1] truth, const double[::1] action,
    double[::1] out,
):
    """Fill `out` with the loss of each pair. Values outside the loss's domain are not checked."""
    if not truth.shape[0] == action.shape[0] == out.shape[0]:
        raise ValueError("truth, action and out must have one length.")
    if out.shape[0]:
        with nogil:
            kernels.loss_values(kind, parameter, &truth[0], &action[0], &out[0], out.shape[0])


def all_between(const double[::1] values, double least, double greatest):
    """Whether least <= value <= greatest throughout, which a NaN never is."""
    cdef double[8] outside = [0, 0, 0, 0, 0, 0, 0, 0]  # separate counts let the loop vectorise
    cdef Py_ssize_t i, j, n = values.shape[0], whole = n - n % 8
    cdef double value
    for i in range(0, whole, 8):
        for j in range(8):
            value = values[i + j]
            outside[j] += 0.0 if (least <= value) & (value <= greatest) else 1.0
    for i in range(whole, n):
        if not least <= values[i] <= greatest:
            return False
    for j in range(8):
        if outside[j]:
            return False
    return True
