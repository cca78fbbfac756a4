"""Cholesky factors of dense and banded matrices, by the kernels when small and LAPACK when not."""

from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer

from semilog._core.abi cimport PADDING, Band, Lapack
from semilog._core.dispatch cimport kernels
from semilog._core.threads cimport Watch, now, parallel, parts_for, poll, share

from semilog._core.threads import no_fork


cdef enum:
    NARROW = 160  # up to this reach the kernel beats LAPACK
    PANEL = 96


cdef object module = None


def may_need_lapack(Py_ssize_t n_cols):
    return n_cols > NARROW


cdef int hold_lapack() except -1 with gil:
    """Make `lapack` usable until the same thread calls `release_lapack`."""
    global lapack, module
    if module is None:
        with no_fork:  # a child would wait for ever for the rest of the import
            loaded = import_module("semilog._core.lapack")
        lapack = <const Lapack*>PyCapsule_GetPointer(loaded.table, b"semilog.lapack")
        module = loaded
    module.hold()
    return 0


cdef int release_lapack() except -1 with gil:
    module.release()
    return 0


cdef Band band_shape(Py_ssize_t n, Py_ssize_t reach) noexcept nogil:
    """The layout, without memory, in which `cholesky` can factor such a matrix."""
    cdef Py_ssize_t stride = reach + (PADDING if reach <= NARROW else PANEL)
    return Band(NULL, n, n - 1, n) if stride >= n else Band(NULL, n, reach, stride)


cdef double cholesky_cost(Py_ssize_t n, Py_ssize_t reach) noexcept nogil:
    """In nanoseconds, as are all costs. They only have to rank the methods."""
    cdef double width = min(reach + 1, n)
    return (n - 2 * width / 3) * width * width * (0.03 if reach <= NARROW else 0.012) + 30.0 * n


cdef struct Panel:
    Band corner
    Band rest  # the rows and columns below the corner that the panel reaches


cdef void divide_panel(void* context, int part, int parts) noexcept nogil:
    cdef Panel* panel = <Panel*>context
    cdef Py_ssize_t first = share(panel.rest.n, part, parts)
    lapack.divide(&panel.corner, panel.corner.data + panel.corner.n + first,
                  share(panel.rest.n, part + 1, parts) - first)


cdef void update_rest(void* context, int part, int parts) noexcept nogil:
    cdef Panel* panel = <Panel*>context
    cdef Py_ssize_t width = min(2 * PANEL, panel.rest.n // (4 * parts) + 8), strip, turn
    for strip in range((panel.rest.n + width - 1) // width):
        turn = strip % (2 * parts)  # strips get shorter, so deal them out and back
        if min(turn, 2 * parts - 1 - turn) == part:
            lapack.update(&panel.rest, strip * width, min((strip + 1) * width, panel.rest.n), -1,
                          panel.corner.data + panel.corner.n, panel.corner.stride, panel.corner.n,
                          False)


cdef int blocked_cholesky(Band* A, int threads, Watch* watch) except -1 nogil:
    cdef Panel panel
    cdef Py_ssize_t j, first = 0, width, below
    cdef int parts
    while first < A.n:
        width = min(<Py_ssize_t>PANEL, A.n - first)
        below = min(A.reach, A.n - first - width)
        panel.corner = Band(A.data + first * (A.stride + 1), width, width - 1, A.stride)
        if not lapack.factor(&panel.corner):
            return False
        if below:
            panel.rest = Band(panel.corner.data + width * (A.stride + 1), below, below, A.stride)
            parts = parts_for(0.01 * width * below * below, threads)
            parallel(divide_panel, &panel, parts)
            parallel(update_rest, &panel, parts)
        first += width
        poll(watch, now())
    for j in range(A.n):
        A.data[j * (A.stride + 1)] = 1 / A.data[j * (A.stride + 1)]
        if not A.data[j * (A.stride + 1)] > 0:
            return False
    return True


cdef int held_cholesky(Band* A, int threads, Watch* watch) except -1 with gil:
    cdef int factored
    hold_lapack()
    try:
        with nogil:
            factored = blocked_cholesky(A, threads, watch)
    finally:
        release_lapack()
    return factored


cdef int cholesky(Band* A, int threads, Watch* watch) except -1 nogil:
    """Overwrite A with L, whose diagonal is stored as reciprocals. False if A is not definite."""
    return kernels.cholesky(A) if A.reach <= NARROW else held_cholesky(A, threads, watch)


cdef void solve(const Band* L, double* x) noexcept nogil:
    kernels.solve_lower(L, x)
    kernels.solve_upper(L, x)


cdef void mirror(Band* A) noexcept nogil:
    """Fill in the upper triangle of a dense matrix, a few cache lines at a time."""
    cdef Py_ssize_t i, j, strip, n = A.n
    for strip in range(0, n, 16):
        for i in range(strip + 1, n):
            for j in range(strip, min(i, strip + 16)):
                A.data[i * n + j] = A.data[j * n + i]
