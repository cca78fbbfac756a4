"""Cholesky factors of dense and banded matrices, by the kernels when small and LAPACK when not."""

from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer

from semilog._core.runtime.abi cimport PADDING, Band, Lapack
from semilog._core.runtime.costs cimport KERNEL_BANDWIDTH, panel_cost
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.threads cimport Watch, now, parallel, parts_for, poll, share

from semilog._core.runtime.threads import no_fork


cdef enum:
    PANEL = 96  # columns factored at a time: enough for BLAS to reach its speed
    STRIP = 16  # columns mirrored at a time, whose cache lines stay in the nearest cache


cdef object module = None


def may_need_lapack(Py_ssize_t n_cols):
    return n_cols > KERNEL_BANDWIDTH


cdef int hold_lapack() except -1 with gil:
    """Make `lapack` usable until the same thread calls `release_lapack`."""
    global lapack, module
    if module is None:
        with no_fork:  # a child would wait for ever for the rest of the import
            loaded = import_module("semilog._core.linalg.lapack")
        lapack = <const Lapack*>PyCapsule_GetPointer(loaded.table, b"semilog.lapack")
        module = loaded
    module.hold()
    return 0


cdef int release_lapack() except -1 with gil:
    module.release()
    return 0


cdef Band band_shape(Py_ssize_t n, Py_ssize_t bandwidth) noexcept nogil:
    """The layout, without memory, in which `cholesky` can factor such a matrix."""
    cdef Py_ssize_t stride = bandwidth + (PADDING if bandwidth <= KERNEL_BANDWIDTH else PANEL)
    return Band(NULL, n, n - 1, n) if stride >= n else Band(NULL, n, bandwidth, stride)


cdef struct Panel:
    Band corner
    Band rest  # the rows and columns below the corner that the panel reaches


cdef void solve_panel(void* context, int part, int parts) noexcept nogil:
    cdef Panel* panel = <Panel*>context
    cdef Py_ssize_t first = share(panel.rest.n, part, parts)
    lapack.solve_right(&panel.corner, panel.corner.data + panel.corner.n + first,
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
        below = min(A.bandwidth, A.n - first - width)
        panel.corner = Band(A.data + first * (A.stride + 1), width, width - 1, A.stride)
        if not lapack.factor(&panel.corner):
            return False
        if below:
            panel.rest = Band(panel.corner.data + width * (A.stride + 1), below, below, A.stride)
            parts = parts_for(panel_cost(width, below), threads)
            parallel(solve_panel, &panel, parts)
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
    if A.bandwidth <= KERNEL_BANDWIDTH:
        return kernels.cholesky(A)
    return held_cholesky(A, threads, watch)


cdef void substitute(const Band* L, double* x) noexcept nogil:
    kernels.solve_lower(L, x)
    kernels.solve_upper(L, x)


cdef void mirror(Band* A) noexcept nogil:
    """Fill in the upper triangle of a dense matrix, a few cache lines at a time."""
    cdef Py_ssize_t i, j, k, strip, n = A.n
    for k in range((n + STRIP - 1) // STRIP):
        strip = k * STRIP
        for i in range(strip + 1, n):
            for j in range(strip, min(i, strip + STRIP)):
                A.data[i * n + j] = A.data[j * n + i]
