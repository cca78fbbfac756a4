"""Choose the kernels for this CPU. This module is compiled for the baseline, so it always loads."""

import os
from importlib import import_module
from importlib.util import find_spec

from cpython.pycapsule cimport PyCapsule_GetPointer

from semilog._core.runtime.abi cimport Kernels


cdef extern from *:
    """
    #ifdef __x86_64__
    #define CPU(feature) __builtin_cpu_supports(feature)  /* asks the operating system too */
    #else
    #define CPU(feature) 0
    #endif
    #define HAS_AVX2 (CPU("avx2") && CPU("fma"))
    #define HAS_AVX512 (CPU("avx512f") && CPU("avx512dq") && CPU("avx512vl") && CPU("avx512bw"))
    """
    bint HAS_AVX2, HAS_AVX512


levels = tuple([
    name
    for name, supported in [("baseline", True), ("avx2", HAS_AVX2), ("avx512", HAS_AVX512)]
    if supported and find_spec(f"semilog._core.runtime.kernels_{name}")
])
level = os.environ.get("SEMILOG_SIMD") or levels[len(levels) - 1]
if level not in levels:
    raise ValueError(
        f"SEMILOG_SIMD={level!r} cannot run here. Unset it, or choose from {', '.join(levels)}."
    )

_module = import_module(f"semilog._core.runtime.kernels_{level}")
vector_math = _module.vector_math
kernels = <const Kernels*>PyCapsule_GetPointer(_module.table, b"semilog.kernels")
