"""The objective is a sum of terms. A term owns its rows and adds only p-sized results to outputs.

Second derivatives are those at the point last evaluated. Each method does nothing by default.
"""

cimport cython
from libc.math cimport hypot

from semilog._core.linalg.householder cimport Tableau
from semilog._core.matrix.base cimport Matrix
from semilog._core.runtime.abi cimport Band, Change
from semilog._core.runtime.threads cimport Watch


@cython.no_gc
cdef class Term:
    cdef void restrict(self, Py_ssize_t problem, double* upper) noexcept nogil:
        """Lower the upper bounds to where the term is finite."""

    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil:
        """Turn to one problem of a batch. Columns whose `upper` is 0 can explain nothing."""
        return 0

    cdef int relax(self, int stage) except -1 nogil:
        """Swap the loss for a milder one. Stage `stages` is the mildest, and 0 the true loss."""
        return 0

    cdef int survey(self, Survey* survey) except -1 nogil:
        return 0

    cdef void limit_sizes(self, double* typical, double unit) noexcept nogil:
        """Lower the sizes that the survey suggests, where the term rules them out."""

    cdef int evaluate(self, const double* theta, double* gradient, Change* change) except -1 nogil:
        """With a NULL theta, take the quadratic model about a perfect fit, at theta = 0."""
        return 0

    cdef int accept(self) except -1 nogil:
        """Measure later changes from the point last evaluated."""
        return 0

    cdef double steepest_fall(self) except -1 nogil:
        """The largest share of its way to an edge that a prediction has gone since `accept`."""
        return 0

    cdef int mark_falling(self, double* out) except -1 nogil:
        """Add something positive for the columns of the rows that have fallen too far."""
        return 0

    cdef int add_diagonal(self, double* out) except -1 nogil:
        return 0

    cdef int add_product(self, const double* v, double* out) except -1 nogil:
        return 0

    cdef int add_hessian(self, Band* out, Matrix reordered, Watch* watch) except -1 nogil:
        """`reordered`, unless None, is this term's matrix in the column order of `out`."""
        return 0

    cdef int add_separable(self, double* curvature, double* stiffness) except -1 nogil:
        """Add the curvature of rows with one entry, and raise `stiffness` to at least theirs."""
        return 0

    cdef int add_root(self, Tableau* out, double* linear, Watch* watch) except -1 nogil:
        """At the accepted point, append rows [T c] such that T'T is the Hessian, and T'c the
        gradient less what is added to `linear`."""
        return 0

    cdef int add_rounding(
        self, const double* theta, Rounding* out, double* slope_sizes
    ) except -1 nogil:
        """At theta, the accepted point. `slope_sizes`, unless NULL, gains |X|' |slopes|."""
        return 0

    cdef int add_flatness(
        self, const double* direction, const double* sizes, Flatness* out
    ) except -1 nogil:
        """At the accepted point, against the rounding of coefficients that have these sizes."""
        return 0


cdef void pool_rounding(Rounding* whole, Rounding part) noexcept nogil:
    whole.first, whole.second = hypot(whole.first, part.first), whole.second + part.second
    whole.misfit = max(whole.misfit, part.misfit)


cdef void pool_flatness(Flatness* whole, Flatness part) noexcept nogil:
    whole.curved = max(whole.curved, part.curved)
    whole.slope, whole.slope_error = whole.slope + part.slope, whole.slope_error + part.slope_error
