from semilog._core.objective.model cimport Model


cdef class Queue:
    cdef Py_ssize_t size, chunk, taken, done
    cdef Py_ssize_t working  # threads
    cdef Py_ssize_t widest  # the most columns of any Hessian that the work may form
    cdef bint cancelled
    cdef double next_report
    cdef object error, progress

    cdef int share_out(self, Py_ssize_t size, double cost, int threads) except -1
    cdef void work_safely(self, bint leading) noexcept
    cdef int work(self, bint leading) except -1
    cdef int await_others(self) except -1 nogil
    cdef int report(self) except -1 nogil
    cdef object workspace(self, bint leading)
    cdef int do(self, void* workspace, Py_ssize_t problem) except -1 nogil


cpdef bint is_small(Model model)
