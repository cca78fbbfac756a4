"""The sum of the terms, over the feasible set: one thread's workspace for a model."""

cimport cython
from libc.math cimport INFINITY, fabs

from semilog._core.linalg.cholesky cimport band_size
from semilog._core.linalg.householder cimport Tableau, compress
from semilog._core.matrix.base cimport Matrix
from semilog._core.matrix.dense cimport DenseMatrix
from semilog._core.objective.data cimport DataTerm
from semilog._core.objective.feasible cimport FeasibleSet
from semilog._core.objective.model cimport Model
from semilog._core.objective.penalties cimport PENALTIES
from semilog._core.objective.remote cimport RemoteTerm
from semilog._core.objective.row_term cimport RowTerm
from semilog._core.objective.term cimport Flatness, Rounding, Survey, Term
from semilog._core.runtime.abi cimport MOST_FALL, NO_CURVATURE, Band, Change
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, fill
from semilog._core.runtime.threads cimport parts_for

cdef const Py_ssize_t SERIAL_COLUMNS = 128  # with fewer, no factor is shared among threads
cdef const double ALL_BUT_FLAT = 1e-14  # so little curvature that a step goes to the nearest bound


@cython.final
@cython.no_gc
cdef class Objective:
    def __init__(self, Model model not None, int threads):
        cdef Arena arena = Arena()
        self.model, self.arena, self.threads, self.problem = model, arena, threads, -1
        self.p, self.size.p = model.n_cols, model.n_cols
        self.feasible = FeasibleSet.__new__(FeasibleSet, model, arena)
        self.pull, self.scale = arena.doubles(self.p), arena.doubles(self.p)
        self.typical = arena.doubles(self.p)
        if model.remote is None:
            self.data = DataTerm.__new__(DataTerm, model, arena, threads)
            self.features = DENSE if type(model.matrix) is DenseMatrix else 0
            self.features |= 0 if model.matrix.threadable else OPERATOR
            if not model.options or model.options.keys() == {"weights"}:
                self.start_bias = model.loss.start_bias
        else:
            self.data, self.features = RemoteTerm(model), REMOTE
        self.precision, self.signed = self.data.precision, self.data.signed
        self.features |= SIGNED if self.signed else 0
        self.all_terms, self.is_quadratic = [], True
        self.terms = <void**>arena.take((1 + len(PENALTIES)) * sizeof(void*))
        self.add_term(self.data)
        if model.options:
            self.has_box = "low" in model.options
            for name, kind in PENALTIES.items():
                if name in model.options:
                    self.add_term(kind(model, arena, threads))

    cdef int add_term(self, Term term) except -1:
        if term is not self.data:
            self.is_damped |= term.barrier
            self.features |= COUPLING if term.bandwidth else 0
        self.all_terms.append(term)
        self.terms[self.n_all_terms] = <void*>term
        self.n_terms = self.n_all_terms = self.n_all_terms + 1
        self.n_barriers += term.barrier
        self.n_rows += term.n_rows
        self.bandwidth = max(self.bandwidth, term.bandwidth)
        self.size.n_rows += term.n_rows
        self.size.pass_cost += term.pass_cost
        self.size.gram_cost += term.gram_cost
        self.has_singletons |= term.has_singletons
        self.has_barrier |= term.barrier
        self.draws_all |= term.draws_all
        self.is_quadratic &= term.quadratic
        return 0

    cdef bint is_serial(self) noexcept:
        """Whether solving it gives the bits that one thread would."""
        return self.threads == 1 or self.p < SERIAL_COLUMNS and (
            parts_for(max(self.size.gram_cost, self.size.pass_cost), 2) == 1
        )

    cdef int load(self, Py_ssize_t problem) except -1 nogil:
        cdef int k
        if problem == self.problem and not (self.relaxed or self.narrowed):  # as after an error
            return 0
        self.problem, self.surveyed, self.relaxed = -1, False, False
        self.choose_terms(False)
        self.narrow_to(NULL)
        self.feasible.load_bounds(problem)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).restrict(problem, self.feasible.upper)
        self.feasible.load_equalities(problem)
        self.features = self.features & ~TOTAL | (TOTAL if self.feasible.n_equalities else 0)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).load(problem, self.feasible.upper)
        self.problem = problem
        return 0

    cdef void choose_terms(self, bint seeking_box) noexcept nogil:
        """A term that is finite everywhere has no say in meeting a box."""
        self.n_terms = self.n_barriers if seeking_box else self.n_all_terms

    cdef int relax(self, int stage) except -1 nogil:
        self.surveyed, self.relaxed = False, stage > 0
        self.data.relax(stage)
        self.choose_terms(self.relaxed and self.has_box)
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
            self.typical[j] /= self.pull[j]
            if 0 < self.typical[j] < INFINITY:
                usual += self.typical[j]
            else:
                self.typical[j] = 0
                self.n_unseen += 1
        usual = usual / (self.p - self.n_unseen) if usual > 0 else 1
        if self.feasible.ceiling < INFINITY:
            usual = self.feasible.ceiling / self.p
        for j in range(self.p):
            self.scale[j] = self.pull[j]
            if self.typical[j] == 0:
                self.typical[j] = usual
                if not self.pull[j] > 0:
                    self.scale[j] = (self.unit if self.unit > 0 else 1) / (self.p * usual)
        for k in range(self.n_all_terms):
            (<Term>self.terms[k]).limit_sizes(self.typical, self.unit)
        self.surveyed = True
        return 0

    cdef void narrow_to(self, void* matrix) noexcept nogil:
        """Pass over this copy of X from now on, or with NULL over X itself."""
        if matrix or self.narrowed:
            (<RowTerm>self.data).narrow_to(matrix)
        self.narrowed = (<Matrix>matrix).pass_cost / self.data.pass_cost if matrix else 0

    cdef void reset_work(self) noexcept nogil:
        """The survey is counted even if an earlier solve has left it."""
        self.work = Work(1, 0)

    cdef void count_pass(self) noexcept nogil:
        self.work.passes += self.narrowed or 1

    cdef void count_factorisation(self) noexcept nogil:
        self.work.factorisations += 1

    cdef bint is_idle(self, Py_ssize_t j) noexcept nogil:
        """Whether nothing could draw coefficient j from its lower bound."""
        return self.feasible.lower[j] == self.feasible.upper[j] or (
            self.pull[j] == 0 and not (self.draws_all or self.feasible.n_equalities)
        )

    cdef double least_curvature(self, Py_ssize_t j) noexcept nogil:
        """What stands in for a Hessian diagonal of 0."""
        return ALL_BUT_FLAT * self.scale[j] / self.typical[j]

    # Each of the rest asks every term the question of that name.

    cdef int evaluate(self, const double* theta, double* gradient, Change* change) except -1 nogil:
        """`gradient` may be NULL. The value is infinite outside the domain."""
        cdef int k
        self.count_pass()
        change[0] = Change(0, 0, 0)
        if gradient:
            fill(gradient, 0, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).evaluate(theta, gradient, change)
            if k == 0 and not self.data.barrier:  # with no edge to fall to, no fall is too far
                change.fall = min(change.fall, MOST_FALL / (1 - MOST_FALL))
        if not fabs(change.value) < INFINITY:
            change.value = INFINITY
        return 0

    cdef int accept(self) except -1 nogil:
        cdef int k
        for k in range(self.n_terms):
            (<Term>self.terms[k]).accept()
        return 0

    cdef double steepest_fall(self) except -1 nogil:
        cdef double fall = 0
        cdef int k
        for k in range(self.n_terms):
            if (<Term>self.terms[k]).barrier:
                fall = max(fall, (<Term>self.terms[k]).steepest_fall())
        return fall

    cdef int mark_falling(self, double* out) except -1 nogil:
        cdef int k
        fill(out, 0, self.p)
        for k in range(self.n_terms):
            if (<Term>self.terms[k]).barrier:
                (<Term>self.terms[k]).mark_falling(out)
        return 0

    cdef int diagonal(self, double* out) except -1 nogil:
        """The diagonal of the Hessian, or for an operator an estimate of it; never 0."""
        cdef Py_ssize_t j
        cdef int k
        self.count_pass()
        fill(out, 0, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).add_diagonal(out)
        for j in range(self.p):
            if not out[j] > NO_CURVATURE:
                out[j] = self.least_curvature(j)
        return 0

    cdef int product(self, const double* v, double* out) except -1 nogil:
        cdef int k
        self.count_pass()
        fill(out, 0, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).add_product(v, out)
        return 0

    cdef int hessian(self, Band* out, void** reordered) except -1 nogil:
        """`reordered`, unless NULL, has each term's matrix in the column order of `out`."""
        cdef int k
        self.work.passes += self.p if self.features & OPERATOR else 1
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
        self.count_pass()
        out.n_rows = 0
        fill(linear, 0, self.p)
        for k in range(self.n_terms):
            (<Term>self.terms[k]).add_root(out, linear, &self.watch)
        return compress(out, &self.watch)

    cdef int rounding(
        self, const double* theta, Rounding* out, double* slope_errors
    ) except -1 nogil:
        """At theta, the accepted point. `slope_errors`, unless NULL, gets the error that summing
        leaves in each component of the gradient."""
        cdef int k
        self.count_pass()
        out[0] = Rounding(0, 0, 0)
        if slope_errors:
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
        self.count_pass()
        for k in range(self.n_terms):
            (<Term>self.terms[k]).add_flatness(direction, sizes, &found)
        return max(found.curved, fabs(found.slope) / found.slope_error if found.slope else 0)
