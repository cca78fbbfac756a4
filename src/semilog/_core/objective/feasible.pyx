"""The feasible set: a box, perhaps cut by the plane on which theta sums to a total.

Methods see the bounds. Of the equalities they see only a count and a `multiplier`: the vector
A' lambda, with an entry for each column, that makes gradient + multiplier vanish off the bounds at
the minimum. Here A is a row of ones, which the active-set method relies on to eliminate it. For a
method whose step is -M gradient,

    step = -M (gradient + A' lambda),    with lambda such that A step = the shortfall,

which is the range-space method (Nocedal and Wright, Numerical Optimization, section 16.2).
"""

cimport cython
from libc.math cimport INFINITY, fabs

from semilog._core.objective.field cimport read_into
from semilog._core.objective.model cimport Model
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, clip, copy, fill

# These are relative to the total.
cdef const double SUM_ROUNDING = 4e-16  # of adding up the bounds
cdef const double MET = 1e-15  # an error that is not worth moving a coefficient off its bound for
cdef const double STEP_ROUNDING = 1e-14  # an error in the sum of a step that shows cancellation
cdef const double LARGE_CORRECTION = 1e-3  # which leaves rounding of its own

cdef const double CANCELLED = 1e3  # times its size that a step was before its correction
cdef const int MOST_CORRECTIONS = 3  # each gains as many digits as the multiplier has
cdef const double LEAST_SHARE = 1e-30  # so that coefficients at 0 can take what the others cannot
cdef const double INTERIOR_MARGIN = 0.01  # of the slack that the upper bounds have together
cdef const double STIFFNESS_CLASS = 4  # columns within this factor are filled in one sweep


@cython.no_gc
cdef class Inverse:
    """A method's exact or approximate inverse Hessian M."""

    cdef void solve(self, double* v) noexcept nogil:
        """Overwrite v with M v."""


