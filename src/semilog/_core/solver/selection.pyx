"""Which method runs when. Every choice rests on the costs in runtime/costs.pxd.

Descent runs while it gains much. Then comes the cheapest method that supports the problem. Only
trying shows what L-BFGS will cost, so its work is forecast as it goes, and it gives way once a
factor would be cheaper. When one method stalls, the next is tried.
"""

cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, log

from semilog._core.linalg.cholesky cimport band_shape, band_size
from semilog._core.methods.active_set.free_factor cimport is_implicit, most_free
from semilog._core.methods.active_set.newton cimport (
    ACTIVE_SET_SUPPORTS, QR_SUPPORTS, Newton, qr_cost,
)
from semilog._core.methods.descent cimport DESCENT_SUPPORTS, Descent
from semilog._core.methods.interior.band_system cimport BandSystem
from semilog._core.methods.interior.interior cimport INTERIOR_SUPPORTS, Interior
from semilog._core.methods.interior.wide_system cimport WIDE_SUPPORTS, WideSystem
from semilog._core.methods.lbfgs.lbfgs cimport LBFGS_SUPPORTS, Lbfgs
from semilog._core.methods.method cimport ACTIVE_SET, DESCENT, INTERIOR, LBFGS, NONE, QR, Algorithm
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport (
    COUPLING, OPERATOR, SIGNED, TOTAL, Objective, is_supported,
)
from semilog._core.objective.term cimport Term
from semilog._core.runtime.abi cimport Band
from semilog._core.runtime.costs cimport (
    LAST_RESORT, NEGLIGIBLE, Size, active_set_cost, band_interior_cost, implicit_active_set_cost,
    lbfgs_cost, ordering_cost, wide_interior_cost,
)
from semilog._core.runtime.memory cimport Arena


cdef enum:
    ORDERING_SUPPORTS = TOTAL | SIGNED | COUPLING


cdef const Py_ssize_t MOST_DESCENT = 30  # steps
cdef const double GOOD_DESCENT = 0.3  # of the height that is left, gained in one step

cdef const double FIRST_ORDERING = 25  # passes of L-BFGS before a better order is looked for
cdef const double ORDERING_SPACING = 8  # times what has been spent, before looking again
cdef const double NARROWER = 0.7  # of the bandwidth: a new order must gain at least this

# The work that L-BFGS is forecast to need, in units of what it has spent.
cdef const double WITHOUT_PROGRESS = 100
cdef const double FOR_THE_GAP = 4  # once only that is left, or just 1 within so many steps:
cdef const Py_ssize_t EARLY_STEPS = 64
# The forecast is rough, so L-BFGS first spends a share of the other method's cost: from the least,
# and up by the extra as that cost passes so many passes.
cdef const double LEAST_WAIT = 0.1
cdef const double EXTRA_WAIT = 0.4
cdef const double DEAR_PASSES = 4000


