"""The passes of `semilog.losses` over arrays of any layout and real type, and their threads.

A formula is the tuple (kind, parameter, truths, actions, null), whose last three are open
intervals. Its operands t, a, u and v are floats or arrays, and those left out are 1. NumPy's
iterator broadcasts and casts them, and src/kernels/pairs.pxi does the arithmetic.

Driving the iterator from C shows in whole calls. With `numpy.nditer` and the same kernels, a loss
of 10 values takes 7 times as long, and a mean over 4e6 draws 1.3 to 2.2 times, for its temporaries.
"""

cimport numpy as cnp
from cpython.object cimport PyObject
from cython cimport floating
from libc.stdint cimport uint32_t

from semilog._core.runtime cimport abi
from semilog._core.runtime.abi cimport Formula, Range
from semilog._core.runtime.dispatch cimport kernels
from semilog._core.runtime.threads cimport Task, parallel, parts_for, run_team, share

from semilog._core.runtime.abi import LossKind, PairKind
from semilog._core.runtime.threads import max_threads

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void*, cnp.dtype, PyObject*)
    ctypedef struct NpyIter
    ctypedef int (*Advance "NpyIter_IterNextFunc *")(NpyIter*) noexcept nogil
    enum:
        NPY_ITER_EXTERNAL_LOOP, NPY_ITER_BUFFERED, NPY_ITER_GROWINNER, NPY_ITER_ZEROSIZE_OK
        NPY_ITER_DELAY_BUFALLOC, NPY_ITER_RANGED, NPY_ITER_REDUCE_OK, NPY_ITER_ALIGNED
        NPY_ITER_READONLY, NPY_ITER_WRITEONLY, NPY_ITER_READWRITE, NPY_ITER_ALLOCATE
    NpyIter* NpyIter_MultiNew(
        int, cnp.PyArrayObject**, uint32_t, cnp.NPY_ORDER, cnp.NPY_CASTING, uint32_t*,
        cnp.PyArray_Descr**,
    ) except NULL
    NpyIter* NpyIter_Copy(NpyIter*) except NULL
    int NpyIter_Deallocate(NpyIter*)
    int NpyIter_ResetToIterIndexRange(NpyIter*, cnp.npy_intp, cnp.npy_intp, char**) except 0
    cnp.npy_intp NpyIter_GetIterSize(NpyIter*)
    cnp.PyArrayObject** NpyIter_GetOperandArray(NpyIter*)
    Advance NpyIter_GetIterNext(NpyIter*, char**) noexcept nogil
    char** NpyIter_GetDataPtrArray(NpyIter*) noexcept nogil
    cnp.npy_intp* NpyIter_GetInnerStrideArray(NpyIter*) noexcept nogil
    cnp.npy_intp* NpyIter_GetInnerLoopSizePtr(NpyIter*) noexcept nogil


KINDS = {kind.name.lower(): kind.value for kind in (*LossKind, *PairKind)}

cdef const double LONG_PASS = 1e6  # nanoseconds


cdef enum:
    RUN = 512  # values at a time, so that those gathered from strides stay in the nearest cache
    WEIGHTS = 4  # the place of the weights, after the formula's operands
    MOST_PARTS = 64

cdef double COST = 0.5  # nanoseconds for a value
cdef cnp.dtype FLOAT64 = cnp.PyArray_DescrFromType(cnp.NPY_FLOAT64)
cdef cnp.dtype FLOAT32 = cnp.PyArray_DescrFromType(cnp.NPY_FLOAT32)


cdef struct Pass:
    Formula formula
    bint summing
    bint valid
    Py_ssize_t size
    double[5] constants
    int[5] places  # of each operand in the iterator; 0, which is the result's, for a constant
    bint[5] single  # float32, which is quicker to widen here than in the iterator's buffers
    NpyIter* iterators[MOST_PARTS]


cdef inline void launch(Task task, void* context, int parts, double cost) noexcept nogil:
    # A long task has little to lose on busy cores, and its page faults could pass for them.
    if parts > 1 and cost > LONG_PASS:
        run_team(task, context, parts)
    else:
        parallel(task, context, parts)


