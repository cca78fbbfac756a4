from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

ctypedef void (*Task)(void* context, int part, int parts) noexcept nogil

cdef double run_team(Task task, void* context, int parts) noexcept nogil
cdef void parallel(Task task, void* context, int parts) noexcept nogil
cdef int parts_for(double cost, int threads) noexcept nogil


cdef extern from *:
    const double POLL_SECONDS "0.1"  # between looks for Ctrl-C, each of which takes the GIL


cdef struct Watch:
    double next_poll
    const bint* cancelled  # set by another thread of the same batch; may be NULL


cdef int poll(Watch* watch, double time) except -1 nogil


cdef extern from * nogil:
    """
    #define fetch_add(counter, n) __atomic_fetch_add(counter, n, __ATOMIC_SEQ_CST)
    """
    Py_ssize_t fetch_add(Py_ssize_t* counter, Py_ssize_t n)


cdef inline double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline Py_ssize_t share(Py_ssize_t n, int part, int parts) noexcept nogil:
    """Where part `part` of `parts` equal parts of n items begins."""
    return n * part // parts
