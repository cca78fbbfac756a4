"""Newton's model solved by a Cholesky factor of the free coefficients' Hessian:

    H_FF step_F = -(gradient + multiplier)_F.

`pivot_blocks` swaps every wrongly placed coefficient at once, and needs only a few factorisations
when H is well conditioned (block principal pivoting; Júdice and Pires, 1994). `pivot_singly` moves
one at a time, updates the factor, and copes with a singular H (the primal active-set method;
Nocedal and Wright, section 16.5). Each solve starts from the free set on which the last one ended.
"""

cimport cython
from libc.math cimport fabs

from semilog._core.methods.active_set.box_qp cimport (
    AT_LOWER, AT_UPPER, BETWEEN, FAILED, FLAT, FREE, SOLVED, BoxQP, Side, advance, dual_violation,
    hold_at, room_along, side_at,
)
from semilog._core.methods.active_set.free_factor cimport SPARE_COLUMNS, FreeFactor
from semilog._core.objective.feasible cimport FeasibleSet
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.costs cimport factor_update_cost, hessian_cost
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, copy, fill

# Least eigenvalues of the scaled H at which block pivoting is tried. Many columns make the primal
# method so slow that a riskier try pays.
cdef const double WELL_CONDITIONED = 1e-10
cdef const double FAIRLY_CONDITIONED = 1e-13
cdef const Py_ssize_t MANY_COLUMNS = 200
cdef const int PATIENCE = 3  # rounds of block pivoting without progress, as Júdice and Pires have
cdef const Py_ssize_t COLUMNS_PER_UPDATE = 64  # with more changes, a new factor is cheaper

# The primal method gives up after this many steps for each column that can be free, or once it has
# cost as many Hessians as the interior method takes. But few steps are always worth taking.
cdef const double STEPS_PER_COLUMN = 10
cdef const double SPARE_STEPS = 100
cdef const double INTERIOR_STEPS = 20
cdef const double FEW_STEPS = 1000

cdef const double SLOPE_ROUNDING = 2e-15  # of its scale: a slope that is not worth freeing for
cdef const double SIGNED_SLOPE = 1e4  # times smaller still, where cancelling columns can run far
cdef const double SPANNED = 1e-13  # a slope that only rounding leaves once the free set spans H
cdef const double FLAT_CURVATURE = 1e-11  # that rounding in H could hide, plus so many ridges:
cdef const double FLAT_RIDGES = 100
cdef const double LONGEST_STRETCH = 1e-12  # the reciprocal, in steps
cdef const double ROUNDING_RIDGES = 4  # the ridge and the rounding in H together
cdef const double FADING = 1e3  # by which the least eigenvalue may have fallen since it was found


