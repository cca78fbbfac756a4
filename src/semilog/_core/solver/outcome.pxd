# What a solve is asked and what it reports. Python reads the codes from these enumerations.

from semilog._core.methods.method cimport Algorithm
from semilog._core.objective.field cimport Field


cpdef enum Status:  # the values are public, through semilog.Status and semilog.cython_api
    RUNNING = -1
    CONVERGED
    MAX_ITER
    MAX_TIME
    STOPPED
    STALLED
    NO_DATA


cpdef enum Remark:  # what the status alone does not say
    NO_REMARK
    # Why there is no finite loss.
    NO_ROWS
    INFEASIBLE
    OUT_OF_RANGE
    NO_START
    # The grounds of an unusual convergence.
    ROWS_FITTED
    IMPRECISE_OPERATOR


cpdef enum Uniqueness:  # the values are public, through semilog.cython_api
    UNKNOWN = -1
    NOT_UNIQUE
    UNIQUE


cpdef enum Phase:
    START_PHASE
    DESCENT_PHASE
    NEWTON_PHASE


cdef struct Settings:
    Field theta0
    bint descent, newton  # the phases that may run
    Algorithm forced  # the only one to run apart from descent, or NONE
    double tol
    Py_ssize_t max_iter
    double deadline
    bint record
    void* observer  # a Python callable, or NULL


# Every field of these two takes eight bytes, so that NumPy's view of them follows from the names.

cdef struct Outcome:
    double loss
    double optimality
    double gap
    long long n_iter
    long long n_passes
    long long n_factorisations
    long long n_omitted
    long long status
    long long unique
    long long remark


cdef struct Record:
    long long phase
    long long method
    double loss
    double optimality
    double time
