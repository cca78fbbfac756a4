"""Scratch memory that lives as long as its owner, so that no exit path has anything to free."""

cimport cython
cimport numpy as cnp

cnp.import_array()


cdef extern from *:
    """
    #ifdef SEMILOG_BOUNDSCHECK  /* a block for each request, so that a sanitizer sees its ends */
    #define LEAST_BLOCK 0
    #define ALIGNMENT 8
    #else
    #define LEAST_BLOCK 16384
    #define ALIGNMENT 64
    #endif
    """
    enum:
        LEAST_BLOCK
        ALIGNMENT


@cython.final
@cython.no_gc
cdef class Arena:
    """Blocks come from NumPy, which asks for huge pages and reports to tracemalloc."""

    def __cinit__(self):
        self.blocks = []

    cdef int grow(self, Py_ssize_t size) except -1:
        cdef cnp.npy_intp length = max(size + ALIGNMENT - 8, <Py_ssize_t>LEAST_BLOCK)
        cdef cnp.ndarray block = cnp.PyArray_EMPTY(1, &length, cnp.NPY_UINT8, 0)
        cdef char* data = <char*>cnp.PyArray_DATA(block)
        cdef Py_ssize_t skip = (-<size_t>data) % ALIGNMENT
        self.blocks.append(block)
        self.cursor, self.left = data + skip, length - skip
        return 0

    cdef void* take(self, Py_ssize_t size) except NULL nogil:
        """Uninitialised bytes."""
        size = (max(size, 1) + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
        if size > self.left:
            grow_with_gil(self, size)
        self.cursor += size
        self.left -= size
        return self.cursor - size

    cdef double* doubles(self, Py_ssize_t n) except NULL nogil:
        return <double*>self.take(n * sizeof(double))


cdef int grow_with_gil(Arena arena, Py_ssize_t size) except -1 with gil:
    return arena.grow(size)
