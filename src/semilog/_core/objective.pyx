"""The sum of the terms, over its feasible region: one thread's workspace for a model."""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, exp, fabs, log, sqrt

from semilog._core.abi cimport SEMILOG, Band, Change
from semilog._core.dispatch cimport kernels
from semilog._core.householder cimport Tableau, compress
from semilog._core.linalg cimport band_size
from semilog._core.matrix cimport Matrix
from semilog._core.memory cimport Arena, copy, fill
from semilog._core.model cimport Field, Model, read
from semilog._core.region cimport excess_total
from semilog._core.remote cimport RemoteTerm
from semilog._core.term cimport Flatness, Rounding, RowTerm, Survey, Term
from semilog._core.threads cimport parts_for
from semilog._core.terms cimport DataTerm, PenaltyTerm, PriorTerm


cdef inline void read_into(
    const Field* field, Py_ssize_t problem, Py_ssize_t n, double default, double* out
) noexcept nogil:
    if field.data:
        copy(out, read(field, problem, n, out), n)
    else:
        fill(out, default, n)


@cython.final
@cython.no_gc
cdef class Objective:
    def __init__(self, Model model not None, int threads):
        cdef Term term
        cdef Arena arena = Arena()
        self.model, self.arena, self.threads, self.problem = model, arena, threads, -1
        self.p = self.region.p = model.n_cols
        self.region.lower = self.lower = arena.doubles(self.p)
        self.region.upper = self.upper = arena.doubles(self.p)
        self.pull, self.scale = arena.doubles(self.p), arena.doubles(self.p)
        self.typical, self.l1_buffer = arena.doubles(self.p), arena.doubles(self.p)
        self.data = DataTerm(model, arena, threads) if model.remote is None else RemoteTerm(model)
        if model.identity is not None:
            self.prior = PriorTerm(model, arena, threads)
        if model.penalty is not None:
            self.penalty = PenaltyTerm(model, arena, threads)
        for term in (self.data, self.prior, self.penalty):
            if term is not None:
                self.terms[self.n_terms] = <void*>term
                self.n_terms += 1
                self.n_rows += term.n_rows
                self.reach = max(self.reach, term.reach)
                self.pass_cost += term.pass_cost
                self.gram_cost += term.gram_cost
                self.has_singletons |= term.has_singletons
        self.signed = self.data.has_negatives
        self.is_operator = model.matrix is not None and not model.matrix.threadable
        self.roaming = 1e4 if self.signed else 1  # columns that cancel let it go further
        self.is_plain = model.loss.kind == SEMILOG and model.loss.parameter == 1 and not (
            model.noise_floor.data or model.offset.data or model.low.data or model.lower.data
            or model.upper.data or model.total.data or model.l1.data or self.n_terms > 1
        ) and model.remote is None
        self.is_quadratic = model.loss.quadratic and self.prior is None
        self.precision = self.data.precision
        self.has_barrier = model.loss.barrier or self.prior is not None

    cdef bint is_serial(self) noexcept:
        """Whether solving it gives the bits that one thread would."""
        return self.threads == 1 or (
            parts_for(max(self.gram_cost, self.pass_cost), 2) == 1 and self.p < 128
        )

    cdef int load(self, Py_ssize_t problem) except -1 nogil:
        cdef int k
        if problem != self.problem or self.relaxed or self.narrowed:  # an error can leave it so
            self.problem, self.surveyed, self.relaxed = -1, False, False
            self.n_terms = 1 + (self.prior is not None) + (self.penalty is not None)
            self.narrow_to(NULL)
            self.l1 = read(&self.model.l1, problem, self.p, self.l1_buffer)
            self.load_region(problem)
            for k in range(self.n_terms):
                (<Term>self.terms[k]).load(problem, self.upper)
            self.problem = problem
        return 0

    cdef void load_region(self, Py_ssize_t problem) noexcept nogil:
        cdef Py_ssize_t j
        cdef double rounding
        read_into(&self.model.lower, problem, self.p, 0, self.lower)
        read_into(&self.model.upper, problem, self.p, INFINITY, self.upper)
        if self.model.prior.data:  # `pull` and `scale` are free until the survey
            read_into(&self.model.prior, problem, self.p, 0, self.pull)
            read_into(&self.model.prior_weight, problem, self.p, 0, self.scale)
            for j in range(self.p):
                if self.pull[j] == 0 and self.scale[j] > 0:
                    self.upper[j] = 0
        self.region.has_total = self.model.total.data != NULL
        if self.region.has_total:
            read_into(&self.model.total, problem, 1, 0, &self.region.total)
            rounding = 4e-16 * self.region.total
            # A total that leaves a single point is the same as equal bounds.
            if excess_total(&self.region, self.lower) >= -rounding:
                copy(self.upper, self.lower, self.p)
                self.region.has_total = False
            elif excess_total(&self.region, self.upper) <= rounding:
                copy(self.lower, self.upper, self.p)
                self.region.has_total = False

    cdef int relax(self, int stage) except -1 nogil:
        cdef bint boxing = stage and self.model.low.data  # penalties have no say in meeting a box
        self.surveyed, self.relaxed = False, stage > 0
        self.data.relax(stage)
        self.l1 = read(&self.model.l1, self.problem, self.p, self.l1_buffer)
        if boxing:
            self.l1 = NULL
        self.n_terms = 1 + (self.prior is not None) + (self.penalty is not None and not boxing)
        return self.survey()

    cdef int survey(self) except -1 nogil:
        """Find the natural size of the loss, and of each coefficient and its gradient."""
        cdef Survey survey = Survey(self.pull, self.typical, 0, 0, 0)
        cdef Py_ssize_t j
        cdef double usual = 0
        cdef int k
        if self.surveyed:
            return 0
        fill(self.pull, 0, self.p)
        fill(self.typical, 0, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).survey(&survey)
        self.unit, self.intercept, self.floor = survey.unit, survey.intercept, survey.floor
        self.n_unseen, self.mass = 0, 0
        for j in range(self.p):
            self.mass += self.typical[j]
            if self.l1:
                self.pull[j] += self.l1[j]
            self.typical[j] /= self.pull[j]
            if 0 < self.typical[j] < INFINITY:
                usual += self.typical[j]
            else:
                self.typical[j] = 0
                self.n_unseen += 1
        usual = usual / (self.p - self.n_unseen) if usual > 0 else 1
        if self.region.has_total:
            usual = self.region.total / self.p
        for j in range(self.p):
            self.scale[j] = self.pull[j]
            if self.typical[j] == 0:
                self.typical[j] = usual
                if not self.pull[j] > 0:
                    self.scale[j] = (self.unit if self.unit > 0 else 1) / (self.p * usual)
        if self.penalty is not None:
            self.rein_in_typical()
        self.surveyed = True
        return 0

    cdef void rein_in_typical(self) noexcept nogil:
        """A column that the data barely see looks huge, but a quadratic penalty forbids that."""
        cdef double l2, ceiling, logs = 0
        cdef Py_ssize_t j
        read_into(&self.model.l2, self.problem, 1, 0, &l2)
        for j in range(self.p):
            logs += log(self.typical[j])
        ceiling = max(100 * exp(logs / self.p), sqrt(self.unit / l2))
        for j in range(self.p):
            self.typical[j] = min(self.typical[j], ceiling)

    cdef bint is_idle(self, Py_ssize_t j) noexcept nogil:
        """Whether nothing could draw coefficient j from its lower bound."""
        return self.lower[j] == self.upper[j] or (
            self.pull[j] == 0 and self.penalty is None and not self.region.has_total
        )

    cdef double least_curvature(self, Py_ssize_t j) noexcept nogil:
        """A stand-in for a Hessian diagonal of 0, so small that steps go to the nearest bound."""
        return 1e-14 * self.scale[j] / self.typical[j]

    cdef int evaluate(self, const double* theta, double* gradient, Change* change) except -1 nogil:
        """`gradient` may be NULL. The value is infinite outside the domain."""
        cdef int k
        change[0] = Change(0, 0, 0)
        if gradient:
            fill(gradient, 0, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).evaluate(theta, gradient, change)
            if k == 0 and not self.model.loss.barrier:
                change.fall = min(change.fall, 4.0)  # with no edge to fall to, no fall is too far
        if self.l1 and theta:
            change.value += kernels.dot(self.l1, theta, NULL, self.p)
        if self.l1 and gradient:
            kernels.axpy(1, self.l1, NULL, gradient, self.p)
        if not fabs(change.value) < INFINITY:
            change.value = INFINITY
        return 0

    cdef void narrow_to(self, void* matrix) noexcept nogil:
        """Pass over this copy of X from now on, or with NULL over X itself."""
        if matrix or self.narrowed:
            (<RowTerm>self.data).swept = matrix if matrix else <void*>(<RowTerm>self.data).matrix
        self.narrowed = matrix != NULL

    cdef int accept(self) except -1 nogil:
        cdef int k
        for k in range(self.n_terms):
            (<Term>self.terms[k]).accept()
        return 0

    cdef double steepest_fall(self) except -1 nogil:
        cdef double fall = self.data.steepest_fall() if self.model.loss.barrier else 0
        return fall if self.prior is None else max(fall, self.prior.steepest_fall())

    cdef int mark_falling(self, double* out) except -1 nogil:
        fill(out, 0, self.p)
        if self.model.loss.barrier:
            self.data.mark_falling(out)
        return 0 if self.prior is None else self.prior.mark_falling(out)

    cdef int diagonal(self, double* out) except -1 nogil:
        """The diagonal of the Hessian, or for an operator an estimate of it; never 0."""
        cdef Py_ssize_t j
        cdef int k
        fill(out, 0, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).add_diagonal(out)
        for j in range(self.p):
            if not out[j] > 1e-300:
                out[j] = self.least_curvature(j)
        return 0

    cdef int product(self, const double* v, double* out) except -1 nogil:
        cdef int k
        fill(out, 0, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).add_product(v, out)
        return 0

    cdef int hessian(self, Band* out, void** reordered) except -1 nogil:
        """`reordered`, unless NULL, has each term's matrix in the column order of `out`."""
        cdef int k
        fill(out.data, 0, band_size(out))
        for k in range(self.n_terms):
            if reordered:
                (<Term>self.terms[k]).add_hessian(out, <Matrix>reordered[k], &self.watch)
            else:
                (<Term>self.terms[k]).add_hessian(out, None, &self.watch)
        return 0

    cdef int separable(self, double* curvature, double* stiffness) except -1 nogil:
        """The part of the Hessian that rows with one entry give, at the accepted point."""
        cdef int k
        fill(curvature, 0, self.p)
        fill(stiffness, 0, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).add_separable(curvature, stiffness)
        return 0

    cdef int root(self, Tableau* out, double* linear) except -1 nogil:
        """At most p + 1 rows [T c], for which the Hessian is T'T and the gradient T'c + linear."""
        cdef int k
        out.n_rows = 0
        fill(linear, 0, self.p)
        if self.l1:
            copy(linear, self.l1, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).add_root(out, linear, &self.watch)
        return compress(out, &self.watch)

    cdef int rounding(self, const double* theta, Rounding* out, double* slope_errors) except -1 nogil:
        """At theta, the accepted point. `slope_errors`, unless NULL, gets the error that summing
        leaves in each component of the gradient."""
        cdef int k
        out[0] = Rounding(0, 0, INFINITY if self.l1 else 0)
        if slope_errors and self.l1:
            copy(slope_errors, self.l1, self.p)
        elif slope_errors:
            fill(slope_errors, 0, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).add_rounding(theta, out, slope_errors)
        if slope_errors:
            kernels.multiply(self.precision, slope_errors, NULL, slope_errors, self.p)
        return 0

    cdef double flatness(self, const double* direction, const double* sizes) except -1 nogil:
        """How far the rows move along a direction, in units of their rounding at these sizes."""
        cdef Flatness found = Flatness(0, 0, 0)
        cdef int k
        if self.l1:
            found.slope = kernels.dot(self.l1, direction, NULL, self.p)
            found.slope_error = DBL_EPSILON * kernels.dot(self.l1, sizes, NULL, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).add_flatness(direction, sizes, &found)
        return max(found.curved, fabs(found.slope) / found.slope_error if found.slope else 0)
