"""Scratch memory that lives as long as its owner, so that no exit path has anything to free."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc

from semilog._core.runtime.host import MEMORY

cnp.import_array()

cdef Py_ssize_t MOST_BYTES = MEMORY
cdef const Py_ssize_t HUGE_PAGES = 1 << 22  # bytes from which NumPy asks for them


cdef extern from *:
    """
    #ifdef SEMILOG_BOUNDSCHECK  /* a block for each request, so that a sanitizer sees its ends */
    #define LEAST_BLOCK 0
    #define MOST_SPARE 0
    #define ALIGNMENT 8
    #else
    #define LEAST_BLOCK 16384
    #define MOST_SPARE (1 << 24)
    #define ALIGNMENT 64
    #endif
    """
    enum:
        LEAST_BLOCK
        MOST_SPARE
        ALIGNMENT


cdef int refuse(double size) except -1 with gil:
    raise MemoryError(
        f"This problem needs an array of {size / 1e9:.3g} GB, but the machine has "
        f"{MEMORY / 1e9:.3g} GB of memory."
    )


@cython.final
@cython.no_gc
cdef class Arena:
    """Small blocks need no GIL. Large ones come from NumPy, which asks for huge pages."""

    def __dealloc__(self):
        cdef void** block
        while self.newest:
            block, self.newest = self.newest, <void**>self.newest[0]
            PyMem_RawFree(block)

    cdef void* take(self, Py_ssize_t size) except NULL nogil:
        """Uninitialised bytes."""
        if not 0 <= size <= MOST_BYTES:  # a negative size has overflowed
            refuse(<size_t>size)
        size = (max(size, 1) + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
        if size > self.left:
            # Blocks grow, so that a large problem's many vectors come to share huge pages.
            self.grow(max(size + ALIGNMENT, <Py_ssize_t>LEAST_BLOCK, min(self.taken, MOST_SPARE)))
        self.taken += size
        self.cursor += size
        self.left -= size
        return self.cursor - size

    cdef double* doubles(self, Py_ssize_t n) except NULL nogil:
        if not 0 <= n <= MOST_BYTES:  # the count of bytes could overflow
            refuse(<double><size_t>n * sizeof(double))
        return <double*>self.take(n * sizeof(double))

    cdef int grow(self, Py_ssize_t size) except -1 nogil:
        cdef void** block = <void**>PyMem_RawMalloc(size) if size < HUGE_PAGES else NULL
        if block:  # each begins with the address of the one before
            block[0], self.newest = self.newest, block
        else:
            block = <void**>self.large_block(size)
        cdef Py_ssize_t skip = ALIGNMENT - <size_t>block % ALIGNMENT
        self.cursor, self.left = <char*>block + skip, size - skip
        return 0

    cdef void* large_block(self, Py_ssize_t size) except NULL with gil:
        cdef cnp.npy_intp length = size
        block = cnp.PyArray_EMPTY(1, &length, cnp.NPY_UINT8, 0)
        self.arrays = block, self.arrays
        return cnp.PyArray_DATA(block)
