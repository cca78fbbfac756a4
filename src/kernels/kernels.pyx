"""Serial kernels. This one source is compiled once for each instruction set."""

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY, M_LN2, NAN, fabs, sqrt  # no-cython-lint: the includes use them
from libc.stdint cimport int32_t, int64_t  # no-cython-lint
from libc.string cimport memset  # no-cython-lint

from semilog._core.runtime.abi cimport *

include "simd.pxi"
include "losses.pxi"
include "rows.pxi"
include "vectors.pxi"
include "dense.pxi"
include "csr.pxi"
include "factors.pxi"
include "columns.pxi"
include "steps.pxi"
include "pairs.pxi"

cdef Kernels kernels
kernels.row_loss, kernels.row_scale = row_loss, row_scale
kernels.span, kernels.dot, kernels.axpy = span, dot, axpy
kernels.multiply, kernels.clamp = multiply, clamp
kernels.dots, kernels.combine, kernels.gram, kernels.scale_lines = dots, combine, gram, scale_lines
kernels.csr_shape, kernels.csr_matvec = csr_shape, csr_matvec
kernels.csr_rmatvec, kernels.csr_gram = csr_rmatvec, csr_gram
kernels.cholesky, kernels.solve_lower, kernels.solve_upper = cholesky, solve_lower, solve_upper
kernels.regress, kernels.gram_of_rows = regress, gram_of_rows
kernels.worst_slope, kernels.gap_price, kernels.gap_sum = worst_slope, gap_price, gap_sum
kernels.flat_gain, kernels.slope_along, kernels.descend = flat_gain, slope_along, descend
kernels.hold_near_bounds, kernels.differences = hold_near_bounds, differences
kernels.clamped_dot, kernels.correct_diagonal = clamped_dot, correct_diagonal
kernels.pairs = pairs

table = PyCapsule_New(&kernels, b"semilog.kernels", NULL)
vector_math = VECTOR_MATH.decode()
