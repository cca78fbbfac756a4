"""Serial kernels. This one source is compiled once for each instruction set."""

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, fabs

from semilog._core.abi cimport *

include "simd.pxi"
include "losses.pxi"

cdef Kernels kernels
kernels.loss_values = loss_values

table = PyCapsule_New(&kernels, b"semilog.kernels", NULL)
vector_math = VECTOR_MATH.decode()
