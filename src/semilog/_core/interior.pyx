"""A primal-dual interior Newton method, with Mehrotra's predictor and corrector.

It takes about twenty factorisations however many bounds hold and however singular H is, and it
keeps the pattern of H, so it suits banded problems and those that defeat the active-set method.
"""

cimport cython
from libc.math cimport INFINITY, fabs, log

from semilog._core.iterate cimport Iterate, allowance, assess, evaluate, looseness, slope_noise
from semilog._core.memory cimport clip, copy
from semilog._core.method cimport UNKNOWN
from semilog._core.region cimport Region, enter, excess_total

cdef double FROZEN = 1e250  # a diagonal entry that holds a coefficient still


cdef inline double slack_of(const Wall* wall, const double* theta, Py_ssize_t j) noexcept nogil:
    """The distance to a wall, which rounding can make 0 unless the wall is at 0."""
    return max(wall.sign * (theta[j] - wall.bound[j]), 1e-16 * theta[j])


@cython.final
cdef class Interior(Method):
    cdef int begin(self, Iterate* at, double tol) except -1 nogil:
        cdef const Region* region = &self.objective.region
        cdef Py_ssize_t j, p = self.p
        cdef Wall* wall
        cdef int k
        if not self.target:
            self.system.allocate(self.arena)
            self.extra, self.diagonal = self.arena.doubles(p), self.arena.doubles(p)
            for k in range(2):
                wall = &self.walls[k]
                wall.sign, wall.bound = 1 - 2 * k, region.upper if k else region.lower
                wall.dual, wall.per_slack = self.arena.doubles(p), self.arena.doubles(p)
                wall.aim, wall.dual_step = self.arena.doubles(p), self.arena.doubles(p)
            self.tether = self.arena.doubles(p)
            self.step, self.target = self.arena.doubles(p), self.arena.doubles(p)
        self.n_walls, self.n_pairs, self.n_steps, self.unique = 1, 0, 0, UNKNOWN
        if not self.move_inside(at):
            return False
        self.shift = at.shift
        for j in range(p):  # or the barrier would push theta without end where the loss is flat
            self.tether[j] = 0.01 / max(self.objective.typical[j], at.theta[j])
        self.centre = max(
            0.1 * at.slack, allowance(self.objective, at, tol) + slope_noise(self.objective, at)
        ) / p
        for k in range(2):
            wall = &self.walls[k]
            for j in range(p):
                wall.dual[j] = 0
                if wall.bound[j] < INFINITY and not self.objective.is_idle(j):
                    wall.dual[j] = self.centre / slack_of(wall, at.theta, j)
                    self.n_walls, self.n_pairs = k + 1, self.n_pairs + 1
        return self.n_pairs > 0

    cdef int move_inside(self, Iterate* at) except -1 nogil:
        """Blend theta with a point well inside the region, as far as the loss's domain allows."""
        cdef const Region* region = &self.objective.region
        cdef Py_ssize_t j
        cdef double blended, margin = 0, blend = 0.1
        cdef double limit = at.value + 10 * (at.value - self.objective.floor + self.objective.unit)
        cdef double* inside = self.step
        copy(self.target, at.theta, self.p)
        for j in range(self.p):
            inside[j] = region.lower[j] + (0 if self.objective.is_idle(j) else min(
                (region.upper[j] - region.lower[j]) / 2, self.objective.typical[j]
            ))
        cdef Region within = region[0]
        within.upper = self.diagonal
        if region.has_total:  # leave every upper bound some of the slack that they have together
            margin = 0.01 * (1 - excess_total(region, region.lower) / (
                excess_total(region, region.lower) - excess_total(region, region.upper)
            ))
        for j in range(self.p):
            self.diagonal[j] = region.lower[j] + (1 - margin) * (region.upper[j] - region.lower[j])
        enter(&within, self.extra, inside)
        while blend > 1e-12:
            for j in range(self.p):
                blended = self.target[j] + blend * (inside[j] - self.target[j])
                at.theta[j] = clip(blended, region.lower[j], region.upper[j])
            evaluate(self.objective, at)
            if at.value <= limit:
                break
            blend /= 10
        else:
            copy(at.theta, self.target, self.p)
            evaluate(self.objective, at)
        self.objective.accept()
        assess(self.objective, at)
        return blend > 1e-12

    cdef double linearise(self, const Iterate* at) noexcept nogil:
        """Set what the barrier adds to the diagonal of H, and return the complementarity."""
        cdef double slack, complementarity = 0
        cdef Py_ssize_t j
        cdef Wall wall
        cdef int k
        for j in range(self.p):
            self.extra[j] = 0 if self.walls[0].dual[j] else FROZEN
        for k in range(self.n_walls):
            wall = self.walls[k]
            for j in range(self.p):
                slack = slack_of(&wall, at.theta, j)
                wall.per_slack[j], wall.aim[j] = 1 / slack if wall.dual[j] else 0, 0
                self.extra[j] += wall.dual[j] * wall.per_slack[j]
                complementarity += slack * wall.dual[j] if wall.dual[j] else 0
        return complementarity

    cdef double find_step(self, const Iterate* at, double centre) noexcept nogil:
        """Newton's step towards the walls' aims, and the lengths at which it would meet one.

        Returns the slope of the loss along it.
        """
        cdef const Region* region = &self.objective.region
        cdef double closing, primal = 1e-300, dual = 1e-300, slope = 0
        cdef Py_ssize_t j
        cdef Wall wall
        cdef int k
        for j in range(self.p):
            self.step[j] = -(at.gradient[j] + self.shift + centre * self.tether[j])
            self.step[j] = self.step[j] if self.walls[0].dual[j] else 0
        for k in range(self.n_walls):
            wall = self.walls[k]
            for j in range(self.p):
                self.step[j] += wall.sign * wall.aim[j] * wall.per_slack[j]
        self.shift += self.system.solve(
            self.step, -excess_total(region, at.theta) if region.has_total else 0
        )
        for j in range(self.p):
            self.step[j] = self.step[j] if self.walls[0].dual[j] else 0
            slope += (at.gradient[j] + self.shift) * self.step[j]
        for k in range(self.n_walls):
            wall = self.walls[k]
            for j in range(self.p):
                closing = -wall.sign * self.step[j] * wall.per_slack[j]
                wall.dual_step[j] = wall.aim[j] * wall.per_slack[j] + wall.dual[j] * (closing - 1)
                primal = max(primal, closing)
                if -wall.dual_step[j] > dual * wall.dual[j]:
                    dual = -wall.dual_step[j] / wall.dual[j]
        self.primal_length, self.dual_length = min(0.995 / primal, 1.0), min(0.995 / dual, 1.0)
        return slope

    cdef double aim(self, const Iterate* at, double complementarity) noexcept nogil:
        """From the step that aimed at 0, choose the next centre and correct for curvature."""
        cdef double move, reached = 0
        cdef Py_ssize_t j
        cdef Wall wall
        cdef int k
        for k in range(self.n_walls):
            wall = self.walls[k]
            for j in range(self.p):
                if wall.dual[j]:
                    move = wall.sign * self.step[j]
                    reached += (slack_of(&wall, at.theta, j) + self.primal_length * move) * (
                        wall.dual[j] + self.dual_length * wall.dual_step[j]
                    )
                    wall.aim[j] = -move * wall.dual_step[j] * self.primal_length
        return clip((reached / complementarity) ** 2, 1e-3, 0.5) * complementarity / self.n_pairs

    cdef double lone_gain(self, const Iterate* at) noexcept nogil:
        """The most that Newton's model gains from moving one coefficient, with no barrier."""
        cdef double slope, room, most = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            slope = at.gradient[j] + self.shift
            room = slack_of(&self.walls[slope < 0], at.theta, j)
            if self.walls[0].dual[j] and slope:
                most = max(most, fabs(slope) * min(0.5 * fabs(slope) / self.diagonal[j], room))
        return most

    cdef int propose(self, const Iterate* at, double tol) except -1 nogil:
        cdef double complementarity = self.linearise(at)
        cdef double allowed = allowance(self.objective, at, tol)
        cdef double slope
        cdef Py_ssize_t j
        cdef int k, attempt
        self.n_steps += 1
        if self.n_steps > 200 or not self.system.factor(self.extra, self.diagonal):
            return False
        slope = fabs(self.find_step(at, 0))
        # The barrier hides a coefficient that is wrongly at a wall; the gradient does not.
        self.excess = at.slack * self.objective.roaming
        if at.slack <= looseness(self.objective) * allowed or at.optimality <= 1e-12 or (
            at.slack <= 30 * slope_noise(self.objective, at)
        ):
            for j in range(self.p):  # so does the ridge, as in the active-set method
                slope += (
                    self.system.ridge * self.objective.roaming * fabs(self.step[j])
                    * self.diagonal[j] * (at.theta[j] + self.objective.typical[j])
                )
            self.excess = min(2 * max(complementarity + slope, self.lone_gain(at)), self.excess)
        self.polished = self.excess <= 0.01 * allowed or at.value - self.objective.floor <= at.rounding
        # A centre far below the remaining decrease would jam the iterates against the walls.
        self.centre = max(self.aim(at, complementarity), 1e-3 * min(slope, at.slack) / self.n_pairs)
        for attempt in range(2):  # without the correction, the step is sure to descend
            for k in range(self.n_walls):
                for j in range(self.p):
                    self.walls[k].aim[j] = self.centre + (0 if attempt else self.walls[k].aim[j])
            slope = self.find_step(at, self.centre)
            for j in range(self.p):
                self.target[j] = at.theta[j] + self.primal_length * self.step[j]
            if self.primal_length * slope + self.barrier_change(at.theta, self.target) < 0:
                break
        cdef double moved = 0
        for j in range(self.p):
            moved += fabs(self.step[j]) * self.objective.scale[j]
        self.negligible = moved <= 1e-10 * at.size  # the duals still need it
        return slope == slope

    cdef double barrier_change(self, const double* theta, const double* trial) noexcept nogil:
        cdef double change = 0, product = 1
        cdef Py_ssize_t j
        cdef Wall wall
        cdef int k
        for k in range(self.n_walls):
            wall = self.walls[k]
            for j in range(self.p):
                product *= max(1 + wall.sign * (trial[j] - theta[j]) * wall.per_slack[j], 1e-3)
                if not 1e-100 < product < 1e100:
                    change, product = change + log(product), 1
        for j in range(self.p):
            change -= self.tether[j] * (trial[j] - theta[j])
        return -self.centre * (change + log(product))

    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil:
        cdef Py_ssize_t j
        cdef Wall wall
        cdef int k
        for k in range(self.n_walls):
            wall = self.walls[k]
            for j in range(self.p):
                wall.dual[j] += self.dual_length * wall.dual_step[j]
        return 0
