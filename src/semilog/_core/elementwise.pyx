"""The compiled passes of `semilog.losses`: the solver's formulas, first steps and domain checks."""

from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport fabs
from libc.stdint cimport UINT64_MAX, uint64_t
from libc.string cimport memcpy

from semilog._core.abi cimport (
    LINEX, POISSON, RELATIVE, REVERSE_ENTROPY, SEMILOG, SQUARED, LossKind,
)
from semilog._core.dispatch cimport kernels


cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil


# Numbered clear of LossKind: first steps that NumPy finishes, then halves of three deviances.
cdef enum:
    CHECK = -1
    DIFFERENCE = -2
    DISTANCE = -3
    GAP = -4
    BINOMIAL = -5
    SHIFT_ALL = -6
    SHIFT_ZEROS = -7

cdef enum:
    RUN = 128  # values computed and then checked, while the next ones are on their way from memory

STEPS = {
    "check": CHECK,
    "difference": DIFFERENCE,
    "distance": DISTANCE,
    "gap": GAP,
    "binomial": BINOMIAL,
    "shift_all": SHIFT_ALL,
    "shift_zeros": SHIFT_ZEROS,
}
KINDS = {
    "semilog": SEMILOG,
    "squared": SQUARED,
    "relative": RELATIVE,
    "reverse_entropy": REVERSE_ENTROPY,
    "poisson": POISSON,
    "linex": LINEX,
}


cdef struct Range:
    double least
    double greatest


cdef inline uint64_t bits(double value) noexcept nogil:
    cdef uint64_t result = 0
    memcpy(&result, &value, sizeof(double))
    return result


cdef inline bint between(const double* values, Py_ssize_t n, Range allowed) noexcept nogil:
    # Non-negative floats are ordered as their bits are, and integer arithmetic vectorises where
    # comparisons do not. A range around 0 is tested through the magnitudes.
    cdef bint signed_range = allowed.least < 0
    cdef double top = min(-allowed.least, allowed.greatest) if signed_range else allowed.greatest
    cdef uint64_t low = 0 if signed_range else bits(fabs(allowed.least)), high = bits(fabs(top))
    cdef uint64_t kept = UINT64_MAX >> signed_range, borrow = 0, value
    cdef Py_ssize_t i
    for i in range(n):
        value = bits(values[i]) & kept
        borrow |= (value - low) | (high - value)
    if top < 0 or borrow >> 63:  # that test is only sufficient: it fails -0.0, for example
        for i in range(n):
            if not allowed.least <= values[i] <= allowed.greatest:
                return False
    return True


cdef void moved_poisson(
    int kind, const double* t, const double* a, double* out, Py_ssize_t n
) noexcept nogil:
    """The Poisson loss of a moved, and so rounded, pair, rescaled to its exact difference."""
    cdef double[RUN] true, taken
    cdef double sign = -1 if kind == BINOMIAL else 1, at_zero = 1 if kind == BINOMIAL else 0.5
    cdef double elsewhere = 0 if kind == SHIFT_ZEROS else at_zero, move, ratio
    cdef Py_ssize_t i
    for i in range(n):
        move = at_zero if t[i] == 0 else elsewhere
        true[i], taken[i] = move + sign * t[i], move + sign * a[i]
        # If they round to one number, any nearby pair has the same loss per squared difference.
        move = true[i] * (1 - DBL_EPSILON) if true[i] > DBL_MIN else 1
        taken[i] = move if true[i] == taken[i] else taken[i]
    kernels.loss_values(POISSON, 1, true, taken, out, n)
    for i in range(n):
        ratio = (t[i] - a[i]) / (true[i] - taken[i])
        out[i] *= ratio * ratio
    if kind == BINOMIAL:  # those were the failures; add the successes
        kernels.loss_values(POISSON, 1, t, a, true, n)
        for i in range(n):
            out[i] += true[i]


cdef inline void compute(
    int kind, double parameter, const double* t, const double* a, double* out, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    if kind >= 0:
        kernels.loss_values(<LossKind>kind, parameter, t, a, out, n)
    elif kind == DIFFERENCE:
        for i in range(n):
            out[i] = t[i] - a[i]
    elif kind == DISTANCE:
        for i in range(n):
            out[i] = fabs(t[i] - a[i])
    elif kind == GAP:
        for i in range(n):
            out[i] = fabs(t[i] - a[i]) / min(t[i], a[i])
    elif kind != CHECK:
        moved_poisson(kind, t, a, out, n)


def all_between(const double[::1] values, double least, double greatest):
    """Whether least <= value <= greatest throughout, which a NaN never is."""
    return not values.shape[0] or between(&values[0], values.shape[0], Range(least, greatest))


def loss_values(
    int kind, double parameter, const double[::1] truth, const double[::1] action,
    double[::1] out, tuple truth_range, tuple action_range,
):
    """Fill `out` by one of KINDS or STEPS. Return whether every value was in its closed range."""
    cdef Py_ssize_t i = 0, j, n
    cdef Range truths = Range(truth_range[0], truth_range[1])
    cdef Range actions = Range(action_range[0], action_range[1])
    cdef bint valid = True
    if not truth.shape[0] == action.shape[0] == out.shape[0]:
        raise ValueError("truth, action and out must have one length.")
    with nogil:
        while i < out.shape[0]:
            n = min(RUN, out.shape[0] - i)
            for j in range(i + 2 * RUN, min(i + 3 * RUN, out.shape[0]), 8):
                prefetch(&truth[j])
                prefetch(&action[j])
            compute(kind, parameter, &truth[i], &action[i], &out[i], n)
            valid &= between(&truth[i], n, truths) and between(&action[i], n, actions)
            i += n
    return valid
