"""The terms besides the data. The core knows each by a class here and a line in PENALTIES."""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, exp, log, sqrt

from semilog._core.linalg.householder cimport Tableau
from semilog._core.objective.field cimport read, read_into
from semilog._core.objective.model cimport Model
from semilog._core.objective.term cimport Flatness, Rounding, Survey
from semilog._core.runtime.abi cimport SEMILOG, SQUARED, Change
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, fill
from semilog._core.runtime.threads cimport Watch

cdef const double PLAUSIBLE_SPREAD = 100  # of a coefficient's size over the geometric mean of all


@cython.final
@cython.no_gc
cdef class PriorTerm(RowTerm):
    """The semilog loss of an identity matrix."""

    def __cinit__(self, Model model not None, Arena arena not None, int threads):
        self.prepare(model.options["identity"], arena, threads)
        self.prior, self.prior_weight = model.field("prior"), model.field("prior_weight")
        self.rows.kind, self.rows.parameter, self.barrier = SEMILOG, 1, True
        self.target, self.weight = arena.doubles(self.n_rows), arena.doubles(self.n_rows)

    cdef void restrict(self, Py_ssize_t problem, double* upper) noexcept nogil:
        cdef const double* weight = read(&self.prior_weight, problem, self.n_rows, self.weight)
        cdef const double* prior = read(&self.prior, problem, self.n_rows, self.target)
        cdef Py_ssize_t j
        for j in range(self.n_rows):
            if prior[j] == 0 and weight[j] > 0:
                upper[j] = 0

    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil:
        cdef const double* given = read(&self.prior_weight, problem, self.n_rows, self.weight)
        cdef Py_ssize_t j
        self.rows.target = read(&self.prior, problem, self.n_rows, self.target)
        for j in range(self.n_rows):
            self.weight[j] = given[j] if self.rows.target[j] > 0 else 0
        self.rows.weight = self.weight
        return 0


@cython.final
@cython.no_gc
cdef class QuadraticTerm(RowTerm):
    """The squared loss of L against zeros, with weight l2 / 2."""

    def __cinit__(self, Model model not None, Arena arena not None, int threads):
        self.prepare(model.options["penalty"], arena, threads)
        cdef double* zeros = arena.doubles(self.n_rows)
        fill(zeros, 0, self.n_rows)
        self.l2, self.weight = model.field("l2"), arena.doubles(self.n_rows)
        self.rows.kind, self.rows.target, self.rows.weight = SQUARED, zeros, self.weight
        self.quadratic = self.draws_all = True

    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil:
        read_into(&self.l2, problem, self.n_rows, 0, self.weight)
        kernels.multiply(0.5, self.weight, NULL, self.weight, self.n_rows)
        return 0

    cdef int survey(self, Survey* survey) except -1 nogil:
        """It lies above the plane 0, whatever the signs in L."""
        self.has_accepted = False
        return 0

    cdef void limit_sizes(self, double* typical, double unit) noexcept nogil:
        """A column that the data barely see looks huge, but this penalty forbids that."""
        cdef Py_ssize_t j, p = self.matrix.n_cols
        cdef double logs = 0
        for j in range(p):
            logs += log(typical[j])
        cdef double ceiling = max(
            PLAUSIBLE_SPREAD * exp(logs / p), sqrt(unit / (2 * self.weight[0]))
        )
        for j in range(p):
            typical[j] = min(typical[j], ceiling)


@cython.final
@cython.no_gc
cdef class LinearTerm(Term):
    """l1 . theta"""

    def __cinit__(self, Model model not None, Arena arena not None, int threads):
        self.l1, self.p, self.quadratic = model.field("l1"), model.n_cols, True
        self.slopes = arena.doubles(self.p)

    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil:
        read_into(&self.l1, problem, self.p, 0, self.slopes)
        return 0

    cdef int survey(self, Survey* survey) except -1 nogil:
        kernels.axpy(1, self.slopes, NULL, survey.pull, self.p)
        return 0

    cdef int evaluate(self, const double* theta, double* gradient, Change* change) except -1 nogil:
        if theta:
            change.value += kernels.dot(self.slopes, theta, NULL, self.p)
        if gradient:
            kernels.axpy(1, self.slopes, NULL, gradient, self.p)
        return 0

    cdef int add_root(self, Tableau* out, double* linear, Watch* watch) except -1 nogil:
        kernels.axpy(1, self.slopes, NULL, linear, self.p)
        return 0

    cdef int add_rounding(
        self, const double* theta, Rounding* out, double* slope_sizes
    ) except -1 nogil:
        out.misfit = INFINITY  # fitting every row does not minimise it
        if slope_sizes:
            kernels.axpy(1, self.slopes, NULL, slope_sizes, self.p)
        return 0

    cdef int add_flatness(
        self, const double* direction, const double* sizes, Flatness* out
    ) except -1 nogil:
        out.slope += kernels.dot(self.slopes, direction, NULL, self.p)
        out.slope_error += DBL_EPSILON * kernels.dot(self.slopes, sizes, NULL, self.p)
        return 0


# The option that calls for each term, in the order of their sum. Those with a barrier come first.
PENALTIES = {"prior": PriorTerm, "penalty": QuadraticTerm, "l1": LinearTerm}