cdef inline double sum_of(const double* values, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(n):
        total += values[j]
    return total


cdef double magnitude(const double* values, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(n):
        total += fabs(values[j])
    return total


cdef double solve_normal(Inverse M) noexcept nogil:
    """Have M A' at hand, and return A M A'."""
    if not M.has_normal:
        fill(M.solved_normal, 1, M.n)
        M.solve(M.solved_normal)
        M.has_normal = True
    return sum_of(M.solved_normal, M.n)


@cython.final
@cython.no_gc
cdef class FeasibleSet:
    def __cinit__(self, Model model not None, Arena arena not None):
        self.p = model.n_cols
        self.lower, self.upper = arena.doubles(self.p), arena.doubles(self.p)
        self.lower_field, self.upper_field = model.field("lower"), model.field("upper")
        self.total_field = model.field("total")
        if self.total_field.data:
            self.weights, self.inner_upper = arena.doubles(self.p), arena.doubles(self.p)

    cdef void load_bounds(self, Py_ssize_t problem) noexcept nogil:
        read_into(&self.lower_field, problem, self.p, 0, self.lower)
        read_into(&self.upper_field, problem, self.p, INFINITY, self.upper)

    cdef void load_equalities(self, Py_ssize_t problem) noexcept nogil:
        """A total that leaves a single point becomes equal bounds."""
        self.n_equalities, self.ceiling = 0, INFINITY
        if not self.total_field.data:
            return
        read_into(&self.total_field, problem, 1, 0, &self.total)
        if self.surplus(self.lower) >= -SUM_ROUNDING * self.total:
            copy(self.upper, self.lower, self.p)
        elif self.surplus(self.upper) <= SUM_ROUNDING * self.total:
            copy(self.lower, self.upper, self.p)
        else:
            self.n_equalities, self.ceiling = 1, self.total

    cdef void load_cone(self, FeasibleSet whole) noexcept nogil:
        """Take the equalities that a move within `whole` must meet. The caller sets the bounds."""
        self.n_equalities, self.total, self.ceiling = whole.n_equalities, 0, INFINITY

    cdef double surplus(self, const double* x) noexcept nogil:
        return sum_of(x, self.p) - self.total

    # Points.

    cdef void project(self, const double* floor, const double* metric, double* x) noexcept nogil:
        """Move x to the nearest point that is at or above `floor`.

        To meet an equality each x[j] moves in proportion to metric[j], which is read only then.
        """
        if self.n_equalities:
            copy(self.weights, metric, self.p)
            self.meet_total(floor, self.upper, x)
        else:
            kernels.clamp(floor, self.upper, x, self.p)

    cdef void meet_total(self, const double* floor, const double* upper, double* x) noexcept nogil:
        """Each round pegs the side that is violated more, as it is pegged in the answer (Bitran
        and Hax, 1981)."""
        cdef double* weights = self.weights
        cdef Py_ssize_t j
        cdef double shift, weight, under = 1, over = 1
        while under > 0 or over > 0:
            weight, under, over = sum_of(weights, self.p), 0, 0
            if not weight > 0:
                break
            shift = -self.surplus(x) / weight
            for j in range(self.p):
                if weights[j] > 0:
                    x[j] += shift * weights[j]
                    under += max(floor[j] - x[j], 0.0)
                    over += max(x[j] - upper[j], 0.0)
            for j in range(self.p):
                if x[j] < floor[j] if under >= over else x[j] > upper[j]:
                    x[j], weights[j] = clip(x[j], floor[j], upper[j]), 0
        kernels.clamp(floor, upper, x, self.p)
        self.restore_below(upper, x)

    cdef void restore(self, double* x) noexcept nogil:
        """Remove what rounding has left of an equality's error, keeping x on its bounds."""
        if self.n_equalities:
            self.restore_below(self.upper, x)

    cdef void restore_below(self, const double* upper, double* x) noexcept nogil:
        cdef double* weights = self.weights
        cdef double surplus = self.surplus(x)
        cdef Py_ssize_t j
        for j in range(self.p):
            weights[j] = min(x[j] - self.lower[j], upper[j] - x[j])
        if not fabs(surplus) <= sum_of(weights, self.p):  # some must leave their bounds after all
            if fabs(surplus) <= MET * self.total:
                return
            for j in range(self.p):
                weights[j] = (
                    x[j] - self.lower[j] if surplus > 0 else min(upper[j], self.total) - x[j]
                )
        cdef double weight = sum_of(weights, self.p)
        if weight > 0:
            for j in range(self.p):
                x[j] = clip(x[j] - surplus / weight * weights[j], self.lower[j], upper[j])
        if fabs(surplus) > max(LARGE_CORRECTION * self.total, 2 * fabs(self.surplus(x))):
            self.restore_below(upper, x)

    cdef void enter(self, double* x) noexcept nogil:
        """Bring x into the set without taking any coefficient down to its lower bound."""
        self.enter_below(self.upper, x)

    cdef void enter_below(self, const double* upper, double* x) noexcept nogil:
        cdef Py_ssize_t j
        cdef double spare = self.total, used = 0
        kernels.clamp(self.lower, upper, x, self.p)
        if not self.n_equalities:
            return
        for j in range(self.p):
            spare -= self.lower[j]
            used += x[j] - self.lower[j]
        if used > spare:
            for j in range(self.p):
                x[j] = self.lower[j] + (x[j] - self.lower[j]) * (max(spare, 0.0) / used)
            self.restore_below(upper, x)
        elif spare - used > MET * self.total:
            for j in range(self.p):
                self.weights[j] = x[j] - self.lower[j] + LEAST_SHARE * spare
            self.meet_total(self.lower, upper, x)

    cdef void enter_interior(self, double* x) noexcept nogil:
        """Bring in a point that is strictly inside the box, and keep it so."""
        if not self.n_equalities:
            return
        cdef double least = self.surplus(self.lower), most = self.surplus(self.upper)
        cdef double margin = INTERIOR_MARGIN * (1 - least / (least - most))
        cdef Py_ssize_t j
        for j in range(self.p):
            self.inner_upper[j] = self.lower[j] + (1 - margin) * (self.upper[j] - self.lower[j])
        self.enter_below(self.inner_upper, x)

    cdef Py_ssize_t find_vertex(self, const double* stiffness, double* x) noexcept nogil:
        """Write a vertex that uses the least stiff columns. Return the one that is free to meet
        the equality, or -1 if there is none."""
        cdef Py_ssize_t j, last = 0
        copy(x, self.lower, self.p)
        if not self.n_equalities:
            return -1
        cdef double spare = -self.surplus(x), stiffest = 0, next_stiffest
        while spare > 0 and stiffest < INFINITY:
            next_stiffest = INFINITY
            for j in range(self.p):
                if spare <= 0 or x[j] == self.upper[j]:
                    continue
                if stiffness[j] > stiffest:
                    next_stiffest = min(next_stiffest, STIFFNESS_CLASS * stiffness[j])
                    continue
                x[j], last = min(self.upper[j], self.lower[j] + spare), j
                spare -= self.upper[j] - self.lower[j]
            stiffest = next_stiffest
        return last

    # Multipliers and steps.

    cdef void estimate_multiplier(
        self, const double* theta, const double* gradient, const double* scale, double* out
    ) noexcept nogil:
        """From the coefficients off their bounds, each weighted by its room. Only for a set that
        has equalities."""
        cdef double weight, weights = 0, weighted = 0, from_lower = -INFINITY, from_upper = INFINITY
        cdef Py_ssize_t j
        for j in range(self.p):
            weight = room(self, theta, j) / scale[j]
            weights, weighted = weights + weight, weighted - weight * gradient[j]
            if theta[j] < self.upper[j]:
                from_lower = max(from_lower, -gradient[j])
            elif theta[j] > self.lower[j]:
                from_upper = min(from_upper, -gradient[j])
        if weights > 0:
            fill(out, weighted / weights, self.p)
        else:
            fill(out, from_lower if from_lower > -INFINITY else from_upper, self.p)

    cdef void newton_step(
        self, Inverse M, const double* gradient, const double* centre, const double* move,
        double* multiplier, double* step,
    ) noexcept nogil:
        """Write the step of M's members, and improve `multiplier`, so that centre + move + step
        meets the equalities. A NULL `move` is 0, and with a NULL `centre` they are met already."""
        cdef Py_ssize_t a, j, softest = 0, n = M.n
        cdef double correction, before, shortfall = 0, others = 0
        cdef int _attempt
        if self.n_equalities and centre:
            shortfall = self.total
            for j in range(self.p):
                shortfall -= centre[j]
            shortfall -= sum_of(move, self.p) if move else 0
        for _attempt in range(MOST_CORRECTIONS):
            for a in range(n):
                j = M.members[a] if M.members else a
                step[a] = -(gradient[j] + multiplier[j])
            M.solve(step)
            if not (self.n_equalities and n):
                return
            before, correction = magnitude(step, n), (sum_of(step, n) - shortfall) / solve_normal(M)
            fill(multiplier, multiplier[0] + correction, self.p)
            for a in range(n):
                step[a] -= correction * M.solved_normal[a]
            if before <= max(CANCELLED * magnitude(step, n), self.total):
                break
        # What cancellation remains is in the least curved member, which the total determines.
        for a in range(n):
            softest = a if fabs(M.solved_normal[a]) > fabs(M.solved_normal[softest]) else softest
        for a in range(n):
            others += step[a] if a != softest else 0
        if fabs(others + step[softest] - shortfall) > STEP_ROUNDING * self.total:
            step[softest] = shortfall - others

    cdef void reduce(self, Inverse M, double* slopes) noexcept nogil:
        """Add to the slopes the multiplier with which M slopes keeps the equalities."""
        if not self.n_equalities:
            return
        cdef double schur = solve_normal(M)
        cdef double level = (
            kernels.dot(M.solved_normal, slopes, NULL, M.n) / schur if schur > 0 else 0
        )
        cdef Py_ssize_t j
        for j in range(M.n):
            slopes[j] -= level
