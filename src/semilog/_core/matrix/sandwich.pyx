"""X' diag(weights) X, by all threads. Every Hessian, and every Gram matrix, is summed here."""

cimport cython
from libc.math cimport sqrt
from libc.string cimport memset

from semilog._core.linalg.cholesky cimport band_size, hold_lapack, release_lapack
from semilog._core.matrix.base cimport Matrix
from semilog._core.runtime.abi cimport Band
from semilog._core.runtime.costs cimport BETWEEN_POLLS
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.memory cimport Arena, fill
from semilog._core.runtime.threads cimport Watch, now, parallel, parts_for, poll, share


cdef enum:
    LARGEST_COPY = 1 << 19  # doubles up to which each thread sums its own copy of the output
    MOVE_COST = 4  # nanoseconds to pass an entry of it between cores
    TILE = 4  # columns that the kernels take together
    MOST_ROUNDS = 1000000


cdef void add_task(void* sandwich, int part, int parts) noexcept nogil:
    (<Sandwich>sandwich).add_part(part, parts)


cdef int sweep_with_lapack(Sandwich sandwich, Matrix matrix, Watch* watch) except -1 with gil:
    hold_lapack()
    try:
        with nogil:
            sandwich.sweep(matrix, watch)
    finally:
        release_lapack()
    return 0


cdef Py_ssize_t column_share(const Band* H, int part, int parts) noexcept nogil:
    """Where a part's columns begin, when parts hold equal areas of the band."""
    cdef double fraction = <double>part / parts
    if H.bandwidth > H.n // 2:
        fraction = 1 - sqrt(1 - fraction)
    return H.n if part == parts else <Py_ssize_t>(fraction * H.n) // TILE * TILE


@cython.final
@cython.no_gc
cdef class Sandwich:
    """The workspace for one matrix, or for copies of it with their columns in another order."""

    def __cinit__(self, Arena arena not None, int threads):
        self.arena, self.threads = arena, threads
        self.shares = <Share*>arena.take(threads * sizeof(Share))
        memset(self.shares, 0, threads * sizeof(Share))

    cdef int add(
        self, Matrix matrix, const double* weights, Band* out, Watch* watch
    ) except -1 nogil:
        self.matrix, self.weights, self.out = <void*>matrix, weights, out
        if matrix.gram_uses_lapack:
            sweep_with_lapack(self, matrix, watch)
        else:
            self.sweep(matrix, watch)
        return matrix.check()

    cdef int sweep(self, Matrix matrix, Watch* watch) except -1 nogil:
        """Threads share out the rows if the output is small enough to copy, else its columns."""
        cdef Py_ssize_t size = band_size(self.out)
        cdef int k, round, rounds = 1, parts = 1
        if matrix.threadable:
            if matrix.gram_cost >= MOVE_COST * size:
                parts = parts_for(matrix.gram_cost, self.threads)
            rounds += <int>min(matrix.gram_cost / (BETWEEN_POLLS * parts), <double>MOST_ROUNDS)
        self.by_rows = size <= LARGEST_COPY and MOVE_COST * size * parts < matrix.gram_cost
        self.allocate(matrix, parts)
        for round in range(rounds):
            self.start, self.stop = matrix.split(round, rounds), matrix.split(round + 1, rounds)
            parallel(add_task, <void*>self, parts)
            if self.by_rows:
                for k in range(1, parts):
                    kernels.axpy(1, self.shares[k].sums, NULL, self.out.data, size)
            if rounds > 1:
                poll(watch, now())
        return 0

    cdef int allocate(self, Matrix matrix, int parts) except -1 nogil:
        cdef int k
        for k in range(parts):
            if matrix.gram_scratch and not self.shares[k].scratch:
                self.shares[k].scratch = self.arena.doubles(matrix.gram_scratch)
        if self.by_rows and band_size(self.out) > self.copy_size:
            for k in range(1, self.threads):
                self.shares[k].sums = self.arena.doubles(band_size(self.out))
            self.copy_size = band_size(self.out)
        return 0

    cdef void add_part(self, int k, int parts) noexcept nogil:
        cdef Band H = self.out[0]
        cdef Py_ssize_t start = self.start, stop = self.stop, first = 0, last = H.n
        if self.by_rows:
            start = self.start + share(self.stop - self.start, k, parts)
            stop = self.start + share(self.stop - self.start, k + 1, parts)
            if k:
                H.data = self.shares[k].sums
                fill(H.data, 0, band_size(&H))
        else:
            first, last = column_share(&H, k, parts), column_share(&H, k + 1, parts)
        if first < last:
            (<Matrix>self.matrix).gram(start, stop, self.weights + start, &H, first, last,
                                       self.shares[k].scratch)