@cython.final
@cython.no_gc
cdef class Selection:
    def __cinit__(self, Objective objective not None, Arena arena not None):
        self.objective, self.arena = objective, arena
        self.descent = Descent.__new__(Descent, objective, arena)
        self.newton = Newton.__new__(Newton, objective, arena)

    cdef void reset(self, Algorithm forced) noexcept nogil:
        """Start on a problem."""
        cdef const Size* size = &self.objective.size
        self.price(DESCENT, DESCENT_SUPPORTS, 0)
        self.price(ACTIVE_SET, ACTIVE_SET_SUPPORTS, (
            implicit_active_set_cost(size, most_free(self.objective))
            if is_implicit(self.objective) else active_set_cost(size)
        ))
        self.price(QR, QR_SUPPORTS, qr_cost(self.objective))
        self.price(LBFGS, LBFGS_SUPPORTS, lbfgs_cost(
            size, self.objective.features & OPERATOR, self.objective.is_damped
        ))
        cdef double band = self.band_cost(self.objective.p, self.objective.bandwidth)
        cdef double wide = INFINITY
        if is_supported(self.objective, WIDE_SUPPORTS):
            wide = wide_interior_cost(size, self.objective.data.n_rows)
        self.system = WIDE if wide < band else NATURAL_BAND
        self.price(INTERIOR, INTERIOR_SUPPORTS, min(band, wide))
        self.next_ordering = FIRST_ORDERING * size.pass_cost
        self.main = self.forced = forced
        if forced == NONE:
            self.main = ACTIVE_SET if self.costs[<int>ACTIVE_SET] <= NEGLIGIBLE else self.cheapest()

    cdef void price(self, Algorithm algorithm, int supported, double cost) noexcept nogil:
        self.costs[<int>algorithm] = cost if is_supported(self.objective, supported) else INFINITY

    cdef double band_cost(self, Py_ssize_t n, Py_ssize_t bandwidth) noexcept nogil:
        cdef Band band = band_shape(n, bandwidth)
        return band_interior_cost(&self.objective.size, n, band.bandwidth, band_size(&band))

    cdef Algorithm cheapest(self) noexcept nogil:
        """QR is left out, as it only ever follows the active-set method."""
        cdef Algorithm best = ACTIVE_SET
        if self.costs[<int>INTERIOR] < self.costs[<int>best]:
            best = INTERIOR
        if self.costs[<int>LBFGS] < self.costs[<int>best]:
            best = LBFGS
        return best if self.costs[<int>best] < INFINITY else NONE

    cdef void* enter(self, Algorithm algorithm) except NULL nogil:
        """The method for it."""
        if algorithm == NONE:
            with gil:
                raise NotImplementedError("No method supports all the features of this problem.")
        self.current, self.n_steps, self.next_review, self.last_value = algorithm, 0, 2, INFINITY
        self.last_gain = self.costs[<int>algorithm] = INFINITY
        if algorithm == DESCENT:
            return <void*>self.descent
        if algorithm == ACTIVE_SET or algorithm == QR:
            self.newton.choose_qr(algorithm == QR)
            return <void*>self.newton
        self.create(algorithm)
        return <void*>self.interior if algorithm == INTERIOR else <void*>self.lbfgs

    cdef int create(self, Algorithm algorithm) except -1 with gil:
        if algorithm == LBFGS:
            if self.lbfgs is None:
                self.lbfgs = Lbfgs(self.objective, self.arena)
            return 0
        if self.interior is None:
            self.interior = Interior(self.objective, self.arena)
        if self.system != self.system_in_use:
            self.system_in_use = NO_SYSTEM
            self.interior.use(
                self.reordered if self.system == REORDERED_BAND else
                WideSystem(self.objective) if self.system == WIDE else BandSystem(self.objective)
            )
            self.system_in_use = self.system
        return 0

    cdef int find_order(self, double budget) except -1 with gil:
        """See whether another order of the columns makes H a band that this budget can factor."""
        cdef Py_ssize_t widest = <Py_ssize_t>(NARROWER * self.objective.bandwidth)
        cdef Term term
        if not is_supported(self.objective, ORDERING_SUPPORTS):
            return 0
        while widest > 0 and self.band_cost(self.objective.p, widest) > budget:
            widest = <Py_ssize_t>(NARROWER * widest)
        layout = self.objective.model.structure.banded_layout(
            [term.matrix for term in self.objective.all_terms], widest
        )
        if layout is None:
            return 0
        if self.reordered is None:  # the order does not depend on the budget, so one serves a batch
            self.reordered = BandSystem(self.objective, *layout)
        cdef Band band = (<BandSystem>self.reordered).band
        self.system, self.next_ordering = REORDERED_BAND, INFINITY
        self.price(INTERIOR, INTERIOR_SUPPORTS, self.band_cost(band.n, band.bandwidth))
        return 0

    cdef int review(self, const Iterate* at, double tolerance) except -1 nogil:
        """After a step: the algorithm to go on with."""
        cdef Algorithm other
        cdef double gain = self.last_value - at.value
        self.n_steps += 1
        if self.current == DESCENT:
            self.last_value = at.value
            if self.n_steps >= MOST_DESCENT or (
                gain < GOOD_DESCENT * (at.value - self.objective.floor)
            ):
                return self.main
        elif self.current == LBFGS and self.forced == NONE and self.n_steps == self.next_review:
            self.last_value, self.next_review = at.value, 2 * self.n_steps
            if self.should_factor(max(gain, 0.0), tolerance):
                other = self.cheapest()
                self.costs[<int>LBFGS] = DBL_MAX  # it had not stalled, so it is a last resort
                return other
        return self.current

    cdef int should_factor(self, double gain, double tolerance) except -1 nogil:
        """Forecast the work left from how the gain fell as the work done doubled."""
        cdef double other, spent = self.lbfgs.spent(), needed = FOR_THE_GAP * spent
        cdef double last_gain = self.last_gain
        self.last_gain = gain
        if last_gain == INFINITY:
            return False
        if tolerance < gain:
            needed = WITHOUT_PROGRESS * spent
            if gain < last_gain:  # twice what the loss needs, as the gap is slower to close
                needed = min(needed, spent * log(gain / tolerance) / log(2 * last_gain / gain))
        elif self.n_steps < EARLY_STEPS:
            needed = spent
        if spent > self.next_ordering and needed > ordering_cost(&self.objective.size):
            self.next_ordering = ORDERING_SPACING * spent
            self.find_order(needed)
        if self.cheapest() == NONE:
            return False
        other = self.costs[<int>self.cheapest()]
        return spent > other or needed > other and spent > other * (
            LEAST_WAIT + EXTRA_WAIT * other / (other + DEAR_PASSES * self.objective.size.pass_cost)
        )

    cdef bint has_surer_start(self) noexcept nogil:
        """Whether the active-set method, which has the best start, was passed over for its cost."""
        return self.forced == NONE and self.main != ACTIVE_SET and (
            self.costs[<int>ACTIVE_SET] < LAST_RESORT
        )

    cdef int fallback(self) except -1 nogil:
        """The algorithm to try when the present one can make no more progress."""
        if self.current == DESCENT and self.forced != DESCENT:
            return self.main
        if self.forced != NONE:
            return NONE
        if self.current == LBFGS and self.next_ordering < INFINITY:
            self.next_ordering = INFINITY
            self.find_order(LAST_RESORT)
        if self.current == ACTIVE_SET:
            if self.newton.algorithm == QR:
                self.costs[<int>QR] = INFINITY
            if self.costs[<int>INTERIOR] < INFINITY:
                return INTERIOR  # what defeats the active-set method is no easier for L-BFGS
        # A stage of the search for a start need not be finished, as the next goes on from it.
        cdef double budget = NEGLIGIBLE if self.objective.relaxed else LAST_RESORT
        if self.costs[<int>QR] < budget and self.costs[<int>ACTIVE_SET] == INFINITY:
            return QR
        return self.cheapest()
