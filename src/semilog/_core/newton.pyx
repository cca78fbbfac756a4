"""Newton's method with a dense Hessian, each step the exact minimum of the bounded model."""

cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt

from semilog._core.abi cimport Change
from semilog._core.dispatch cimport kernels
from semilog._core.iterate cimport Iterate, allowance
from semilog._core.linalg cimport cholesky_cost
from semilog._core.memory cimport fill
from semilog._core.method cimport NOT_UNIQUE
from semilog._core.quadratic cimport FREE, Quadratic


@cython.final
@cython.no_gc
cdef class Newton(Method):
    def __cinit__(self):
        self.model = Quadratic(self.objective)
        cdef double cost = self.objective.gram_cost + cholesky_cost(self.p, self.p)
        cdef double step_cost = self.objective.pass_cost + self.p * self.p
        self.refresh_passes = cost / step_cost if cost > 2e4 else 0

    cdef int prepare(self) except -1 nogil:
        if not self.target:
            self.model.allocate(self.arena)
            self.target = self.model.x
        return 0

    cdef int first_hessian(self) except -1 nogil:
        """Learn from the whole Hessian whether theta is unique, and how to solve the model."""
        cdef double least = 0
        self.model.face.refresh()
        self.trust, self.drift, self.stale, self.unique = 1, 0, False, NOT_UNIQUE
        if not self.model.face.implicit:
            self.model.free_all()
            if self.model.face.refactor():
                least = self.model.face.least_eigenvalue(self.model.face.probe, NULL)
                self.unique = self.model.face.uniqueness(least)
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
        self.held_back = False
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

    cdef int propose(self, const Iterate* at, double tol) except -1 nogil:
        cdef Py_ssize_t j
        cdef double step, decrease = 0, hidden = 0
        if self.stale:
            self.model.face.refresh()
            self.trust, self.drift, self.stale = 1, 0, False
        self.n_steps += 1
        if self.n_steps > 200 or not self.model.solve(at.theta, at.gradient):
            return False
        for j in range(self.p):
            step = self.model.move[j]
            decrease -= step * (0.5 * (at.gradient[j] + self.model.gradient[j]) + self.model.shift)
            hidden += 4 * fabs(step) * self.model.face.diagonal[j] * (
                self.target[j] + self.objective.typical[j]
            )
        if decrease != decrease:
            return False
        # The loss can fall further than its model does, and faster if curvature has faded. The
        # ridge, and rounding in H of a few times its size, leave a slope behind, which could last
        # for as far as theta can roam.
        self.excess = (
            4 * fabs(decrease) / self.trust
            + self.model.face.ridge * hidden * self.objective.roaming
        )
        if self.held_back and at.optimality > sqrt(tol):
            self.excess = INFINITY
        self.contraction = sqrt(fabs(decrease) / self.decrease)
        self.polished = self.is_settled(at, tol) or (
            self.contraction > 0.5 and max(self.drift, self.rise) <= 0.01
            and at.optimality <= sqrt(tol)
            and fabs(decrease) <= 1e-3 * allowance(self.objective, at, tol)
        )
        self.decrease = fabs(decrease)
        if self.contraction > 0.5 and self.model.face.ridge * hidden > max(
            self.decrease, allowance(self.objective, at, tol) / self.objective.roaming
        ):
            self.model.stretch()
        return True

    cdef bint is_settled(self, const Iterate* at, double tol) noexcept nogil:
        """Whether the step would change theta by less than tol, and not which bounds hold."""
        cdef Py_ssize_t j
        cdef double step, largest = 0, size = 0
        cdef bint proved = at.gap <= allowance(self.objective, at, tol)
        for j in range(self.p):
            step = fabs(self.target[j] - at.theta[j])
            if step and self.model.side[j] != FREE or step > at.theta[j] and not proved:
                return False
            largest = max(largest, step * self.objective.scale[j])
            size += at.theta[j] * self.objective.scale[j]
        return (
            at.optimality <= max(tol, 1e-15) and largest * self.p <= tol * size
            or at.optimality <= 1e-15 and proved
        )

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
        self.stale = self.model.face.implicit or self.drift > 2.5e-3 and (
            self.refresh_passes < 1.5 or length < 1 or self.trust < 1e-6
            or self.steps_left(old.optimality) > self.refresh_passes
        )
        return 0
