"""Threads that each work on problems of their own. No answer depends on which thread took it."""

from cpython.exc cimport PyErr_CheckSignals
from posix.unistd cimport usleep

from semilog._core.linalg.cholesky cimport hold_lapack, release_lapack
from semilog._core.objective.model cimport Model
from semilog._core.runtime.threads cimport (
    POLL_SECONDS, fetch_add, now, parallel, parts_for, run_team,
)

from semilog._core.linalg.cholesky import may_need_lapack
from semilog._core.runtime.threads import cores

# In nanoseconds. Work that is shorter is done by one thread while other programs crowd the cores.
cdef const double TIME_SLICE = 3e6
cdef const double SMALL_PASS = 2e5  # a longer one is shared among threads at little loss
cdef const double CHUNK_COST = 5e5  # so that taking a chunk costs nothing, and the last is short

cdef const Py_ssize_t LARGEST_CHUNK = 64  # problems
cdef const Py_ssize_t CHUNKS_PER_THREAD = 4  # at least, so that threads end together
cdef const double SPIN_SECONDS = 1e-3
cdef const int NAP_MICROSECONDS = 500


cpdef bint is_small(Model model):
    """Whether to give each thread a problem of its own. A large one keeps them all busy by itself,
    in less memory, and the Python code behind an operator is only ever called from one thread."""
    if model.matrix is None:
        return False
    return model.matrix.threadable and model.matrix.pass_cost < SMALL_PASS


cdef void work_task(void* queue, int part, int parts) noexcept with gil:
    (<Queue>queue).work_safely(part == 0)


cdef class Queue:
    """Threads take chunks of problems until none is left. The calling thread leads.

    The first error in any thread sets `cancelled`, and reaches the caller.
    """

    def __cinit__(self):
        self.next_report = now() + POLL_SECONDS

    cdef int share_out(self, Py_ssize_t size, double cost, int threads) except -1:
        """Do `size` problems, of `cost` nanoseconds each."""
        cdef int parts = max(min(parts_for(size * cost, min(threads, <int>cores())), size), 1)
        self.size, self.taken = size, 0
        self.chunk = max(1, min(
            <Py_ssize_t>(CHUNK_COST / cost), LARGEST_CHUNK, size // (CHUNKS_PER_THREAD * parts)
        ))
        # Inside a team, a BLAS may misreport its limit or ignore a new one.
        cdef bint holding = parts > 1 and may_need_lapack(self.widest)
        if holding:
            hold_lapack()
        with nogil:
            if size * cost < TIME_SLICE * parts:
                parallel(work_task, <void*>self, parts)
            else:
                run_team(work_task, <void*>self, parts)
        if holding:
            release_lapack()
        error, self.error = self.error, None
        if error is not None:
            raise error
        return 0

    cdef void work_safely(self, bint leading) noexcept:
        try:
            fetch_add(&self.working, 1)
            try:
                self.work(leading)
            finally:
                fetch_add(&self.working, -1)
            if leading:
                with nogil:
                    self.await_others()
        except BaseException as error:
            if self.error is None:
                self.error, self.cancelled = error, True

    cdef int work(self, bint leading) except -1:
        workspace = self.workspace(leading)
        cdef Py_ssize_t k, start, count
        with nogil:
            start = fetch_add(&self.taken, self.chunk)
            while start < self.size and not self.cancelled:
                count = min(self.chunk, self.size - start)
                for k in range(start, start + count):
                    self.do(<void*>workspace, k)
                fetch_add(&self.done, count)
                if leading:
                    self.report()
                start = fetch_add(&self.taken, self.chunk)
        return 0

    cdef int await_others(self) except -1 nogil:
        """Only the calling thread sees Ctrl-C, so it keeps watch. It spins only for a moment."""
        cdef double since = now()
        while fetch_add(&self.working, 0):
            if now() > since + SPIN_SECONDS:
                usleep(NAP_MICROSECONDS)
            self.report()
        return 0

    cdef int report(self) except -1 nogil:
        if now() >= self.next_report:
            with gil:
                self.next_report = now() + POLL_SECONDS
                PyErr_CheckSignals()
                if self.progress is not None:
                    self.progress(self.done)
        return 0

    cdef object workspace(self, bint leading):
        """What one thread needs for any number of problems."""

    cdef int do(self, void* workspace, Py_ssize_t problem) except -1 nogil:
        return 0
