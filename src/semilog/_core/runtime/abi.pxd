# What the solver and the per-instruction-set kernels agree on. The kernels are serial, allocate
# nothing, and are documented where they are defined, in src/kernels.

cpdef enum LossKind:
    SEMILOG
    SQUARED
    RELATIVE
    REVERSE_ENTROPY
    POISSON
    LINEX


cpdef enum PairKind:  # the formulas of pairs.pxi, numbered clear of LossKind
    TRUTH = 32
    DIFFERENCE
    QUOTIENT  # r = t / a
    LOG_QUOTIENT  # log r
    QUOTIENT_LOG  # r log r
    LOG_SQUARED
    LINEAR
    WEIGHTED_SQUARED
    BINOMIAL
    SHIFTED_POISSON  # by 1/2 where t is 0, and by `parameter` elsewhere
    ZERO_ONE
    MISSED  # by the interval from a to u


cdef enum Use:  # what pairs.pxi does with its values
    STORE  # out[i] = value
    ADD  # out[i] += weight * value
    ADD_UP  # out[0] += weight * value


cdef struct Open:  # an interval without its ends
    double low
    double high


cdef struct Formula:
    int kind  # a LossKind or a PairKind
    double parameter
    Open truths
    Open actions
    Open null


cdef enum Entries:  # what a transposed product makes of each entry x
    PLAIN
    SQUARES
    MAGNITUDES
    PATTERN  # x != 0


cdef enum:
    PADDING = 8  # doubles in the widest vector
    NEIGHBOURS = 16  # columns in each local Gram matrix, its own included
    NEIGHBOUR_PAIRS = 136


cdef extern from *:  # constants that modules share: each stands for its C literal
    # The greatest magnitude of y, and the reciprocal of the least, at which curvatures fit a float.
    const double LARGEST "1e140"
    # Newton's method only doubles a prediction that is near 0, so no step may take one more than
    # about this share of its way to the edge of the loss's domain.
    const double MOST_FALL "0.8"
    const double NO_CURVATURE "1e-300"  # a diagonal entry of H whose reciprocal would overflow


cdef struct Rows:
    # The loss of each row of one problem. `weight`, `base`, and `low` with `high` may be NULL.
    LossKind kind
    double parameter
    double knee  # of a relaxed box; 0 for the true barrier
    double size  # root mean square of `target`
    const double* target
    const double* weight
    const double* base  # added to X @ theta
    const double* low
    const double* high


cdef struct RowOutputs:
    # Arrays for one block of rows, each of which may be NULL. All but `stiffness` are weighted.
    double* value
    double* slope
    double* curvature
    double* stiffness


cdef struct Change:  # the loss at a point, and how its rows have moved since the accepted one
    double value
    # The largest moves of a prediction away from and towards the edge of its domain, each over
    # its new distance from that edge.
    double rise
    double fall


cdef struct Totals:
    double weight
    double unit
    double intercept
    double mass  # the sum of pull * (target - base): how much X @ theta has to explain


cdef struct Range:
    double low
    double high
    bint has_nan


cdef struct Lines:
    # Line k begins at block[k * stride] or, if a frame's columns lie apart, at block[starts[k]].
    Py_ssize_t stride
    const Py_ssize_t* starts


cdef inline const double* line_at(const double* block, Lines lines, Py_ssize_t k) noexcept nogil:
    return block + (lines.starts[k] if lines.starts else k * lines.stride)


cdef struct Csr:
    const double* data
    const void* indices
    const void* indptr
    bint wide  # 64-bit indices
    bint uniform  # all values are equal, as in a table of which trips use which links


cdef struct CsrShape:
    Py_ssize_t least_index
    Py_ssize_t greatest_index
    Py_ssize_t disorders  # entries that are not to the right of the one before them in their row
    Py_ssize_t bandwidth  # the greatest distance between two columns of one row
    Py_ssize_t singletons
    Py_ssize_t empty
    double pairs  # updates that the Hessian takes
    double run_pairs  # those of them in rows of consecutive columns


cdef struct Band:
    # The lower triangle of a symmetric matrix: entry (i, j) is data[j * stride + i] for
    # j <= i <= j + bandwidth. A dense matrix has bandwidth n - 1.
    double* data
    Py_ssize_t n
    Py_ssize_t bandwidth
    Py_ssize_t stride


