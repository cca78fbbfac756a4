# What the solver and the per-instruction-set kernels agree on.

cdef enum LossKind:
    SEMILOG
    SQUARED
    RELATIVE
    REVERSE_ENTROPY
    POISSON
    LINEX


cdef struct Kernels:
    void (*loss_values)(
        LossKind, double, const double*, const double*, double*, Py_ssize_t
    ) noexcept nogil
