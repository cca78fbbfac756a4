"""Threads and interrupts. All use of OpenMP is here.

Work is cut into numbered parts whose results are added in order, so the bits of an answer depend
on the number of parts and never on how they were scheduled.
"""

import os
import threading

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange

from semilog._core.runtime.costs cimport THREAD_START

from semilog._core.runtime.host import cpu_quota, was_forked


cdef extern from * nogil:
    """
    #include <pthread.h>
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #define omp_get_num_procs() 1
    #endif
    """
    bint HAS_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()
    int pthread_atfork(void* before, void* in_parent, void (*in_child)() noexcept nogil)


has_openmp = HAS_OPENMP
# OpenMP cannot see a container's quota. As in scikit-learn, OMP_NUM_THREADS overrides it.
cdef int quota = 0 if os.environ.get("OMP_NUM_THREADS") else cpu_quota()
cdef bint forked = was_forked()


cdef void note_fork() noexcept nogil:
    global forked
    forked = True


pthread_atfork(NULL, NULL, note_fork)

#: A fork waits for this lock, so that no child inherits half of what is done under it.
no_fork = threading.RLock()
os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
)


def max_threads():
    """The default thread count. It respects OMP_NUM_THREADS, threadpoolctl, affinity and quota."""
    return min(omp_get_max_threads(), quota) if quota else omp_get_max_threads()


def cores():
    """How many this thread may use at present. No team is larger."""
    return omp_get_num_procs()


cdef double share_parts(Task task, void* context, int parts) noexcept nogil:
    cdef double spent[1]
    cdef int part, team = min(parts, omp_get_num_procs()) if parts > 1 else 1
    for part in prange(parts, num_threads=team, schedule="static", chunksize=1):
        if part == 0:
            spent[0] = now()
        task(context, part, parts)
        if part == 0:
            spent[0] = now() - spent[0]
    return spent[0]


cdef double run_team(Task task, void* context, int parts) noexcept nogil:
    """Run every part of a task, part 0 on the calling thread. Returns how long that part took."""
    cdef double spent[1]
    cdef int _
    if not forked:
        return share_parts(task, context, parts)
    # GNU OpenMP would wait for ever for the idle threads of the parent, whichever library started
    # them. For a team nested in another, even in a team of one, it starts new threads instead.
    for _ in prange(1, num_threads=1):
        spent[0] = share_parts(task, context, parts)
    return spent[0]


cdef const double UNEVEN = 1.25  # how much longer than the first the other parts may fairly take
cdef const double LOST_SLICE = 1e-3  # seconds: a team that loses this has waited for a core
cdef const double PAUSE_RATIO = 8  # so that trying a team again wastes little of the time
cdef const double LONGEST_PAUSE = 0.25  # seconds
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
    lost = -UNEVEN * parts * run_team(task, context, parts) - began
    lost += now()
    if lost > (0 if forked else LOST_SLICE):  # after a fork, every team pays to start its threads
        crowded_until = now() + min(PAUSE_RATIO * lost, LONGEST_PAUSE)


cdef int parts_for(double cost, int threads) noexcept nogil:
    """How many threads `cost` nanoseconds of work keep busy for longer than they take to start."""
    return <int>max(1.0, min(<double>threads, cost / THREAD_START))


cdef int check_signals(Watch* watch) except -1 with gil:
    if watch.cancelled and watch.cancelled[0]:
        raise KeyboardInterrupt
    return PyErr_CheckSignals()


cdef int poll(Watch* watch, double time) except -1 nogil:
    """Let Ctrl-C through, but seldom enough that waiting for the GIL costs nothing."""
    if time >= watch.next_poll:
        if watch.next_poll:
            check_signals(watch)
        watch.next_poll = time + POLL_SECONDS
    return 0
