# The interface behind semilog.cython_api. Outside extensions are compiled against it, so names may
# be added, but no signature, value or layout may change.

cdef extern from *:
    """
    typedef struct semilog_handle semilog_handle;
    """
    ctypedef struct Handle "semilog_handle"  # opaque: one thread's workspace for a Problem


cdef enum:  # what the functions below return
    OK = 0
    BAD_ARGUMENT = -1
    RAISED = -2  # the handle holds a Python exception: no memory, Ctrl-C, or an operator's own


cdef enum:  # Summary.status, as in semilog.Status
    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 4
    NO_DATA = 5


cdef struct Summary:  # as in semilog.Result
    double loss
    double optimality
    double gap
    long long n_iter
    int status
    int unique  # 1, 0, or -1 where it is not known


# These two need the GIL. `check` raises the exception that a code stands for.
cdef Handle* open_handle(object problem, int n_threads) except NULL
cdef int check(Handle* handle, int code) except -1

cdef void close_handle(Handle* handle) noexcept nogil
cdef Py_ssize_t n_coefficients(const Handle* handle) noexcept nogil
cdef Py_ssize_t n_problems(const Handle* handle) noexcept nogil

# `column` is the column of y, or 0. Each vector is n_coefficients(handle) contiguous doubles.
# `gradient`, `theta0` and `summary` may be NULL.
cdef int loss_and_gradient(
    Handle* handle, Py_ssize_t column, const double* theta, double* loss, double* gradient
) noexcept nogil
cdef int hessp(
    Handle* handle, Py_ssize_t column, const double* theta, const double* v, double* product
) noexcept nogil
cdef int solve(
    Handle* handle, Py_ssize_t column, const double* theta0, double tol, Py_ssize_t max_iter,
    double* theta, Summary* summary,
) noexcept nogil
