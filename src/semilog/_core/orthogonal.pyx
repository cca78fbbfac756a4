"""Newton's model solved from a root of H, for when forming H would lose too many digits.

This is Lawson and Hanson's active-set method (Solving Least Squares Problems, 1974, chapter 23)
with two-sided bounds. The model is |T d + c|^2 / 2 + l . d, where l is the slope of whatever has no
curvature. The tableau [T c] is turned so that the free columns F are a triangle U above zeros. With
the held columns' moves in d, the residual r = T d + c at the minimum on that face is given by

    U' r_top = -l_F,    multipliers = l + T' r,

in which no product of two ill-conditioned factors is ever rounded.

A total is eliminated through a pivot, the free column of least norm, whose move is minus the sum of
all the others. Its column is subtracted from theirs, and it has no row of its own.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt

from semilog._core.box_qp cimport AT_LOWER, AT_UPPER, BETWEEN, FAILED, FLAT, FREE, SOLVED
from semilog._core.dispatch cimport kernels
from semilog._core.householder cimport FOLDED_ROWS, Tableau, column_norm, reflect, rotate, row_of
from semilog._core.memory cimport Arena, copy, fill
from semilog._core.objective cimport Objective
from semilog._core.region cimport Region
from semilog._core.term cimport Rounding
from semilog._core.threads cimport now, poll

cdef Py_ssize_t NONE = -1
cdef Py_ssize_t SPARE_ROWS = 3  # for dependent columns, each of which soon meets a bound
# A column this far from the span of the others, for its size, has a Newton step whose rounding
# gains less than the default tolerance. Nearer ones are freed only for a significant multiplier.
cdef double INDEPENDENT = 1e-12
cdef double DEPENDENT = 1e-14
cdef double SIGNIFICANT = 30
cdef double STIFF_PIVOT = 100  # a pivot this many times another's norm would cost it two digits
cdef double MOST_DOUBLES = 2.0 ** 27


cdef double qr_cost(Objective objective) noexcept nogil:
    """Of one Newton step."""
    cdef double n = objective.n_rows, p = objective.p, m = min(n, p)
    if 2 * m * p > MOST_DOUBLES or objective.is_operator and n * p > MOST_DOUBLES:
        return INFINITY
    return (n - m) * p * (0.5 * p + 10) + 2 * m * m * p + objective.pass_cost * (
        p if objective.is_operator else 3
    )


@cython.final
@cython.no_gc
cdef class OrthogonalQP(BoxQP):
    cdef int allocate(self, Arena arena) except -1 nogil:
        cdef Py_ssize_t p = self.p, n = self.objective.n_rows, width = p + 1
        cdef Py_ssize_t height = min(n, width) + SPARE_ROWS
        self.root = Tableau(
            arena.doubles(min(n, width + FOLDED_ROWS) * width), 0, width, arena.doubles(width)
        )
        self.tableau = Tableau(arena.doubles(height * width), height, width, self.root.work)
        self.members = <Py_ssize_t*>arena.take(height * sizeof(Py_ssize_t))
        self.image = arena.doubles(height)
        self.x, self.move, self.gradient = arena.doubles(p), arena.doubles(p), arena.doubles(p)
        self.diagonal, self.norms = arena.doubles(p), arena.doubles(p)
        self.goal, self.edge = arena.doubles(width), arena.doubles(width)
        self.slope_errors, self.linear = arena.doubles(p), arena.doubles(p)
        self.side = <signed char*>arena.take(p)
        self.barred = <bint*>arena.take(p * sizeof(bint))
        return 0

    cdef int refresh(self) except -1 nogil:
        cdef Py_ssize_t j
        self.objective.root(&self.root, self.linear)
        for j in range(self.p):
            self.diagonal[j] = column_norm(&self.root, 0, j) ** 2
            if not self.diagonal[j] > 1e-300:
                self.diagonal[j] = self.objective.least_curvature(j)
            self.norms[j] = sqrt(self.diagonal[j])
        return 0

    cdef int solve(self, const double* centre, const double* gradient) except -1 nogil:
        cdef Rounding unused
        self.region, self.centre, self.centre_gradient = &self.objective.region, centre, self.linear
        self.objective.rounding(centre, &unused, self.slope_errors)
        self.flat, self.goal[self.p] = 0, 1
        return self.minimise()

    cdef int find_flat(
        self, const Region* cone, const double* zeros, const double* pull
    ) except -1 nogil:
        self.region, self.centre, self.centre_gradient = cone, zeros, pull
        fill(self.slope_errors, 0, self.p)
        self.flat, self.goal[self.p] = (100 * self.objective.precision) ** 2, 0
        return self.minimise()

    cdef int minimise(self) except -1 nogil:
        cdef Py_ssize_t blocker, _step, newest = NONE
        self.start()
        for _step in range(100 + 30 * self.tableau.n_rows + 2 * self.p):
            poll(&self.objective.watch, now())
            self.find_goal()
            if not self.image_norm < INFINITY:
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
        cdef const Region* region = self.region
        cdef Py_ssize_t j, softest = NONE, softest_between = NONE
        cdef double distance
        for j in range(self.p):
            self.x[j], self.move[j], self.barred[j] = self.centre[j], 0, False
            self.side[j] = (
                AT_LOWER if self.x[j] <= region.lower[j] else
                AT_UPPER if self.x[j] >= region.upper[j] else BETWEEN
            )
            if region.lower[j] < region.upper[j] and (
                softest == NONE or self.norms[j] < self.norms[softest]
            ):
                softest = j
            if self.side[j] == BETWEEN and (
                softest_between == NONE or self.norms[j] < self.norms[softest_between]
            ):
                softest_between = j
        self.n_members, self.pivot = 0, NONE
        if region.has_total and softest != NONE:
            self.pivot = softest if softest_between == NONE else softest_between
            self.side[self.pivot] = FREE
        self.refactor()
        for j in range(self.p):
            if self.side[j] != BETWEEN or self.n_members == self.root.n_rows:
                continue
            distance = column_norm(&self.tableau, self.n_members, j)
            if distance > INDEPENDENT * self.norms[j]:
                self.find_edge(j)
                if distance > INDEPENDENT * self.edge_size(self.norms):
                    self.admit(j)
                poll(&self.objective.watch, now())
        return 0

    cdef int refactor(self) except -1 nogil:
        cdef Tableau* T = &self.tableau
        cdef Py_ssize_t i, j
        cdef double entry
        copy(T.data, self.root.data, self.root.n_rows * T.p)
        fill(row_of(T, self.root.n_rows), 0, (T.n_rows - self.root.n_rows) * T.p)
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

    cdef void substitute(self, const double* image, double* d) noexcept nogil:
        """Fill in the free part of d, so that the top of T d is `image`, or 0 if that is NULL."""
        cdef Py_ssize_t a, j
        cdef const double* row
        cdef double others = 0
        for a in range(self.n_members):
            d[self.members[a]] = 0
        for a in range(self.n_members - 1, -1, -1):
            row, j = row_of(&self.tableau, a), self.members[a]
            d[j] = ((image[a] if image else 0) - kernels.dot(row, d, NULL, self.p + 1)) / row[j]
        if self.pivot != NONE:
            for j in range(self.p):
                others += d[j] if j != self.pivot else 0
            d[self.pivot] = -others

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
        """The minimum on the face, bounds aside, and the multipliers there."""
        cdef Py_ssize_t i, j
        cdef const double* row
        cdef double squares = 0
        cdef double level = 0 if self.pivot == NONE else self.centre_gradient[self.pivot]
        for j in range(self.p):
            self.gradient[j] = self.centre_gradient[j] - level
            self.goal[j] = 0 if self.side[j] == FREE else self.move[j]
        for i in range(self.tableau.n_rows):
            row = row_of(&self.tableau, i)
            if i < self.n_members:
                self.image[i] = -self.gradient[self.members[i]] / row[self.members[i]]
            else:
                self.image[i] = kernels.dot(row, self.goal, NULL, self.p + 1)
            kernels.axpy(self.image[i], row, NULL, self.gradient, self.p)
            squares += (self.image[i] - row[self.p]) ** 2
        self.image_norm = sqrt(kernels.dot(self.image, self.image, NULL, self.tableau.n_rows))
        self.substitute(self.image, self.goal)
        self.shift, self.move_norm = 0, sqrt(squares)

    cdef double decrease(self) noexcept nogil:
        cdef double decrease = 0
        cdef Py_ssize_t j
        for j in range(self.p):  # g . d = multipliers . d - |T d|^2, and free ones are 0
            if self.side[j] != FREE:
                decrease -= self.gradient[j] * self.move[j]
        return decrease + 0.5 * self.move_norm ** 2

    cdef double doubt(self) noexcept nogil:
        """How much of the decrease may come from rounding in the gradient."""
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
            if self.side[j] == FREE and self.n_members and self.room(j, step) < length * fabs(step):
                blocker, length, rising = j, self.room(j, step) / fabs(step), step > 0
        for j in range(self.p):
            if self.side[j] == FREE:
                self.advance(j, length * (self.goal[j] - self.move[j]))
            self.barred[j] &= newest == NONE or length == 0
        if blocker != NONE:
            self.barred[blocker] = blocker == newest and length == 0  # only rounding does that
            self.hold_at(blocker, AT_UPPER if rising else AT_LOWER)
        return blocker

    cdef Py_ssize_t choose(self) noexcept nogil:
        """The held column with the strongest pull that rounding cannot explain."""
        cdef Py_ssize_t j, best
        cdef double pull, strongest, per_norm = DBL_EPSILON * self.image_norm
        cdef double margin = SIGNIFICANT if self.objective.signed else 1
        while True:
            best, strongest = NONE, 0
            for j in range(self.p):
                pull = self.violation(j) - DBL_EPSILON * fabs(self.centre_gradient[j])
                if pull > strongest * self.norms[j] and not self.barred[j] and (
                    pull > margin * (self.slope_errors[j] + per_norm * self.norms[j])
                    or column_norm(&self.tableau, self.n_members, j) > DEPENDENT * self.norms[j]
                ):
                    best, strongest = j, pull / self.norms[j]
            if best == NONE:
                return NONE
            if column_norm(&self.tableau, self.n_members, best) > DEPENDENT * self.norms[best]:
                return best
            self.find_edge(best)
            if self.violation(best) > margin * (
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
        cdef Py_ssize_t a, leaving = 0
        for a in range(self.n_members):
            if self.members[a] == j or j == self.pivot and (
                self.norms[self.members[a]] < self.norms[self.members[leaving]]
            ):
                leaving = a
        cdef bint repivot = j == self.pivot
        if repivot:
            self.pivot = self.members[leaving]
        self.n_members -= 1
        for a in range(leaving, self.n_members):
            self.members[a] = self.members[a + 1]
            if not repivot:
                rotate(&self.tableau, a, self.members[a])
        return self.refactor() if repivot else 0
