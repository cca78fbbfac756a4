"""BLAS and LAPACK. Importing scipy.linalg is slow, so `linalg` loads this module on first use."""

import threading

from threadpoolctl import ThreadpoolController

from cpython.pycapsule cimport PyCapsule_New
from scipy.linalg.cython_blas cimport dgemm, dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dpotrf

from semilog._core.abi cimport Band, Lapack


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
    dsyrk("L", &left, &width, &k, &factor, top, &lda, &one, corner, &ldc)
    if rest:
        dgemm(&left, &right, &rest, &width, &k, &factor, top + width * step, &lda, top, &lda,
              &one, corner + width, &ldc)


cdef bint factor(Band* A) noexcept nogil:
    cdef int n = A.n, lda = A.stride, info
    dpotrf("L", &n, A.data, &lda, &info)
    return info == 0


cdef void divide(const Band* L, double* block, Py_ssize_t rows) noexcept nogil:
    """Overwrite a block that has the stride of L with block inverse(L')."""
    cdef int m = rows, n = L.n, stride = L.stride
    cdef double one = 1
    dtrsm("R", "L", "T", "N", &m, &n, &one, L.data, &stride, block, &stride)


cdef Lapack routines = Lapack(update, factor, divide)
table = PyCapsule_New(&routines, b"semilog.lapack", NULL)

# Idle OpenMP and BLAS threads both spin, so ours do the threading and BLAS is held to one.
# The limit is process-wide: the first user sets it and the last one lifts it.
cdef object controller = ThreadpoolController().select(user_api="blas")
cdef object lock = threading.Lock(), limit = None
cdef Py_ssize_t users = 0


def hold():
    global users, limit
    with lock:
        if users == 0:
            limit = controller.limit(limits=1)
        users += 1


def release():
    global users
    with lock:
        users -= 1
        if users == 0:
            try:
                limit.restore_original_limits()
            except BaseException:  # a Ctrl-C during the work is raised by the first Python after it
                limit.restore_original_limits()
                raise
