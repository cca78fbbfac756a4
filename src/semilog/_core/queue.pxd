from semilog._core.model cimport Model


cdef class Team:
    cdef Py_ssize_t working, done
    cdef bint cancelled
    cdef double next_report
    cdef object error, progress

    cdef int run(self, int parts) except -1
    cdef void work_safely(self, int part) noexcept
    cdef int work(self, bint leading) except -1
    cdef int idle(self, double since, bint leading) except -1 nogil
    cdef int report(self) except -1 nogil


cdef class Queue(Team):
    cdef Py_ssize_t size, chunk, taken

    cdef int share_out(self, Py_ssize_t size, double cost, int threads) except -1
    cdef object workspace(self, bint leading)
    cdef int do(self, void* workspace, Py_ssize_t problem) except -1 nogil


cpdef bint is_small(Model model)
