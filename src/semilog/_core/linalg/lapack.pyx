"""BLAS and LAPACK. Importing scipy.linalg is slow, so `cholesky` loads this module on first use."""

import os
import threading

from threadpoolctl import ThreadpoolController

from cpython.pycapsule cimport PyCapsule_New
from posix.unistd cimport usleep
from scipy.linalg.cython_blas cimport dgemm, dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dpotrf

from semilog._core.runtime.abi cimport Band, Lapack
from semilog._core.runtime.threads cimport fetch_add

from semilog._core.runtime.threads import no_fork


cdef enum:
    # The OpenBLAS in SciPy's wheels has 128 buffers, of which its own threads keep up to 64. It can
    # crash when its callers need more than the rest.
    MOST_CALLERS = 48


cdef Py_ssize_t callers = 0


cdef void enter() noexcept nogil:
    """Every call of BLAS or LAPACK stands between this and `leave`."""
    while fetch_add(&callers, 1) >= MOST_CALLERS:
        leave()
        usleep(50)


cdef void leave() noexcept nogil:
    fetch_add(&callers, -1)


cdef void update(
    Band* H, Py_ssize_t first, Py_ssize_t last, double factor, const double* A, Py_ssize_t stride,
    Py_ssize_t depth, bint transposed,
) noexcept nogil:
    """Columns first .. last of H += factor A A', for a Fortran-order A of `depth` columns."""
    cdef int width = last - first, rest = H.n - last, k = depth, lda = stride, ldc = H.stride
    cdef double one = 1
    cdef Py_ssize_t step = stride if transposed else 1
    cdef double* top = <double*>A + first * step
    cdef double* corner = H.data + first * H.stride + first
    cdef char left = c"T" if transposed else c"N", right = c"N" if transposed else c"T"
    enter()
    dsyrk("L", &left, &width, &k, &factor, top, &lda, &one, corner, &ldc)
    if rest:
        dgemm(&left, &right, &rest, &width, &k, &factor, top + width * step, &lda, top, &lda,
              &one, corner + width, &ldc)
    leave()


cdef bint factor(Band* A) noexcept nogil:
    cdef int n = A.n, lda = A.stride, info
    enter()
    dpotrf("L", &n, A.data, &lda, &info)
    leave()
    return info == 0


cdef void solve_right(const Band* L, double* block, Py_ssize_t rows) noexcept nogil:
    """Overwrite a block that has the stride of L with block inverse(L')."""
    cdef int m = rows, n = L.n, stride = L.stride
    cdef double one = 1
    enter()
    dtrsm("R", "L", "T", "N", &m, &n, &one, L.data, &stride, block, &stride)
    leave()


cdef Lapack routines = Lapack(update, factor, solve_right)
table = PyCapsule_New(&routines, b"semilog.lapack", NULL)

cdef object blas = ThreadpoolController().select(user_api="blas")
# These have a limit for each calling thread. The others have one for the whole process.
cdef list threadwise = blas.select(internal_api="mkl", threading_layer="openmp").lib_controllers
cdef object no_library = blas.select(user_api=[])


cdef class Limit:
    """Holds libraries to one thread from the coming of its first user until its last has left."""

    cdef list libraries
    cdef dict before  # the thread counts of those that it has lowered
    cdef Py_ssize_t users

    def __init__(self, libraries):
        self.libraries, self.before = libraries, {}

    cdef int settle(self) except -1:
        """Set or lift the limit, as `users` requires. If cut short, it can be called again."""
        if not (self.libraries if self.users else self.before):
            return 0
        # threadpoolctl ignores other threads once one has set a limit, until that one leaves a
        # `with`. Our last user need not be our first, so each change has a `with` of its own.
        with no_fork, no_library.limit():
            if self.users:
                for library in self.libraries:
                    if (threads := library.num_threads or 1) > 1:
                        self.before[library] = threads
                        library.set_num_threads(1)
            else:
                for library, threads in self.before.items():
                    if library.num_threads == 1:  # or else someone has set another since
                        library.set_num_threads(threads)
                self.before.clear()
        return 0


cdef Limit shared = Limit([each for each in blas.lib_controllers if each not in threadwise])
cdef object local = threading.local()


cdef Limit own_limit():
    if not hasattr(local, "limit"):
        local.limit = Limit(threadwise)
    return local.limit


cdef int add_users(Py_ssize_t n) except -1:
    cdef Limit own = own_limit()
    shared.users += n
    own.users += n
    shared.settle()
    return own.settle()


def hold():
    """Idle OpenMP and BLAS threads both spin, so ours do the threading and BLAS is held to one."""
    try:
        add_users(1)
    except BaseException:
        release()
        raise


def release():
    try:
        add_users(-1)
    except BaseException:  # a Ctrl-C during the work is raised by the first Python after it
        add_users(0)
        raise


def forget_other_threads():
    global callers
    callers, shared.users = 0, own_limit().users
    shared.settle()


os.register_at_fork(after_in_child=forget_other_threads)
