"""The exact minimum of a quadratic model over the feasible region.

`exchange` (block principal pivoting) swaps every wrongly placed coefficient at once, and needs only
a few factorisations when H is well conditioned. `walk` (a primal active-set method, as in Lawson
and Hanson's NNLS) moves one at a time, updates the factor, and copes with a singular H. Each solve
starts from the face on which the last one ended.
"""

cimport cython
from libc.math cimport INFINITY, fabs

from semilog._core.box_qp cimport AT_LOWER, AT_UPPER, FAILED, FLAT, FREE, SOLVED, Side
from semilog._core.dispatch cimport kernels
from semilog._core.face cimport Face
from semilog._core.linalg cimport cholesky_cost
from semilog._core.memory cimport Arena, copy, fill
from semilog._core.objective cimport Objective
from semilog._core.region cimport Region, excess_total
from semilog._core.threads cimport now, poll


@cython.final
@cython.no_gc
cdef class Quadratic(BoxQP):
    def __cinit__(self, Objective objective not None):
        cdef double p = objective.p
        self.face = Face(objective)
        self.most_steps = 100 + 10 * self.face.capacity
        if not self.face.implicit:  # past the cost of the interior method, let that take over
            self.most_steps = min(self.most_steps, max(
                1000.0, 20 * (objective.gram_cost + cholesky_cost(self.p, self.p)) / (0.3 * p * p)
            ))

    cdef int allocate(self, Arena arena) except -1 nogil:
        self.face.allocate(arena)
        self.diagonal = self.face.diagonal
        self.x, self.gradient = arena.doubles(self.p), arena.doubles(self.p)
        self.move, self.step = arena.doubles(self.p), arena.doubles(self.p)
        self.side = <signed char*>arena.take(self.p)
        self.barred = <bint*>arena.take(self.p * sizeof(bint))
        return 0

    cdef void free_all(self) noexcept nogil:
        cdef const Region* region = &self.objective.region
        cdef Py_ssize_t j, n = 0
        for j in range(self.p):
            self.x[j], self.side[j] = region.lower[j], AT_LOWER
            if not self.objective.is_idle(j):
                self.side[j], self.face.members[n] = FREE, j
                n += 1
        self.face.factor.n, self.face.factored, self.shift = n, False, 0

    cdef void start_at(self, const double* theta) noexcept nogil:
        """Take the face that theta is on, if the factor has room for it."""
        cdef const Region* region = &self.objective.region
        cdef Py_ssize_t j, n = 0
        for j in range(self.p):
            self.x[j] = theta[j]
            if theta[j] <= region.lower[j]:
                self.side[j] = AT_LOWER
            elif theta[j] >= region.upper[j]:
                self.side[j] = AT_UPPER
            elif self.face.implicit and n + 2 == self.face.capacity:
                self.start_at_vertex()
                return
            else:
                self.side[j], self.face.members[n] = FREE, j
                n += 1
        self.face.factored &= n == self.face.factor.n == self.p
        self.face.factor.n, self.shift = n, 0
        if n == 0 and region.has_total:
            self.start_at_vertex()

    cdef void start_at_vertex(self) noexcept nogil:
        """Hold everything, except the one coefficient that completes a total."""
        cdef const Region* region = &self.objective.region
        cdef Py_ssize_t j, last = 0
        copy(self.x, region.lower, self.p)
        for j in range(self.p):
            self.side[j] = AT_LOWER
        self.face.factor.n, self.face.factored, self.shift = 0, False, 0
        if not region.has_total:
            return
        cdef double spare = -excess_total(region, self.x)
        cdef double stiffest = 0, next_stiffest
        while spare > 0 and stiffest < INFINITY:  # mild columns first, so that the model starts low
            next_stiffest = INFINITY
            for j in range(self.p):
                if spare <= 0 or self.side[j] == AT_UPPER or region.lower[j] == region.upper[j]:
                    continue
                if self.face.diagonal[j] > stiffest:
                    next_stiffest = min(next_stiffest, 4 * self.face.diagonal[j])
                    continue
                self.x[j] = min(region.upper[j], region.lower[j] + spare)
                self.side[j], last = AT_UPPER, j
                spare -= region.upper[j] - region.lower[j]
            stiffest = next_stiffest
        self.side[last], self.face.members[0], self.face.factor.n = FREE, last, 1

    cdef int refresh(self) except -1 nogil:
        return self.face.refresh()

    cdef int find_flat(
        self, const Region* cone, const double* zeros, const double* pull
    ) except -1 nogil:
        cdef Py_ssize_t a, j
        self.region, self.centre, self.centre_gradient = cone, zeros, pull
        self.flat, self.rounding, self.shift = 1e-11 + 100 * self.face.ridge, 0, 0
        for a in range(self.face.factor.n - 1, -1, -1):
            j = self.face.members[a]
            if cone.lower[j] == cone.upper[j]:
                self.hold(a, AT_LOWER)
        for j in range(self.p):
            self.x[j] = self.move[j] = 0
            if cone.lower[j] < cone.upper[j] and (
                self.diagonal[j] == self.objective.least_curvature(j)
                or self.side[j] != FREE and cone.lower[j] < 0 < cone.upper[j]
            ):
                return FAILED
            if self.side[j] != FREE:
                self.side[j] = AT_LOWER if cone.lower[j] == 0 else AT_UPPER
        return FAILED if cone.has_total and self.face.factor.n == 0 else self.walk()

    cdef int flatten(self) except -1 nogil:
        cdef Py_ssize_t a
        self.objective.product(self.move, self.gradient)
        self.face.minimise(self.gradient, 0, 0, self.step)
        for a in range(self.face.factor.n):
            self.move[self.face.members[a]] += self.step[a]
        return True

    cdef int solve(self, const double* centre, const double* gradient) except -1 nogil:
        self.region, self.centre, self.centre_gradient = &self.objective.region, centre, gradient
        self.flat = 0
        # A slope this small may be rounding. Newton's method counts what ignoring it could hide.
        cdef double unit = self.objective.unit, mass = self.objective.mass
        self.rounding = 2e-15 * min(unit / mass, 1.0) if mass > 0 else 0
        self.measure_moves()
        if self.bold:
            if self.exchange():
                return SOLVED
            self.bold = False
            self.start_at_vertex()
            self.measure_moves()
        self.rounding /= self.objective.roaming
        return self.walk()

    cdef void measure_moves(self) noexcept nogil:
        """From here on x follows `move`, which keeps the digits of a step too small to change x."""
        cdef Py_ssize_t j
        for j in range(self.p):
            self.move[j] = self.x[j] - self.centre[j]

    cdef int update_gradient(self) except -1 nogil:
        cdef Py_ssize_t j
        cdef bint moved = False
        for j in range(self.p):
            self.gradient[j] = self.centre_gradient[j]
            moved |= self.move[j] != 0
        return self.face.add_product(self.move, self.gradient) if moved else 0

    cdef int find_step(self) except -1 nogil:
        """The step to the minimum on the face, bounds aside. False if H cannot be factored."""
        cdef const Region* region = self.region
        cdef double moved = 0, shortfall = region.total
        cdef Py_ssize_t j
        if not self.face.factored and not self.face.refactor():
            return False
        for j in range(self.p if region.has_total else 0):
            shortfall, moved = shortfall - self.centre[j], moved + self.move[j]
        self.shift = self.face.minimise(self.gradient, self.shift, shortfall - moved, self.step)
        return True

    cdef double pressure(self, Py_ssize_t j) noexcept nogil:
        """How hard the model pulls a held coefficient off its bound, beyond rounding."""
        return self.violation(j) - self.rounding * (self.objective.pull[j] + fabs(self.shift))

    cdef void hold(self, Py_ssize_t position, Side side) noexcept nogil:
        self.hold_at(self.face.members[position], side)
        self.face.remove(position)

    cdef int exchange(self) except -1 nogil:
        cdef const Region* region = &self.objective.region
        cdef Py_ssize_t a, j, n, outside, pressed, fewest = self.p + 1
        cdef int patience = 3
        while patience:
            self.update_gradient()
            n = self.face.factor.n
            if n == 0 and region.has_total or not self.find_step():
                return False
            outside = pressed = 0
            for a in range(n):
                j = self.face.members[a]
                self.move[j] += self.step[a]
                self.x[j] = self.centre[j] + self.move[j]
                outside += not region.lower[j] <= self.x[j] <= region.upper[j]
            self.update_gradient()
            for j in range(self.p if n < self.p else 0):
                self.barred[j] = self.pressure(j) <= 0
                pressed += not self.barred[j]
            if outside + pressed == 0:
                return True
            patience = 3 if outside + pressed < fewest else patience - 1
            fewest = min(fewest, outside + pressed)
            self.face.factored = outside + pressed <= 2 + n // 64  # or updates cost more
            for a in range(n - 1, -1, -1):
                j = self.face.members[a]
                if not region.lower[j] <= self.x[j] <= region.upper[j]:
                    self.barred[j] = True
                    self.hold(a, AT_UPPER if self.x[j] > region.upper[j] else AT_LOWER)
            for j in range(self.p if pressed else 0):
                if not self.barred[j]:
                    self.side[j] = FREE
                    self.face.add(j)
        return False

    cdef int walk(self) except -1 nogil:
        cdef Py_ssize_t j, _count, newest = -1
        cdef double pressure, strongest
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
                pressure = self.pressure(j)
                if pressure > 0 and not self.barred[j]:
                    pressure *= pressure / self.face.diagonal[j]
                    if pressure > strongest:
                        newest, strongest = j, pressure
            if newest < 0:
                return SOLVED
            if self.face.factor.n == self.face.capacity:  # it spans all that H can see
                return self.pressure(newest) <= 1e-13 * self.objective.scale[newest]
            self.side[newest] = FREE
            self.face.add(newest)
            if self.p > 64:
                poll(&self.objective.watch, now())
        return FAILED

    cdef int stretch(self) except -1 nogil:
        """Go on along a direction so flat that the ridge, not H, has cut the step short.

        Forming H rounds such curvature away, but products with X still show it.
        """
        cdef Py_ssize_t a, n = self.face.factor.n
        cdef double* direction = self.face.probe
        cdef double* product = self.face.column
        cdef double slope = 0, curvature = 0
        self.objective.product(self.move, self.gradient)
        kernels.axpy(1, self.centre_gradient, NULL, self.gradient, self.p)
        self.shift = self.face.minimise(self.gradient, self.shift, 0, self.step)
        fill(direction, 0, self.p)
        for a in range(n):
            direction[self.face.members[a]] = self.step[a]
        self.objective.product(direction, product)
        for a in range(n):
            slope += self.step[a] * (self.gradient[self.face.members[a]] + self.shift)
            curvature += self.step[a] * product[self.face.members[a]]
        if slope < 0:
            for a in range(n):
                self.step[a] *= -slope / max(curvature, -1e-12 * slope)
            self.step_to_first_bound(-1)
        return 0

    cdef bint step_to_first_bound(self, Py_ssize_t newest) noexcept nogil:
        """Take as much of the step as the bounds allow. True if one of them stopped it."""
        cdef Py_ssize_t a, j, blocker = -1, n = self.face.factor.n
        cdef double room, length = 1
        for a in range(0 if n == 1 and self.region.has_total else n):
            j = self.face.members[a]
            room = self.room(j, self.step[a])
            if room < length * fabs(self.step[a]):
                blocker, length = a, room / fabs(self.step[a])
        for a in range(n):
            j = self.face.members[a]
            self.advance(j, length * self.step[a])
            self.gradient[j] -= length * (self.gradient[j] + self.shift)
        if blocker < 0:
            return False
        j = self.face.members[blocker]
        self.barred[j] = j == newest and length == 0  # only rounding sends it straight back
        self.hold(blocker, AT_LOWER if self.step[blocker] < 0 else AT_UPPER)
        return True