cdef struct Columns:
    # A point among its bounds. `multiplier`, `curvature` and `stiffness` may be NULL.
    Py_ssize_t p
    const double* theta
    const double* gradient
    const double* multiplier  # of the equalities, added to the gradient
    const double* lower
    const double* upper
    double ceiling  # a further upper bound on every coefficient
    const double* curvature
    const double* stiffness


cdef struct Line:
    double value
    double slope


cdef struct Kernels:
    bint (*pairs)(const Formula*, const double**, Use, double*, Py_ssize_t) noexcept nogil
    void (*row_loss)(
        const Rows*, Py_ssize_t, Py_ssize_t, const double*, const double*, const RowOutputs*,
        Change*,
    ) noexcept nogil
    void (*row_scale)(const Rows*, Py_ssize_t, Py_ssize_t, double*, double*, Totals*) noexcept nogil

    Range (*span)(const double*, Py_ssize_t) noexcept nogil
    double (*dot)(const double*, const double*, const double*, Py_ssize_t) noexcept nogil
    void (*axpy)(double, const double*, const double*, double*, Py_ssize_t) noexcept nogil
    void (*multiply)(double, const double*, const double*, double*, Py_ssize_t) noexcept nogil
    void (*clamp)(const double*, const double*, double*, Py_ssize_t) noexcept nogil

    void (*dots)(
        const double*, Lines, Py_ssize_t, Py_ssize_t, Entries, const double*, double*, Py_ssize_t
    ) noexcept nogil
    void (*combine)(
        const double*, Lines, Py_ssize_t, Py_ssize_t, Entries, const double*, double*
    ) noexcept nogil
    void (*gram)(
        const double*, Lines, Py_ssize_t, const double*, Band*, Py_ssize_t, Py_ssize_t
    ) noexcept nogil
    void (*gram_of_rows)(
        const double*, Py_ssize_t, const double*, Band*, Py_ssize_t, Py_ssize_t, double*
    ) noexcept nogil
    void (*scale_lines)(
        const double*, Lines, Py_ssize_t, Py_ssize_t, const double*, bint, double*
    ) noexcept nogil

    void (*csr_shape)(const Csr*, Py_ssize_t, Py_ssize_t, CsrShape*) noexcept nogil
    void (*csr_matvec)(const Csr*, Py_ssize_t, Py_ssize_t, const double*, double*) noexcept nogil
    void (*csr_rmatvec)(
        const Csr*, Py_ssize_t, Py_ssize_t, Entries, const double*, double*
    ) noexcept nogil
    void (*csr_gram)(
        const Csr*, Py_ssize_t, Py_ssize_t, const double*, Band*, Py_ssize_t, Py_ssize_t
    ) noexcept nogil

    double (*worst_slope)(const Columns*, const double*, const double*) noexcept nogil
    double (*gap_price)(const Columns*, const double*, double) noexcept nogil
    double (*gap_sum)(const Columns*, const double*, double, double) noexcept nogil
    double (*flat_gain)(const Columns*, const double*, double) noexcept nogil
    double (*slope_along)(const Columns*, const double*, const double*) noexcept nogil

    void (*descend)(
        const Columns*, const double*, const double*, double, double*, double*, double*
    ) noexcept nogil
    void (*hold_near_bounds)(
        const Columns*, const double*, double, double*, double*, double*
    ) noexcept nogil
    double (*differences)(const Columns*, const Columns*, double*, double*) noexcept nogil
    Line (*clamped_dot)(
        const Columns*, const double*, const double*, const double*, double
    ) noexcept nogil
    void (*correct_diagonal)(
        const double*, const double*, const double*, const double*, double*, double*, Py_ssize_t
    ) noexcept nogil

    bint (*cholesky)(Band*) noexcept nogil
    void (*solve_lower)(const Band*, double*) noexcept nogil
    void (*solve_upper)(const Band*, double*) noexcept nogil
    void (*regress)(
        const float*, const int*, const double*, double, const int*, Py_ssize_t, float*
    ) noexcept nogil


cdef struct Lapack:
    void (*update)(
        Band*, Py_ssize_t, Py_ssize_t, double, const double*, Py_ssize_t, Py_ssize_t, bint
    ) noexcept nogil
    bint (*factor)(Band*) noexcept nogil
    void (*solve_right)(const Band*, double*, Py_ssize_t) noexcept nogil
