from semilog._core.abi cimport Kernels

cdef const Kernels* kernels
