"""Newton's method with a dense Hessian, each step the exact minimum of the bounded model."""

cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt

from semilog._core.abi cimport Change
from semilog._core.box_qp cimport FREE, BoxQP
from semilog._core.dispatch cimport kernels
from semilog._core.iterate cimport Iterate, allowance, is_proved
from semilog._core.linalg cimport cholesky_cost
from semilog._core.memory cimport fill
from semilog._core.method cimport UNIQUE, UNKNOWN
from semilog._core.orthogonal cimport OrthogonalQP, qr_cost
from semilog._core.quadratic cimport Quadratic
from semilog._core.region cimport enter

cdef double LOST_DIGITS = 1e-11  # a scaled pivot of H at which only five digits of a step are left


@cython.final
@cython.no_gc
cdef class Newton(Method):
    def __cinit__(self):
        self.model = Quadratic(self.objective)
        cdef double cost = self.objective.gram_cost + cholesky_cost(self.p, self.p)
        cdef double step_cost = self.objective.pass_cost + self.p * self.p
        self.refresh_passes = cost / step_cost if cost > 2e4 else 0
        self.step_cost = cost + step_cost

    cdef int prepare(self) except -1 nogil:
        if not self.model.x:
            self.model.allocate(self.arena)
        self.qp, self.target, self.by_qr = <void*>self.model, self.model.x, False
        return 0

    cdef int first_hessian(self) except -1 nogil:
        """Learn from the whole Hessian whether theta is unique, and how to solve the model."""
        cdef double least = 0
        cdef Py_ssize_t a, j
        self.model.face.refresh()
        self.trust, self.drift, self.stale, self.unique = 1, 0, False, UNKNOWN
        if not self.model.face.implicit:
            self.model.free_all()
            if self.model.face.refactor():
                least = self.model.face.least_eigenvalue()
            self.least = least
            for a in range(self.model.face.factor.n):
                j = self.model.face.members[a]
                if not self.model.face.hessian.data[j * (self.p + 1)] > 1e-300:
                    self.least = 0
            if self.least > max(1e-13, 100 * self.objective.precision):
                self.unique = UNIQUE
        self.model.bold = least > (1e-10 if self.p < 200 else 1e-13)
        return 0

    cdef int fit_linearised(self, Iterate* at) except -1 nogil:
        """Set theta to the minimum of the model about a perfect fit, a weighted least squares."""
        cdef Change unused
        self.prepare()
        self.objective.evaluate(NULL, at.gradient, &unused)
        self.objective.accept()
        self.first_hessian()
        if not self.model.bold:
            self.model.start_at_vertex()
        fill(at.theta, 0, self.p)
        self.primed = self.model.solve(at.theta, at.gradient)
        if self.objective.signed and not self.model.bold and (
            not self.primed or self.model.face.least_pivot() < LOST_DIGITS
        ):  # columns that cancel may have carried it anywhere
            self.primed = False
            enter(&self.objective.region, self.target, at.theta)
            return True
        if self.primed:
            self.place(at, 1, at.theta)
            self.remove_bias(at)
        return self.primed

    cdef void remove_bias(self, Iterate* at) noexcept nogil:
        """Under noise of variance v, that fit is about 1 + 0.75 v times below the semilog fit."""
        cdef double explained, variance, factor
        cdef Py_ssize_t j
        if self.objective.is_plain:
            explained = -kernels.dot(at.gradient, at.theta, NULL, self.p) / 2
            variance = 1 - explained / self.objective.unit
            factor = 1 + 0.75 * max(variance, 0.0)
            for j in range(self.p):
                at.theta[j] = self.target[j] = factor * at.theta[j]

    cdef int begin(self, Iterate* at, double tol) except -1 nogil:
        self.prepare()
        self.n_steps, self.decrease, self.contraction, self.rise = 0, INFINITY, 0, 0
        self.held_back, self.solved, self.step_size = False, False, INFINITY
        if self.starts_by_qr:
            self.unique, self.primed = UNKNOWN, False
            return self.use_qr(1e300)
        if self.primed:
            self.learn(at, at, 1)
        else:
            self.first_hessian()
            if self.model.bold or self.objective.warm:
                self.model.start_at(at.theta)
            else:
                self.model.start_at_vertex()
        self.primed = False
        return True

    cdef int use_qr(self, double budget) except -1 nogil:
        """Solve the model from a root of H from now on, if a step then costs at most `budget`."""
        if self.by_qr or not qr_cost(self.objective) <= budget:
            return False
        if self.orthogonal is None:
            with gil:
                orthogonal = OrthogonalQP(self.objective)
                orthogonal.allocate(self.arena)
                self.orthogonal = orthogonal
        self.qp, self.target, self.by_qr = <void*>self.orthogonal, self.orthogonal.x, True
        self.stale, self.n_steps, self.decrease, self.step_size = True, 0, INFINITY, INFINITY
        self.solved = False
        return True

    cdef double patience(self) noexcept nogil:
        """What a step by QR may cost, given what has been spent without it."""
        return 1e8 + 10 * (1 + self.n_steps) * self.step_cost

    cdef int forget(self) except -1 nogil:
        return self.use_qr(self.patience())

    cdef int propose(self, const Iterate* at, double tol) except -1 nogil:
        cdef double allowed = allowance(self.objective, at, tol), by_ridge = 0, by_pricing = 0
        if self.stale:
            (<BoxQP>self.qp).refresh()
            self.trust, self.drift, self.stale = 1, 0, False
        self.n_steps += 1
        self.solved = self.n_steps <= 200 and (<BoxQP>self.qp).solve(at.theta, at.gradient)
        cdef double decrease = fabs((<BoxQP>self.qp).decrease()) if self.solved else INFINITY
        if not decrease < INFINITY:
            self.solved = False
            return self.use_qr(self.patience()) and self.propose(at, tol)
        if not self.by_qr:
            by_ridge, by_pricing = self.ridge_hides(), self.pricing_hides()
        # The loss can fall further than its model does, and faster if curvature has faded.
        cdef double sure = decrease
        if self.by_qr and self.objective.signed:
            sure = max(decrease - self.orthogonal.doubt(), 0.0)
        self.refines = decrease <= allowed
        self.excess = 4 * sure / self.trust + (by_ridge + by_pricing) * self.objective.roaming
        if self.held_back and at.optimality > sqrt(tol):
            self.excess = INFINITY
        self.contraction, self.decrease = sqrt(decrease / self.decrease), decrease
        self.polished = self.is_settled(at, tol) or 4 * sure <= allowed < decrease and self.n_steps > 2
        if self.by_qr:
            return True
        cdef bint proved = is_proved(self.objective, at, tol)
        cdef bint slow = self.contraction > 0.5 and not proved and by_ridge > max(
            decrease, allowed / self.objective.roaming
        )
        cdef bint lost = self.model.face.least_pivot() < LOST_DIGITS
        if slow or lost or decrease < allowed < by_pricing * self.objective.roaming and not proved:
            if self.use_qr(self.patience() + (3e9 if decrease < allowed else 0)):
                return self.propose(at, tol)
        if slow:
            self.model.stretch()
        return True

    cdef double ridge_hides(self) noexcept nogil:
        """The ridge, and rounding in H of a few times its size, leave a slope behind. Unless H is
        well conditioned, that could last for as far as theta can go."""
        cdef double ridge = 4 * max(self.model.face.ridge, self.objective.precision)
        cdef double slope, linear = 0, curved = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            slope = ridge * fabs(self.model.move[j]) * self.model.diagonal[j]
            linear += slope * (self.target[j] + self.objective.typical[j])
            curved += slope * ridge * fabs(self.model.move[j])
        return min(linear, 1e3 * curved / self.least) if self.model.bold else linear

    cdef double pricing_hides(self) noexcept nogil:
        """Likewise for the slopes that were too slight to free their coefficients."""
        cdef double slope, linear = 0, curved = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            slope = self.model.violation(j) if self.model.side[j] != FREE else 0
            if slope > 0:
                linear += slope * min(self.target[j] + self.objective.typical[j],
                                      self.objective.upper[j] - self.objective.lower[j])
                curved += slope * (slope / self.model.diagonal[j])
        return min(linear, 1e3 * curved / self.least) if self.model.bold and linear else linear

    cdef bint is_settled(self, const Iterate* at, double tol) noexcept nogil:
        """Whether further steps would change theta by less than tol, and not which bounds hold."""
        cdef Py_ssize_t j
        cdef double step, largest = 0, size = 0, previous = self.step_size
        cdef bint proved = is_proved(self.objective, at, tol), reshaped = False
        for j in range(self.p):
            step = fabs(self.target[j] - at.theta[j])
            if step > 0 and (<BoxQP>self.qp).side[j] != FREE or step > at.theta[j] and not proved:
                reshaped = True
            largest = max(largest, step * self.objective.scale[j])
            size += at.theta[j] * self.objective.scale[j]
        self.step_size = largest * self.p / size if largest else 0
        if self.step_size > 0.5 * previous and max(self.drift, self.rise) <= 0.01 and (
            self.decrease <= at.rounding or at.optimality <= sqrt(tol)
            and self.decrease <= 1e-3 * allowance(self.objective, at, tol)
        ):
            return True  # what is left is rounding
        if reshaped:
            return False
        if at.optimality <= 1e-15 and proved and not self.by_qr and not self.objective.is_quadratic:
            return True
        # One more step of a linear solve wins back all the digits that forming H has cost.
        if self.objective.is_quadratic and self.step_size > 1e-14 and previous > tol:
            return False
        return at.optimality <= max(tol, 1e-15) and self.step_size <= tol

    cdef double steps_left(self, double optimality) noexcept nogil:
        """To reach eight digits, if steps go on shrinking as the last one did."""
        if self.contraction > 0.5:
            return INFINITY
        return log(1e-8 / optimality) / log(self.contraction) - 1

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        """Keep the Hessian while it is all but exact, or costly and still doing well."""
        self.rise = new.change.rise  # while steps make curvature fade, the decrement means little
        # A whole step would have left a wall far behind, and a short one cannot show what is there.
        self.held_back = length < 1 and self.rise > 0.5 * length
        self.trust *= (1 - min(self.rise, 1.0)) ** 2
        self.drift += max(new.change.rise, new.change.fall)
        # An implicit Hessian is always that of the last evaluation, so it cannot be kept.
        if self.by_qr:
            self.stale = True
            return 0
        self.stale = self.model.face.implicit or self.drift > 2.5e-3 and (
            self.refresh_passes < 1.5 or length < 1 or self.trust < 1e-6
            or self.steps_left(old.optimality) > self.refresh_passes
        )
        return 0
