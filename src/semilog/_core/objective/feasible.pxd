from semilog._core.objective.field cimport Field
from semilog._core.runtime.memory cimport Spacer


cdef class Inverse:
    cdef Py_ssize_t n  # the length of its vectors
    cdef Py_ssize_t* members  # the column of each entry; NULL if it is the entry's own number
    cdef double* solved_normal  # M times the normal of the equality
    cdef bint has_normal  # its owner clears this whenever M changes

    cdef void solve(self, double* v) noexcept nogil


cdef class FeasibleSet:
    cdef Py_ssize_t p
    cdef double* lower
    cdef double* upper
    cdef Py_ssize_t n_equalities
    cdef double ceiling  # the bound on every coefficient that the equalities imply
    # The rest is private.
    cdef Field lower_field, upper_field, total_field
    cdef double total
    cdef double* weights
    cdef double* inner_upper
    cdef Spacer spacer

    cdef void load_bounds(self, Py_ssize_t problem) noexcept nogil
    cdef void load_equalities(self, Py_ssize_t problem) noexcept nogil
    cdef void load_cone(self, FeasibleSet whole) noexcept nogil
    cdef double surplus(self, const double* x) noexcept nogil

    cdef void project(self, const double* floor, const double* metric, double* x) noexcept nogil
    cdef void meet_total(self, const double* floor, const double* upper, double* x) noexcept nogil
    cdef void restore(self, double* x) noexcept nogil
    cdef void restore_below(self, const double* upper, double* x) noexcept nogil
    cdef void enter(self, double* x) noexcept nogil
    cdef void enter_below(self, const double* upper, double* x) noexcept nogil
    cdef void enter_interior(self, double* x) noexcept nogil
    cdef Py_ssize_t find_vertex(self, const double* stiffness, double* x) noexcept nogil

    cdef void estimate_multiplier(
        self, const double* theta, const double* gradient, const double* scale, double* out
    ) noexcept nogil
    cdef void newton_step(
        self, Inverse M, const double* gradient, const double* centre, const double* move,
        double* multiplier, double* step,
    ) noexcept nogil
    cdef void reduce(self, Inverse M, double* slopes) noexcept nogil


cdef inline double room(FeasibleSet feasible, const double* x, Py_ssize_t j) noexcept nogil:
    """The distance to the nearer bound."""
    return min(x[j] - feasible.lower[j], feasible.upper[j] - x[j])