cdef inline void gather(
    const floating* source, Py_ssize_t stride, double* target, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double first = source[0]
    if stride == 0:
        for i in range(n):
            target[i] = first
    elif stride == sizeof(floating):
        for i in range(n):
            target[i] = source[i]
    else:
        for i in range(n):
            target[i] = (<const floating*>(<const char*>source + i * stride))[0]


cdef void run_part(void* context, int part, int parts) noexcept nogil:
    cdef Pass* job = <Pass*>context
    cdef NpyIter* iterator = job.iterators[part]
    cdef char* message = NULL
    cdef Advance advance = NpyIter_GetIterNext(iterator, &message)
    cdef char** data = NpyIter_GetDataPtrArray(iterator)
    cdef cnp.npy_intp* strides = NpyIter_GetInnerStrideArray(iterator)
    cdef cnp.npy_intp* length = NpyIter_GetInnerLoopSizePtr(iterator)
    cdef double[5][RUN] gathered
    cdef double[RUN] values
    cdef const double* runs[5]
    cdef const char* source
    cdef char* out
    cdef bint valid
    cdef Py_ssize_t i, n
    cdef int k, place
    for k in range(5):
        runs[k] = gathered[k]
        if not job.places[k]:
            gather(<const double*>&job.constants[k], 0, gathered[k], min(RUN, job.size))
    while True:
        i = 0
        while i < length[0]:
            n = min(RUN, length[0] - i)
            for k in range(5):
                place = job.places[k]
                if not place or (i and not strides[place]):
                    continue
                source, runs[k] = data[place] + i * strides[place], gathered[k]
                if job.single[k]:
                    gather(<const float*>source, strides[place], gathered[k], n)
                elif strides[place] == sizeof(double):
                    runs[k] = <const double*>source
                else:
                    gather(<const double*>source, strides[place], gathered[k], n)
            out = data[0] + i * strides[0]
            if not job.summing:
                valid = kernels.pairs(&job.formula, runs, abi.STORE, <double*>out, n)
            elif strides[0] == 0:
                valid = kernels.pairs(&job.formula, runs, abi.ADD_UP, <double*>out, n)
            elif strides[0] == sizeof(double):
                valid = kernels.pairs(&job.formula, runs, abi.ADD, <double*>out, n)
            else:
                valid = kernels.pairs(&job.formula, runs, abi.STORE, values, n)
                for k in range(n):
                    (<double*>(out + k * strides[0]))[0] += runs[WEIGHTS][k] * values[k]
            if not valid:
                job.valid = False
                return
            i += n
        if not advance(iterator):
            return


cdef object run(tuple formula, tuple operands, out, weights, cnp.NPY_ORDER order):
    cdef Pass job
    cdef cnp.PyArrayObject* arrays[6]
    cdef cnp.PyArray_Descr* types[6]
    cdef uint32_t[6] flags
    cdef const double* scalars[5]
    cdef int k, count = 1, parts = 1, made = 1
    cdef double value = 0
    job.formula.kind, job.formula.parameter = formula[0], formula[1]
    job.formula.truths.low, job.formula.truths.high = <tuple>formula[2]
    job.formula.actions.low, job.formula.actions.high = <tuple>formula[3]
    job.formula.null.low, job.formula.null.high = <tuple>formula[4]
    job.summing, job.valid = weights is not None, True
    arrays[0] = NULL if out is None else <cnp.PyArrayObject*>out
    flags[0] = NPY_ITER_READWRITE if job.summing else NPY_ITER_WRITEONLY | NPY_ITER_ALLOCATE
    types[0] = <cnp.PyArray_Descr*>FLOAT64
    for k in range(5):
        operand = operands[k] if k < len(operands) else weights if k == WEIGHTS else None
        job.places[k], job.constants[k] = 0, 1
        if cnp.PyArray_Check(operand):
            job.single[k] = cnp.PyArray_TYPE(operand) == cnp.NPY_FLOAT32
            arrays[count] = <cnp.PyArrayObject*>operand
            types[count] = <cnp.PyArray_Descr*>FLOAT32 if job.single[k] else types[0]
            job.places[k], flags[count] = count, NPY_ITER_READONLY | NPY_ITER_ALIGNED
            count += 1
        elif operand is not None:
            job.constants[k] = operand
    if count == 1:
        for k in range(5):
            scalars[k] = &job.constants[k]
        if not kernels.pairs(&job.formula, scalars, abi.STORE, &value, 1):
            return None
        return PyArray_Scalar(&value, FLOAT64, NULL)

    job.iterators[0] = NpyIter_MultiNew(
        count, arrays,
        NPY_ITER_EXTERNAL_LOOP | NPY_ITER_BUFFERED | NPY_ITER_GROWINNER | NPY_ITER_ZEROSIZE_OK
        | (NPY_ITER_REDUCE_OK if job.summing else NPY_ITER_RANGED | NPY_ITER_DELAY_BUFALLOC),
        order, cnp.NPY_SAME_KIND_CASTING, flags, types,
    )
    try:
        out = <object>NpyIter_GetOperandArray(job.iterators[0])[0]
        job.size = NpyIter_GetIterSize(job.iterators[0])
        if job.size and not job.summing:
            parts = min(count_parts(COST * job.size), MOST_PARTS)
            while made < parts:
                job.iterators[made] = NpyIter_Copy(job.iterators[0])
                made += 1
            for k in range(parts):
                NpyIter_ResetToIterIndexRange(
                    job.iterators[k], share(job.size, k, parts), share(job.size, k + 1, parts), NULL
                )
        if job.size > RUN:
            with nogil:
                launch(run_part, &job, parts, COST * job.size)
        elif job.size:
            run_part(&job, 0, 1)
    finally:
        for k in range(made):
            NpyIter_Deallocate(job.iterators[k])
    if not job.valid:
        return None
    return out if cnp.PyArray_NDIM(out) else out[()]


def evaluate(tuple formula, tuple operands, cnp.ndarray out=None):
    """Return the formula's values, or None if an operand leaves its domain."""
    if out is not None and not (cnp.PyArray_NDIM(out) == 1 and cnp.PyArray_ISCARRAY(out)):
        raise ValueError("out must be a contiguous vector.")
    return run(formula, operands, out, None, cnp.NPY_KEEPORDER)


def add_weighted(
    tuple formula, tuple operands, cnp.ndarray weights not None, cnp.ndarray sums not None
):
    """Add the weighted values to `sums`, over a first axis that it lacks, on one thread.

    Return whether the operands lay in their domain.
    """
    # Rows of a few values are too short to be the inner loop.
    cdef cnp.NPY_ORDER order = cnp.NPY_FORTRANORDER if sums.size < 24 else cnp.NPY_KEEPORDER
    return run(formula, operands, sums, weights, order) is not None


def all_between(
    const double[::1] values, double low, double high, bint low_closed=True, bint high_closed=True
):
    """Whether every value lies between the ends, which a NaN never does."""
    cdef Range found
    if not values.shape[0]:
        return True
    with nogil:
        found = kernels.span(&values[0], values.shape[0])
    return (
        (low <= found.low if low_closed else low < found.low)
        and (found.high <= high if high_closed else found.high < high)
        and not found.has_nan
    )


cpdef int count_parts(double cost) except -1:
    """How many threads to give `cost` nanoseconds of work."""
    return parts_for(cost, max_threads()) if parts_for(cost, 2) > 1 else 1


cdef void call_part(void* context, int part, int parts) noexcept with gil:
    function, results = <tuple>context
    try:
        results[part] = function(part)
    except BaseException as error:
        results[part] = error


def each_part(function, int parts, double cost):
    """Return [function(0), ..., function(parts - 1)], each called on a thread of its own."""
    results = [None] * parts
    context = function, results
    with nogil:
        launch(call_part, <PyObject*>context, parts, cost)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
