"""Which method runs when. Every choice rests on estimated cost, never on a clock."""

cimport cython
from libc.math cimport INFINITY, log

from semilog._core.abi cimport Band
from semilog._core.descent cimport Descent
from semilog._core.face cimport face_capacity, is_implicit
from semilog._core.interior cimport Interior
from semilog._core.iterate cimport Iterate, allowance
from semilog._core.linalg cimport band_shape, band_size, cholesky_cost
from semilog._core.memory cimport Arena
from semilog._core.newton cimport Newton
from semilog._core.objective cimport Objective
from semilog._core.orthogonal cimport qr_cost
from semilog._core.quasi_newton cimport QuasiNewton
from semilog._core.system cimport Layout, System
from semilog._core.wide_system cimport WideSystem, wide_cost

ROUTES = {
    None: NO_ROUTE, "active_set": ACTIVE_SET, "interior": INTERIOR, "matrix_free": MATRIX_FREE,
    "qr": BY_QR,
}

cdef double FACTOR_CAP = 2.0 ** 27  # doubles: 1 GiB for a Hessian and its factor
cdef double NEGLIGIBLE = 3e6  # nanoseconds. Below this, the surer method is always worth it.


@cython.final
@cython.no_gc
cdef class Strategy:
    def __cinit__(self, Objective objective not None, Arena arena not None):
        self.objective, self.arena = objective, arena
        self.descent, self.newton = Descent(objective, arena), Newton(objective, arena)

    cdef void reset(self, Route forced) noexcept nogil:
        """Start on a problem. A `forced` route is the only one taken, apart from descent."""
        cdef double p = self.objective.p, n = face_capacity(self.objective)
        cdef double passes = self.objective.pass_cost
        cdef double factor = cholesky_cost(<Py_ssize_t>n, <Py_ssize_t>n)
        if is_implicit(self.objective):
            self.costs[<int>ACTIVE_SET] = 8 * n * (passes + 3 * p) + 60 * factor
            self.costs[<int>ACTIVE_SET] *= 1 if n * n <= FACTOR_CAP else INFINITY
        else:
            self.costs[<int>ACTIVE_SET] = (
                2 * self.objective.gram_cost + 8 * (factor + passes + p * p)
            )
            self.costs[<int>ACTIVE_SET] *= 1 if 2 * p * p <= FACTOR_CAP else INFINITY
        self.costs[<int>INTERIOR] = self.interior_cost(self.objective.reach, 0)
        self.is_wide = <double>self.objective.data.n_rows ** 2 <= FACTOR_CAP and (
            25 * wide_cost(self.objective) < self.costs[<int>INTERIOR]
        )
        if self.is_wide:
            self.costs[<int>INTERIOR] = 25 * (wide_cost(self.objective) + 40 * p)
        # It takes 15 passes or 15,000, and only trying tells. A prior helps it, and an operator,
        # which has no exact diagonal, hinders it.
        self.next_ordering = 25 * passes
        passes *= 500 if self.objective.is_operator else 80 if self.objective.prior is None else 30
        self.costs[<int>MATRIX_FREE] = max(passes, NEGLIGIBLE)
        self.costs[<int>BY_QR] = qr_cost(self.objective)
        self.forced, self.ordered = forced, False
        self.main_route, self.newton.primed = forced, False
        if not forced:
            self.main_route = (
                ACTIVE_SET if self.costs[<int>ACTIVE_SET] <= NEGLIGIBLE else self.cheapest()
            )

    cdef double interior_cost(self, Py_ssize_t reach, Py_ssize_t n_border) noexcept nogil:
        cdef Band band = band_shape(self.objective.p - n_border, reach)
        if band_size(&band) > FACTOR_CAP:
            return INFINITY
        return 20 * (
            self.objective.gram_cost + cholesky_cost(band.n, band.reach) + 40.0 * band.n
            + (1 + n_border) * (self.objective.pass_cost + band_size(&band))
        )

    cdef Route cheapest(self) noexcept nogil:
        cdef int route, best = ACTIVE_SET
        for route in range(INTERIOR, MATRIX_FREE + 1):
            if self.costs[route] < self.costs[best]:
                best = route
        return <Route>best if self.costs[best] < INFINITY else NO_ROUTE

    cdef void* enter(self, Route route) except NULL nogil:
        """The method for a route."""
        self.route, self.n_steps, self.next_review, self.last_value = route, 0, 2, INFINITY
        self.last_gain = self.costs[<int>route] = INFINITY
        if route == BY_DESCENT:
            return <void*>self.descent
        if route == ACTIVE_SET or route == BY_QR:
            self.newton.starts_by_qr = route == BY_QR
            return <void*>self.newton
        self.create(route)
        return <void*>self.interior if route == INTERIOR else <void*>self.quasi_newton

    cdef int create(self, Route route) except -1 with gil:
        if route == MATRIX_FREE:
            if self.quasi_newton is None:
                self.quasi_newton = QuasiNewton(self.objective, self.arena)
            return 0
        if self.layout is None:
            self.layout = Layout(self.objective.reach)
        layout = self.ordered_layout if self.ordered else self.layout
        if self.interior is None or self.interior.system.layout is not layout:
            self.interior = Interior(self.objective, self.arena)
            kind = WideSystem if self.is_wide and not self.ordered else System
            self.interior.system = kind(self.objective, layout)
        return 0

    cdef int find_order(self, double budget) except -1 with gil:
        """See whether another order of the columns makes H a band that this budget can factor."""
        from semilog._ordering import banded_layout

        cdef Py_ssize_t widest = 7 * self.objective.reach // 10
        while widest > 0 and self.interior_cost(widest, 0) > budget:
            widest = 7 * widest // 10
        model = self.objective.model
        matrices = [model.matrix, model.identity, model.penalty]
        self.ordered_layout = banded_layout(matrices, widest) if model.remote is None else None
        if self.ordered_layout is not None:
            self.ordered = True
            self.costs[<int>INTERIOR] = self.interior_cost(
                self.ordered_layout.reach, self.ordered_layout.n_border
            )
        return 0

    cdef int review(self, const Iterate* at, double tol) except -1 nogil:
        """After a step: the route to go on with."""
        cdef Route route
        cdef double gain = self.last_value - at.value
        self.n_steps += 1
        if self.route == BY_DESCENT:
            self.last_value = at.value
            if self.n_steps >= 30 or gain < 0.3 * (at.value - self.objective.floor):
                return self.main_route
        elif self.route == MATRIX_FREE and not self.forced and self.n_steps == self.next_review:
            self.last_value, self.next_review = at.value, 2 * self.n_steps
            if self.should_factor(max(gain, 0.0), allowance(self.objective, at, tol)):
                route = self.cheapest()
                self.costs[<int>MATRIX_FREE] = 1e300  # it had not stalled, so it is a last resort
                return route
        return self.route

    cdef int should_factor(self, double gain, double allowed) except -1 nogil:
        """Forecast the matrix-free work left from how the gain fell as the work done doubled."""
        cdef double other, spent = self.quasi_newton.metric.spent, needed = 4 * spent
        if self.last_gain == INFINITY:
            self.last_gain = gain
            return False
        if allowed < gain:
            needed = 100 * spent
            if gain < self.last_gain:  # twice what the loss needs, as the gap is slower to close
                needed = min(needed, spent * log(gain / allowed) / log(2 * self.last_gain / gain))
        elif self.n_steps < 64:  # only the gap is left, and it has had little time yet
            needed = spent
        self.last_gain = gain
        if (not self.ordered and spent > self.next_ordering
                and needed > 200 * self.objective.pass_cost):
            self.find_order(needed)
            self.next_ordering = 8 * spent
        if self.cheapest() == NO_ROUTE:
            return False
        other = self.costs[<int>self.cheapest()]
        # The forecast is rough, so the dearer the other route the longer it has to wait.
        return spent > other or needed > other and spent > other * (
            0.1 + 0.4 * other / (other + 4000 * self.objective.pass_cost)
        )

    cdef bint has_surer_route(self) noexcept nogil:
        """Whether the active-set method, which has the best start, was passed over for its cost."""
        cdef bint affordable = self.costs[<int>ACTIVE_SET] < 1e11
        return affordable and not self.forced and self.main_route != ACTIVE_SET

    cdef int fallback(self) except -1 nogil:
        """The route to try when the present one can make no more progress."""
        if self.route == BY_DESCENT and self.forced != BY_DESCENT:
            return self.main_route
        if self.forced:
            return NO_ROUTE
        if self.route == ACTIVE_SET and self.newton.by_qr:
            self.costs[<int>BY_QR] = INFINITY
        if self.route == MATRIX_FREE and self.next_ordering < INFINITY and not self.ordered:
            self.find_order(1e11)
            self.next_ordering = INFINITY
        if self.route == ACTIVE_SET and self.costs[<int>INTERIOR] < INFINITY:
            return INTERIOR  # what defeats the active-set method is no easier matrix-free
        if self.costs[<int>BY_QR] < 1e11 and self.costs[<int>ACTIVE_SET] == INFINITY:
            return BY_QR
        return self.cheapest()
