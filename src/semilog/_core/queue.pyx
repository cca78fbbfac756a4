"""Threads that each work on problems of their own. No answer depends on which thread took it."""

from cpython.exc cimport PyErr_CheckSignals
from posix.unistd cimport usleep

from semilog._core.model cimport Model
from semilog._core.threads cimport fetch_add, now, parts_for, run_team


cpdef bint is_small(Model model):
    """Whether to give each thread a problem of its own. A large one keeps them all busy by itself,
    in less memory, and the Python code behind an operator is only ever called from one thread."""
    return model.matrix is not None and model.matrix.threadable and model.matrix.pass_cost < 2e5


cdef void work_task(void* team, int part, int parts) noexcept with gil:
    (<Team>team).work_safely(part)


cdef class Team:
    """The first error in any thread sets `cancelled`, and reaches the caller."""

    cdef int run(self, int parts) except -1:
        self.next_report = now() + 0.1
        with nogil:
            run_team(work_task, <void*>self, parts)
        error, self.error = self.error, None
        if error is not None:
            raise error
        return 0

    cdef void work_safely(self, int part) noexcept:
        cdef double since
        try:
            fetch_add(&self.working, 1)
            try:
                self.work(part == 0)
            finally:
                fetch_add(&self.working, -1)
            with nogil:  # only the calling thread sees Ctrl-C, so it keeps watch for the others
                since = now()
                while part == 0 and fetch_add(&self.working, 0):
                    self.idle(since, True)
        except BaseException as error:
            if self.error is None:
                self.error, self.cancelled = error, True

    cdef int work(self, bint leading) except -1:
        """One thread's share. The calling thread leads."""
        return 0

    cdef int idle(self, double since, bint leading) except -1 nogil:
        """Pass a moment of a wait, which spins only while it is short."""
        if now() > since + 1e-3:
            usleep(500)
        return self.report() if leading else 0

    cdef int report(self) except -1 nogil:
        if now() >= self.next_report:
            with gil:
                self.next_report = now() + 0.1
                PyErr_CheckSignals()
                if self.progress is not None:
                    self.progress(self.done)
        return 0


cdef class Queue(Team):
    """Threads take chunks of a batch until none is left."""

    cdef int share_out(self, Py_ssize_t size, double cost, int threads) except -1:
        """Do `size` problems, of `cost` nanoseconds each."""
        cdef int parts = max(min(parts_for(size * cost, threads), size), 1)
        self.size, self.chunk = size, max(1, min(<Py_ssize_t>(5e5 / cost), 64, size // (4 * parts)))
        return self.run(parts)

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

    cdef object workspace(self, bint leading):
        """What one thread needs for any number of problems."""

    cdef int do(self, void* workspace, Py_ssize_t problem) except -1 nogil:
        return 0
