from semilog._core.runtime.abi cimport Kernels

cdef const Kernels* kernels
