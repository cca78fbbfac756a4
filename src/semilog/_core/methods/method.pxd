from semilog._core.objective.iterate cimport Iterate
from semilog._core.objective.objective cimport Objective
from semilog._core.runtime.memory cimport Arena


cpdef enum Algorithm:
    NONE
    DESCENT
    ACTIVE_SET
    QR
    INTERIOR
    LBFGS
    CONJUGATE_GRADIENTS


cdef enum Origin:  # of the point at which a method begins
    COLD
    WARM  # it is known to hold about the right bounds
    OWN  # the method's `start` gave it


cdef struct Goal:
    # What the stopping rule asks of the present point. A method only plans its work by it.
    double tol
    double tolerance  # how far above the minimum a converged loss may be
    double rounding  # the part of that which rounding hides; 0 until it could matter
    double gradient_noise  # about the least heuristic gap that rounding allows
    double leftover_safety  # what a `leftover` is multiplied by
    double gap_safety  # how far the heuristic gap may be taken to overstate
    bint proved  # it has converged, whatever the method finds
    bint near  # the gradient is small enough for an estimate from a barrier to count


cdef enum Basis:  # of a method's evidence; solver/stopping.pyx says what each is worth
    NO_EVIDENCE
    GRADIENT
    DECREMENT
    COMPLEMENTARITY
    PROGRESS
    RESIDUAL


cdef struct Evidence:
    # What a method has found out, in proposing a step, about how far the minimum is.
    Basis basis
    double decrease  # that its model predicts
    double leftover  # what the slopes that the model leaves could gain, over theta's own size
    double step_size  # relative to theta
    # With DECREMENT:
    double doubt  # the part of `decrease` that may be rounding
    double trust  # the least share of the model's curvature that may be left
    double previous_step_size
    bint held_back  # the last step was cut short while it left a wall behind
    bint reshapes  # the step changes which bounds hold
    bint steady  # curvature has all but stopped changing
    bint by_qr
    # With COMPLEMENTARITY:
    double lone_gain  # the most that moving one coefficient gains
    # With PROGRESS:
    double recent_decrease
    bint stuck  # its line search has failed, and it has nothing left to forget


cdef class Method:
    cdef Objective objective
    cdef Arena arena
    cdef Py_ssize_t p
    cdef Algorithm algorithm
    cdef double* target  # where a full step would lead
    cdef const double* diagonal  # of a recent Hessian; NULL if the method keeps none
    cdef Evidence evidence
    cdef bint nonsingular  # it has seen that H is, so that the minimiser is unique

    cdef int start(self, Iterate* at) except -1 nogil
    cdef int enter(self, Iterate* at) except -1 nogil
    cdef int begin(self, const Iterate* at, const Goal* goal, Origin origin) except -1 nogil
    cdef int propose(self, const Iterate* at, const Goal* goal) except -1 nogil
    cdef int sharpen(self, const Iterate* at, const Goal* goal) except -1 nogil
    cdef void expect_verdict(self, bint soon) noexcept nogil
    cdef void place(self, const Iterate* at, double length, double* trial) noexcept nogil
    cdef double barrier_change(self, const double* theta, const double* trial) noexcept nogil
    cdef int guard(self, const Iterate* at) except -1 nogil
    cdef int recover(self) except -1 nogil
    cdef int learn(self, const Iterate* old, const Iterate* new, double length) except -1 nogil
