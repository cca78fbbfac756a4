from semilog._core.methods.active_set.newton cimport Newton
from semilog._core.methods.descent cimport Descent
from semilog._core.methods.interior.interior cimport Interior
from semilog._core.methods.lbfgs.lbfgs cimport Lbfgs
from semilog._core.methods.method cimport Algorithm
from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.memory cimport Arena, Spacer


cdef enum:
    MOST_ALGORITHMS = 16  # room for every Algorithm


cdef enum SystemKind:  # that the interior method solves
    NO_SYSTEM
    NATURAL_BAND
    REORDERED_BAND
    WIDE


cdef class Selection:
    cdef Objective objective
    cdef Arena arena
    cdef Descent descent
    cdef Newton newton
    cdef Interior interior
    cdef Lbfgs lbfgs
    cdef object reordered  # the system in the best order found
    cdef SystemKind system, system_in_use
    cdef double costs[MOST_ALGORITHMS]  # infinite once it has been tried, or if it cannot run
    cdef Algorithm current, forced
    cdef Algorithm main  # the one to take once descent has come close
    cdef Py_ssize_t n_steps, next_review
    cdef double last_value, last_gain, next_ordering
    cdef Spacer spacer

    cdef void reset(self, Algorithm forced) noexcept nogil
    cdef void price(self, Algorithm algorithm, int supported, double cost) noexcept nogil
    cdef double band_cost(self, Py_ssize_t n, Py_ssize_t bandwidth) noexcept nogil
    cdef Algorithm cheapest(self) noexcept nogil
    cdef void* enter(self, Algorithm algorithm) except NULL nogil
    cdef int create(self, Algorithm algorithm) except -1 with gil
    cdef int find_order(self, double budget) except -1 with gil
    cdef int review(self, const Iterate* at, double tolerance) except -1 nogil
    cdef int should_factor(self, double gain, double tolerance) except -1 nogil
    cdef bint has_surer_start(self) noexcept nogil
    cdef int fallback(self) except -1 nogil