@cython.final
@cython.no_gc
cdef class CholeskyQP(BoxQP):
    def __cinit__(self, Objective objective not None):
        self.free = FreeFactor.__new__(FreeFactor, objective)
        self.most_steps = SPARE_STEPS + STEPS_PER_COLUMN * self.free.capacity
        if not self.free.implicit:
            self.most_steps = min(self.most_steps, max(
                FEW_STEPS,
                INTERIOR_STEPS * hessian_cost(&objective.size) / factor_update_cost(self.p),
            ))

    cdef int allocate(self, Arena arena) except -1 nogil:
        self.free.allocate(arena)
        self.diagonal, self.step = self.free.diagonal, arena.doubles(self.p)
        self.direction, self.product = arena.doubles(self.p), arena.doubles(self.p)
        return BoxQP.allocate(self, arena)

    cdef int refresh(self) except -1 nogil:
        return self.free.refresh()

    cdef int examine(self) except -1 nogil:
        """Take the first H of a problem, free every coefficient, and choose how to pivot."""
        cdef double least = 0
        cdef Py_ssize_t j
        self.pose(self.objective.feasible, NULL, NULL, 0)
        self.free.refresh()
        self.free.clear()
        fill(self.multiplier, 0, self.p)
        self.least_eigenvalue, self.block_pivoting = 0, False
        if self.free.implicit:
            return 0
        for j in range(self.p):
            self.x[j], self.side[j] = self.lower[j], AT_LOWER
            if not self.objective.is_idle(j):
                self.side[j] = FREE
                self.free.add(j)
        if self.free.refactor():
            least = self.least_eigenvalue = self.free.least_eigenvalue()
        for j in range(self.p):
            if self.side[j] == FREE and not self.free.has_curvature(j):
                self.least_eigenvalue = 0
        self.block_pivoting = least > (
            WELL_CONDITIONED if self.p < MANY_COLUMNS else FAIRLY_CONDITIONED
        )
        return 0

    cdef void start_at(self, const double* theta) noexcept nogil:
        """Take the free set of theta, if the factor has room for it."""
        cdef Py_ssize_t j, n = 0
        for j in range(self.p):
            self.x[j], self.side[j] = theta[j], side_at(self, j, theta[j])
            if self.side[j] == BETWEEN:
                self.side[j], n = FREE, n + 1
        if n < self.objective.feasible.n_equalities or self.free.implicit and (
            n + SPARE_COLUMNS - 1 > self.free.capacity
        ):
            self.start_at_vertex()
        elif not n == self.free.n == self.p:
            self.free.clear()
            for j in range(self.p):
                if self.side[j] == FREE:
                    self.free.add(j)

    cdef void start_at_multiple(self, const double* theta) noexcept nogil:
        """Of x, which keeps its free set and factor."""
        copy(self.x, theta, self.p)

    cdef void start_at_vertex(self) noexcept nogil:
        """With the least stiff columns, so that the model starts low."""
        cdef Py_ssize_t j, free = self.objective.feasible.find_vertex(self.diagonal, self.x)
        for j in range(self.p):
            self.side[j] = AT_UPPER if self.x[j] > self.lower[j] else AT_LOWER
        fill(self.multiplier, 0, self.p)
        self.free.clear()
        if free >= 0:
            self.side[free] = FREE
            self.free.add(free)

    cdef int solve(self, const double* centre, const double* gradient) except -1 nogil:
        cdef double unit = self.objective.unit, mass = self.objective.mass
        self.pose(self.objective.feasible, centre, gradient, 0)
        self.least_slope = SLOPE_ROUNDING * min(unit / mass, 1.0) if mass > 0 else 0
        self.measure_moves()
        if self.block_pivoting:
            if self.pivot_blocks():
                return SOLVED
            self.block_pivoting = False
            self.start_at_vertex()
            self.measure_moves()
        if self.objective.signed:
            self.least_slope /= SIGNED_SLOPE
        return self.pivot_singly()

    cdef int find_flat(
        self, FeasibleSet cone, const double* zeros, const double* pull
    ) except -1 nogil:
        cdef Py_ssize_t a, j
        self.pose(cone, zeros, pull, FLAT_CURVATURE + FLAT_RIDGES * self.free.ridge)
        self.least_slope = 0
        fill(self.multiplier, 0, self.p)
        for a in range(self.free.n - 1, -1, -1):
            j = self.free.members[a]
            if cone.lower[j] == cone.upper[j]:
                self.hold(a, AT_LOWER)
        for j in range(self.p):
            self.x[j] = self.move[j] = 0
            if cone.lower[j] < cone.upper[j] and not self.free.has_curvature(j):
                return FAILED
            if self.side[j] != FREE:
                self.side[j] = side_at(self, j, 0)
                if self.side[j] == BETWEEN:
                    return FAILED
        return FAILED if self.free.n < cone.n_equalities else self.pivot_singly()

    cdef int flatten(self) except -1 nogil:
        cdef Py_ssize_t a
        self.objective.product(self.move, self.gradient)
        fill(self.multiplier, 0, self.p)
        (<FeasibleSet>self.feasible).newton_step(
            self.free, self.gradient, NULL, NULL, self.multiplier, self.step
        )
        for a in range(self.free.n):
            self.move[self.free.members[a]] += self.step[a]
        return True

    cdef void measure_moves(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.p):
            self.move[j] = self.x[j] - self.centre[j]

    cdef int update_gradient(self) except -1 nogil:
        cdef Py_ssize_t j
        cdef bint moved = False
        for j in range(self.p):
            self.gradient[j] = self.centre_gradient[j]
            moved |= self.move[j] != 0
        return self.free.add_product(self.move, self.gradient) if moved else 0

    cdef int find_step(self) except -1 nogil:
        """The step to the minimum on the free set, bounds aside. False if H cannot be factored."""
        if not self.free.factored and not self.free.refactor():
            return False
        (<FeasibleSet>self.feasible).newton_step(
            self.free, self.gradient, self.centre, self.move, self.multiplier, self.step
        )
        return True

    cdef double clear_violation(self, Py_ssize_t j) noexcept nogil:
        """The dual violation beyond rounding."""
        return dual_violation(self, j) - self.least_slope * (
            self.objective.pull[j] + fabs(self.multiplier[j])
        )

    cdef void hold(self, Py_ssize_t position, Side side) noexcept nogil:
        hold_at(self, self.free.members[position], side)
        self.free.remove(position)

    cdef int pivot_blocks(self) except -1 nogil:
        cdef Py_ssize_t a, j, n, outside, violated, fewest = self.p + 1
        cdef int patience = PATIENCE
        while patience:
            self.update_gradient()
            n = self.free.n
            if n < self.objective.feasible.n_equalities or not self.find_step():
                return FAILED
            outside = violated = 0
            for a in range(n):
                j = self.free.members[a]
                self.move[j] += self.step[a]
                self.x[j] = self.centre[j] + self.move[j]
                outside += not self.lower[j] <= self.x[j] <= self.upper[j]
            self.update_gradient()
            if n < self.p:
                for j in range(self.p):
                    self.barred[j] = self.clear_violation(j) <= 0
                    violated += not self.barred[j]
            if outside + violated == 0:
                return SOLVED
            patience = PATIENCE if outside + violated < fewest else patience - 1
            fewest = min(fewest, outside + violated)
            if outside + violated > 2 + n // COLUMNS_PER_UPDATE:
                self.free.postpone()
            for a in range(n - 1, -1, -1):
                j = self.free.members[a]
                if not self.lower[j] <= self.x[j] <= self.upper[j]:
                    self.barred[j] = True
                    self.hold(a, AT_UPPER if self.x[j] > self.upper[j] else AT_LOWER)
            if violated:
                for j in range(self.p):
                    if not self.barred[j]:
                        self.side[j] = FREE
                        self.free.add(j)
        return FAILED

    cdef int pivot_singly(self) except -1 nogil:
        cdef Py_ssize_t j, _count, newest = -1
        cdef double violation, strongest
        for j in range(self.p):
            self.barred[j] = False
        self.update_gradient()
        for _count in range(<Py_ssize_t>self.most_steps):
            if not self.find_step():
                return FAILED
            if self.step_to_first_bound(newest):
                newest = -1
                continue
            if self.is_flat():
                return FLAT
            self.update_gradient()
            newest, strongest = -1, 0
            for j in range(self.p):
                violation = self.clear_violation(j)
                if violation > 0 and not self.barred[j]:
                    violation *= violation / self.diagonal[j]
                    if violation > strongest:
                        newest, strongest = j, violation
            if newest < 0:
                return SOLVED
            if self.free.n == self.free.capacity:
                if self.clear_violation(newest) <= SPANNED * self.objective.scale[newest]:
                    return SOLVED
                return FAILED
            self.side[newest] = FREE
            self.free.add(newest)
        return FAILED

    cdef bint step_to_first_bound(self, Py_ssize_t newest) noexcept nogil:
        """Take as much of the step as the bounds allow. True if one of them stopped it."""
        cdef Py_ssize_t a, j, blocker = -1, n = self.free.n
        cdef double room, length = 1
        if n > (<FeasibleSet>self.feasible).n_equalities:  # or the step only mends rounding
            for a in range(n):
                room = room_along(self, self.free.members[a], self.step[a])
                if room < length * fabs(self.step[a]):
                    blocker, length = a, room / fabs(self.step[a])
        for a in range(n):
            j = self.free.members[a]
            advance(self, j, length * self.step[a])
            self.gradient[j] -= length * (self.gradient[j] + self.multiplier[j])
        if blocker < 0:
            return False
        j = self.free.members[blocker]
        self.barred[j] = j == newest and length == 0
        self.hold(blocker, AT_LOWER if self.step[blocker] < 0 else AT_UPPER)
        return True

    cdef int stretch(self) except -1 nogil:
        """Go on along a direction so flat that the ridge, not H, has cut the step short.

        Forming H rounds such curvature away, but products with X still show it.
        """
        cdef Py_ssize_t a, j, n = self.free.n
        cdef double slope = 0, curvature = 0
        self.objective.product(self.move, self.gradient)
        kernels.axpy(1, self.centre_gradient, NULL, self.gradient, self.p)
        self.objective.feasible.newton_step(
            self.free, self.gradient, NULL, NULL, self.multiplier, self.step
        )
        fill(self.direction, 0, self.p)
        for a in range(n):
            self.direction[self.free.members[a]] = self.step[a]
        self.objective.product(self.direction, self.product)
        for a in range(n):
            j = self.free.members[a]
            slope += self.step[a] * (self.gradient[j] + self.multiplier[j])
            curvature += self.step[a] * self.product[j]
        if slope < 0:
            for a in range(n):
                self.step[a] *= -slope / max(curvature, -LONGEST_STRETCH * slope)
            self.step_to_first_bound(-1)
        return 0

    cdef double ridge_leftover(self) noexcept nogil:
        """What the slopes that the ridge and rounding in H leave behind could gain."""
        cdef double ridge = ROUNDING_RIDGES * max(self.free.ridge, self.objective.precision)
        cdef double slope, linear = 0, curved = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            slope = ridge * fabs(self.move[j]) * self.diagonal[j]
            if self.side[j] == FREE and slope and not self.free.has_curvature(j):
                slope /= ridge  # all that has stopped it is a stand-in for curvature
            linear += slope * (self.x[j] + self.objective.typical[j])
            curved += slope * ridge * fabs(self.move[j])
        return self.leftover(linear, curved)

    cdef double pricing_leftover(self) noexcept nogil:
        """Likewise for the slopes that were too slight to free their coefficients, or whose sign
        rounding may have changed."""
        cdef double slope, linear = 0, curved = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            slope = dual_violation(self, j)
            if self.side[j] != FREE and self.lower[j] < self.upper[j]:
                slope += self.least_slope * self.objective.pull[j]
            if slope > 0:
                linear += slope * min(
                    self.x[j] + self.objective.typical[j], self.upper[j] - self.lower[j]
                )
                curved += slope * (slope / self.diagonal[j])
        return self.leftover(linear, curved)

    cdef double leftover(self, double linear, double curved) noexcept nogil:
        """A slope lasts for as far as theta can go, unless curvature is known to stop it."""
        if self.block_pivoting and self.least_eigenvalue > 0:
            return min(linear, FADING * curved / self.least_eigenvalue)
        return linear
