"""Threads and interrupts. All use of OpenMP is here.

Work is cut into numbered parts whose results are added in order, so the bits of an answer depend
on the number of parts and never on how they were scheduled.
"""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange
from posix.unistd cimport getpid


cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #endif
    """
    bint HAS_OPENMP
    int omp_get_max_threads()


has_openmp = HAS_OPENMP
cdef long importing_process = getpid()


cdef inline bint forked() noexcept nogil:
    # GNU OpenMP hangs if a forked child starts a team after its parent did.
    return getpid() != importing_process


def max_threads():
    """What OpenMP allows: it respects OMP_NUM_THREADS, CPU affinity and threadpoolctl."""
    return omp_get_max_threads()


cdef double run_team(Task task, void* context, int parts) noexcept nogil:
    """Run every part of a task, part 0 on the calling thread. Returns how long that part took."""
    cdef double spent[1]
    cdef int part, team = 1 if forked() else parts
    spent[0] = now()
    for part in prange(parts, num_threads=team, schedule="static", chunksize=1):
        task(context, part, parts)
        if part == 0:
            spent[0] = now() - spent[0]
    return spent[0]


cdef double crowded_until = 0


cdef void parallel(Task task, void* context, int parts) noexcept nogil:
    """Run a task whose parts are equal.

    When other work holds the cores, a team waits a whole time slice for its last member. Once a
    team has been slower than one thread, the parts run in turn for a while, with the same result.
    """
    global crowded_until
    cdef double lost, began = now() if parts > 1 else 0
    cdef int part
    if parts == 1 or began < crowded_until:
        for part in range(parts):
            task(context, part, parts)
        return
    lost = -1.25 * parts * run_team(task, context, parts) - began
    lost += now()
    if lost > 1e-3:
        crowded_until = now() + min(8 * lost, 0.25)


cdef int parts_for(double cost, int threads) noexcept nogil:
    """How many threads `cost` nanoseconds of work keep busy for longer than they take to start."""
    return <int>max(1.0, min(<double>threads, cost / 15e3))


cdef int check_signals(Watch* watch) except -1 with gil:
    if watch.cancelled and watch.cancelled[0]:
        raise KeyboardInterrupt
    return PyErr_CheckSignals()


cdef int poll(Watch* watch, double time) except -1 nogil:
    """Let Ctrl-C through, but seldom enough that waiting for the GIL costs nothing."""
    if time >= watch.next_poll:
        if watch.next_poll:
            check_signals(watch)
        watch.next_poll = time + 0.1
    return 0
