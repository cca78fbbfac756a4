cdef struct Region:
    Py_ssize_t p
    const double* lower
    const double* upper
    bint has_total
    double total


cdef void project(
    const Region* region, const double* floor, double* metric, double* x
) noexcept nogil
cdef void enter(const Region* region, double* scratch, double* x) noexcept nogil
cdef void tidy_total(const Region* region, double* x) noexcept nogil


cdef inline double room(const Region* region, const double* x, Py_ssize_t j) noexcept nogil:
    """The distance to the nearer bound."""
    return min(x[j] - region.lower[j], region.upper[j] - x[j])


cdef inline double excess_total(const Region* region, const double* x) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(region.p):
        total += x[j]
    return total - region.total
