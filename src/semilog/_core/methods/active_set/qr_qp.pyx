"""Newton's model solved from a root of H, for when forming H would lose too many digits.

This is Lawson and Hanson's active-set method (Solving Least Squares Problems, 1974, chapter 23)
with two-sided bounds. The model is |T d + c|^2 / 2 + l . d, where l is the slope of whatever has no
curvature. The tableau [T c] is turned so that the free columns F are a triangle U above zeros. With
the held columns' moves in d, the residual r = T d + c at the minimum on the free set is given by

    U' r_top = -l_F,    gradient = l + T' r,

in which no product of two ill-conditioned factors is ever rounded.

Having no inverse to hand the feasible set, it eliminates a total directly: through a pivot, the
free column of least norm, whose move is minus the sum of all the others. That column is subtracted
from theirs, and has no row of its own.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.linalg.householder cimport (
    FOLDED_ROWS, Tableau, column_norm, reflect, rotate, row_of,
)
from semilog._core.methods.active_set.box_qp cimport (
    AT_LOWER, AT_UPPER, BETWEEN, FAILED, FLAT, FREE, SOLVED, BoxQP, advance, dual_violation,
    hold_at, room_along, side_at,
)
from semilog._core.objective.feasible cimport FeasibleSet
from semilog._core.objective.term cimport Rounding
from semilog._core.runtime.abi cimport NO_CURVATURE
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, copy, fill
from semilog._core.runtime.threads cimport now, poll

cdef const Py_ssize_t NONE = -1
cdef const Py_ssize_t SPARE_ROWS = 3  # for dependent columns, each of which soon meets a bound
cdef const Py_ssize_t STEPS_PER_ROW = 30  # ten times what Lawson and Hanson allow

# Distances of a column from the span of the free ones, for its size. At the first, rounding in its
# step gains less than the default tolerance, so it may be freed unasked. At the second the distance
# may itself be rounding, so it is freed only for a slope that rounding cannot explain.
cdef const double INDEPENDENT = 1e-12
cdef const double DEPENDENT = 1e-14
cdef const double SIGNED_MARGIN = 30  # on that rounding, where no bound would stop a false step
cdef const double STIFF_PIVOT = 100  # a pivot this many times another's norm costs it two digits
cdef const double FLAT_ROUNDINGS = 100  # the length of T d, for its terms, along a flat direction


@cython.final
@cython.no_gc
cdef class QrQP(BoxQP):
    cdef int allocate(self, Arena arena) except -1 nogil:
        cdef Py_ssize_t p = self.p, n = self.objective.n_rows, width = p + 1
        cdef Py_ssize_t height = min(n, width) + SPARE_ROWS
        self.root = Tableau(
            arena.doubles(min(n, width + FOLDED_ROWS) * width), 0, width, arena.doubles(width)
        )
        self.tableau = Tableau(arena.doubles(height * width), height, width, arena.doubles(width))
        self.members = <Py_ssize_t*>arena.take(height * sizeof(Py_ssize_t))
        self.residual, self.norms = arena.doubles(height), arena.doubles(p)
        self.diagonal = self.squared_norms = arena.doubles(p)
        self.goal, self.edge = arena.doubles(width), arena.doubles(width)
        self.slope_errors, self.linear = arena.doubles(p), arena.doubles(p)
        return BoxQP.allocate(self, arena)

    cdef int refresh(self) except -1 nogil:
        cdef Py_ssize_t j
        self.objective.root(&self.root, self.linear)
        self.objective.count_factorisation()
        for j in range(self.p):
            self.squared_norms[j] = column_norm(&self.root, 0, j) ** 2
            if not self.squared_norms[j] > NO_CURVATURE:
                self.squared_norms[j] = self.objective.least_curvature(j)
            self.norms[j] = sqrt(self.squared_norms[j])
        return 0

    cdef int solve(self, const double* centre, const double* gradient) except -1 nogil:
        """The centre must be where the root was taken, as that holds the gradient."""
        cdef Rounding unused
        self.pose(self.objective.feasible, centre, self.linear, 0)
        self.objective.rounding(centre, &unused, self.slope_errors)
        self.goal[self.p] = 1
        return self.minimise()

    cdef int find_flat(
        self, FeasibleSet cone, const double* zeros, const double* pull
    ) except -1 nogil:
        self.pose(cone, zeros, pull, (FLAT_ROUNDINGS * self.objective.precision) ** 2)
        fill(self.slope_errors, 0, self.p)
        self.goal[self.p] = 0
        return self.minimise()

    cdef int minimise(self) except -1 nogil:
        cdef Py_ssize_t blocker, _step, newest = NONE
        self.start()
        for _step in range(STEPS_PER_ROW * self.tableau.n_rows + 2 * self.p):
            poll(&self.objective.watch, now())
            self.find_goal()
            if not self.residual_norm < INFINITY:
                return FAILED
            blocker, newest = self.step_to_first_bound(newest), NONE
            if blocker != NONE:
                self.dismiss(blocker)
                continue
            if self.is_flat():
                return FLAT
            newest = self.choose()
            if newest == NONE:
                return SOLVED
            if self.n_members == self.tableau.n_rows:
                return FAILED
            self.admit(newest)
        return FAILED

    cdef int start(self) except -1 nogil:
        """At the centre, free what is off its bounds and plainly independent."""
        cdef Py_ssize_t j
        cdef double distance
        for j in range(self.p):
            self.x[j], self.side[j] = self.centre[j], side_at(self, j, self.centre[j])
            self.move[j], self.barred[j] = 0, False
        self.n_members, self.pivot = 0, NONE
        if (<FeasibleSet>self.feasible).n_equalities:
            self.pivot = self.softest(True)
            if self.pivot == NONE:
                self.pivot = self.softest(False)
            if self.pivot != NONE:
                self.side[self.pivot] = FREE
        self.refactor()
        for j in range(self.p):
            if self.side[j] != BETWEEN or self.n_members == self.root.n_rows:
                continue
            distance = self.distance(j)
            if distance > INDEPENDENT * self.norms[j]:
                self.find_edge(j)
                if distance > INDEPENDENT * self.edge_size(self.norms):
                    self.admit(j)
                poll(&self.objective.watch, now())
        return 0

    cdef Py_ssize_t softest(self, bint off_bounds) noexcept nogil:
        cdef Py_ssize_t j, best = NONE
        for j in range(self.p):
            if self.lower[j] < self.upper[j] and (self.side[j] == BETWEEN or not off_bounds):
                if best == NONE or self.norms[j] < self.norms[best]:
                    best = j
        return best

    cdef int refactor(self) except -1 nogil:
        cdef Tableau* T = &self.tableau
        cdef Py_ssize_t i, j
        cdef double entry
        copy(T.data, self.root.data, self.root.n_rows * T.width)
        fill(row_of(T, self.root.n_rows), 0, (T.n_rows - self.root.n_rows) * T.width)
        if self.pivot != NONE:
            for i in range(self.root.n_rows):
                entry = row_of(T, i)[self.pivot]
                for j in range(self.p):
                    row_of(T, i)[j] -= entry
        for i in range(self.n_members):
            self.triangulate(i)
            poll(&self.objective.watch, now())
        return 0

    cdef void triangulate(self, Py_ssize_t a) noexcept nogil:
        """A dependent column is changed, by no more than its rounding, into an independent one."""
        cdef Py_ssize_t j = self.members[a]
        cdef double* entry = row_of(&self.tableau, a) + j
        reflect(&self.tableau, a, j, 0)
        if fabs(entry[0]) < DBL_EPSILON * self.norms[j]:
            entry[0] = DBL_EPSILON * self.norms[j]

    cdef void substitute(self, const double* residual, double* d) noexcept nogil:
        """Fill in the free part of d, so that the top of [T c] d is `residual`, or else 0."""
        cdef Py_ssize_t a, j
        cdef const double* row
        cdef double others = 0
        for a in range(self.n_members):
            d[self.members[a]] = 0
        for a in range(self.n_members - 1, -1, -1):
            row, j = row_of(&self.tableau, a), self.members[a]
            d[j] = (
                (residual[a] if residual else 0) - kernels.dot(row, d, NULL, self.p + 1)
            ) / row[j]
        if self.pivot != NONE:
            for j in range(self.p):
                others += d[j] if j != self.pivot else 0
            d[self.pivot] = -others

    cdef double distance(self, Py_ssize_t j) noexcept nogil:
        """Of a held column from the span of the free ones."""
        return column_norm(&self.tableau, self.n_members, j)

    cdef void find_edge(self, Py_ssize_t j) noexcept nogil:
        """The move of least curvature that raises a held coefficient by 1."""
        fill(self.edge, 0, self.p + 1)
        self.edge[j] = 1
        self.substitute(NULL, self.edge)

    cdef double edge_size(self, const double* sizes) noexcept nogil:
        cdef double size = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            size += fabs(self.edge[j]) * sizes[j]
        return size

    cdef void find_goal(self) noexcept nogil:
        """The minimum on the free set, bounds aside, and the gradient there less the pivot's."""
        cdef Py_ssize_t i, j, m = self.tableau.n_rows
        cdef const double* row
        cdef double squares = 0
        cdef double level = 0 if self.pivot == NONE else self.centre_gradient[self.pivot]
        for j in range(self.p):
            self.gradient[j] = self.centre_gradient[j] - level
            self.goal[j] = 0 if self.side[j] == FREE else self.move[j]
        for i in range(m):
            row = row_of(&self.tableau, i)
            if i < self.n_members:
                self.residual[i] = -self.gradient[self.members[i]] / row[self.members[i]]
            else:
                self.residual[i] = kernels.dot(row, self.goal, NULL, self.p + 1)
            kernels.axpy(self.residual[i], row, NULL, self.gradient, self.p)
            squares += (self.residual[i] - row[self.p]) ** 2
        self.residual_norm = sqrt(kernels.dot(self.residual, self.residual, NULL, m))
        self.move_norm = sqrt(squares)
        self.substitute(self.residual, self.goal)

    cdef double decrease(self) noexcept nogil:
        """It is |T d|^2 / 2 - gradient . d, in which the free coefficients' gradient is 0."""
        cdef double decrease = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            if self.side[j] != FREE:
                decrease -= self.gradient[j] * self.move[j]
        return decrease + 0.5 * self.move_norm ** 2

    cdef double doubt(self) noexcept nogil:
        """How much of the decrease may come from rounding in the slopes."""
        cdef double doubt = 0
        cdef Py_ssize_t j
        for j in range(self.p):
            doubt += fabs(self.move[j]) * self.slope_errors[j]
        return doubt

    cdef Py_ssize_t step_to_first_bound(self, Py_ssize_t newest) noexcept nogil:
        """Go as far towards the goal as the bounds allow, and return the column that stops it."""
        cdef Py_ssize_t j, blocker = NONE
        cdef double step, length = 1
        cdef bint rising = False
        for j in range(self.p):
            step = self.goal[j] - self.move[j]
            if self.side[j] == FREE and self.n_members:
                if room_along(self, j, step) < length * fabs(step):
                    blocker, length, rising = j, room_along(self, j, step) / fabs(step), step > 0
        for j in range(self.p):
            if self.side[j] == FREE:
                advance(self, j, length * (self.goal[j] - self.move[j]))
            self.barred[j] &= newest == NONE or length == 0
        if blocker != NONE:
            self.barred[blocker] = blocker == newest and length == 0
            hold_at(self, blocker, AT_UPPER if rising else AT_LOWER)
        return blocker

    cdef Py_ssize_t choose(self) noexcept nogil:
        """The held column with the largest dual violation, for its norm, that is worth freeing."""
        cdef Py_ssize_t j, best
        cdef double violation, largest, per_norm = DBL_EPSILON * self.residual_norm
        cdef double margin = SIGNED_MARGIN if self.objective.signed else 1
        while True:
            best, largest = NONE, 0
            for j in range(self.p):
                violation = dual_violation(self, j) - DBL_EPSILON * fabs(self.centre_gradient[j])
                if violation > largest * self.norms[j] and not self.barred[j] and (
                    violation > margin * (self.slope_errors[j] + per_norm * self.norms[j])
                    or self.distance(j) > DEPENDENT * self.norms[j]
                ):
                    best, largest = j, violation / self.norms[j]
            if best == NONE or self.distance(best) > DEPENDENT * self.norms[best]:
                return best
            self.find_edge(best)
            if dual_violation(self, best) > margin * (
                self.edge_size(self.slope_errors) + per_norm * self.edge_size(self.norms)
            ):
                return best
            self.barred[best] = True

    cdef int admit(self, Py_ssize_t j) except -1 nogil:
        self.side[j], self.members[self.n_members] = FREE, j
        self.n_members += 1
        if self.pivot != NONE and self.norms[self.pivot] > STIFF_PIVOT * self.norms[j]:
            self.members[self.n_members - 1], self.pivot = self.pivot, j
            return self.refactor()
        self.triangulate(self.n_members - 1)
        return 0

    cdef int dismiss(self, Py_ssize_t j) except -1 nogil:
        """If it is the pivot, the softest member takes its place."""
        cdef Py_ssize_t a, leaving = 0
        cdef bint was_pivot = j == self.pivot
        for a in range(self.n_members):
            if self.members[a] == j or was_pivot and (
                self.norms[self.members[a]] < self.norms[self.members[leaving]]
            ):
                leaving = a
        if was_pivot:
            self.pivot = self.members[leaving]
        self.n_members -= 1
        for a in range(leaving, self.n_members):
            self.members[a] = self.members[a + 1]
            if not was_pivot:
                rotate(&self.tableau, a, self.members[a])
        return self.refactor() if was_pivot else 0
