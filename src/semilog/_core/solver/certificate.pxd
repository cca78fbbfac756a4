from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport Objective


cdef void assess(Objective objective, Iterate* at, double* multiplier) noexcept nogil
cdef void tighten(
    Objective objective, Iterate* at, const double* curvature, const double* stiffness
) noexcept nogil
