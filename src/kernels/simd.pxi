# A `vec` is LANES doubles. Cython takes it for one double, so formulas read as scalar ones.

cdef extern from "simd.h" nogil:
    ctypedef double vec
    ctypedef unsigned long long mask
    enum: LANES
    const char* VECTOR_MATH
    vec load(const double* source)
    vec load_first(const double* source, int count)  # the other lanes are 0 and are not read
    void store(double* target, vec values)
    void store_first(double* target, vec values, int count)
    void prefetch(const void* address)  # any address will do
    vec splat(double value)
    mask below(vec a, vec b)
    vec where(mask condition, vec yes, vec no)
    void set_lane(vec values, int position, double value)
    double lane(vec values, int position)
    double lane_sum(vec values)
    vec vsqrt(vec values)
    double lane_max(vec values)
    vec vmax(vec a, vec b)  # a where either is NaN
    mask as_bits(vec values)
    vec from_bits(mask bits)
    vec vexp(vec values)


cdef inline vec take(const double* source, Py_ssize_t remaining) noexcept nogil:
    return load(source) if remaining >= LANES else load_first(source, remaining)


cdef inline void put(double* target, vec values, Py_ssize_t remaining) noexcept nogil:
    if remaining >= LANES:
        store(target, values)
    else:
        store_first(target, values, remaining)


cdef const double* LANE_NUMBERS = [0, 1, 2, 3, 4, 5, 6, 7]


cdef inline mask first_lanes(Py_ssize_t count) noexcept nogil:
    return below(load(LANE_NUMBERS), splat(count))


cdef inline vec vmin(vec a, vec b) noexcept nogil:
    return -vmax(-a, -b)


cdef inline vec vabs(vec a) noexcept nogil:
    return from_bits(as_bits(a) & 0x7FFFFFFFFFFFFFFFULL)


cdef inline mask positive(vec a) noexcept nogil:
    return below(splat(0), a)
