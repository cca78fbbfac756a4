"""A data term whose rows are elsewhere. `bindings.block` is the other end of each call."""

cimport cython
from libc.float cimport DBL_EPSILON

from semilog._core.runtime.abi cimport Band, Change
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.matrix.operator cimport owned
from semilog._core.linalg.householder cimport Tableau, append_row
from semilog._core.matrix.base cimport Matrix
from semilog._core.objective.model cimport Model
from semilog._core.objective.term cimport Flatness, Rounding, Survey, pool_flatness, pool_rounding
from semilog._core.runtime.threads cimport Watch


cdef int add(double* out, const double[::1] values) except -1:
    kernels.axpy(1, &values[0], NULL, out, values.shape[0])
    return 0


@cython.final
cdef class RemoteTerm(Term):
    """Passes each method of `Term` on to a session of the model's `remote`."""

    def __init__(self, Model model not None):
        rows = model.remote
        self.session, self.p = rows.session(), model.n_cols
        self.n_rows, self.bandwidth = rows.n_rows, rows.bandwidth
        self.barrier, self.quadratic = model.loss.barrier, model.loss.quadratic
        self.signed, self.has_singletons = rows.has_negatives, rows.has_singletons
        self.pass_cost, self.gram_cost = rows.pass_cost, rows.gram_cost
        self.precision = DBL_EPSILON

    cdef int load(self, Py_ssize_t problem, const double* upper) except -1 nogil:
        with gil:
            self.n_omitted, self.empty, self.out_of_range, self.stages, self.tame = (
                self.session.load(problem, owned(upper, self.p))
            )
        return 0

    cdef int relax(self, int stage) except -1 nogil:
        with gil:
            self.session.relax(stage)
        return 0

    cdef int survey(self, Survey* survey) except -1 nogil:
        with gil:
            sums = self.session.survey()
            add(survey.pull, sums["pull"])
            add(survey.share, sums["share"])
            survey.unit += sums["unit"]
            survey.intercept += sums["intercept"]
            survey.floor += sums["floor"]
        return 0

    cdef int evaluate(self, const double* theta, double* gradient, Change* change) except -1 nogil:
        with gil:
            sums = self.session.evaluate(owned(theta, self.p), gradient != NULL)
            if gradient:
                add(gradient, sums["gradient"])
            change.value += sums["value"]
            change.rise = max(change.rise, <double>sums["rise"])
            change.fall = max(change.fall, <double>sums["fall"])
        return 0

    cdef int accept(self) except -1 nogil:
        with gil:
            self.session.accept()
        return 0

    cdef double steepest_fall(self) except -1 nogil:
        with gil:
            return self.session.about_latest("falls")["steepest"]

    cdef int mark_falling(self, double* out) except -1 nogil:
        with gil:
            return add(out, self.session.about_latest("falls")["falling"])

    cdef int add_diagonal(self, double* out) except -1 nogil:
        with gil:
            return add(out, self.session.about_latest("diagonal")["diagonal"])

    cdef int add_product(self, const double* v, double* out) except -1 nogil:
        with gil:
            return add(out, self.session.product(owned(v, self.p)))

    cdef int add_hessian(self, Band* out, Matrix reordered, Watch* watch) except -1 nogil:
        cdef const double[::1] packed
        cdef Py_ssize_t j, length, start = 0
        with gil:
            packed = self.session.about_latest("hessian")["hessian"]
        for j in range(self.p):
            length = min(self.bandwidth + 1, self.p - j)
            kernels.axpy(1, &packed[start], NULL, out.data + j * (out.stride + 1), length)
            start += length
        return 0

    cdef int add_separable(self, double* curvature, double* stiffness) except -1 nogil:
        cdef const double[::1] theirs
        cdef Py_ssize_t j
        if not self.has_singletons:
            return 0
        with gil:
            sums = self.session.about_latest("separable")
            add(curvature, sums["curvature"])
            theirs = sums["stiffness"]
        for j in range(self.p):
            stiffness[j] = max(stiffness[j], theirs[j])
        return 0

    cdef int add_root(self, Tableau* out, double* linear, Watch* watch) except -1 nogil:
        with gil:
            sums = self.session.about_latest("root")
            add(linear, sums["linear"])
            for root in sums["roots"]:
                for row in root:
                    add(append_row(out, watch), row)
        return 0

    cdef int add_rounding(
        self, const double* theta, Rounding* out, double* slope_sizes
    ) except -1 nogil:
        with gil:
            sums = self.session.ask(rounding=())
            for found in sums["roundings"]:
                pool_rounding(out, found)
            if slope_sizes:
                add(slope_sizes, sums["slope_sizes"])
        return 0

    cdef int add_flatness(
        self, const double* direction, const double* sizes, Flatness* out
    ) except -1 nogil:
        with gil:
            sums = self.session.ask(flatness=(owned(direction, self.p), owned(sizes, self.p)))
            for found in sums["flatnesses"]:
                pool_flatness(out, found)
        return 0
