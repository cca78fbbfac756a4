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
