# The cost model: about how many nanoseconds each piece of work takes on two cores.
#
# It only has to rank the methods and say when threads pay, and no choice ever rests on a clock, so
# the same input always takes the same steps. The coefficients are measured rates, and
# bench/check_costs.py sets the predictions beside the times on the machine that runs it.

from libc.math cimport INFINITY


cdef extern from *:
    const double THREAD_START "15e3"  # work that takes a thread longer than waking does
    const double BRIEF "1e4"  # work that a look at the clock, or passing the GIL, would show in
    const double NEGLIGIBLE "3e6"  # work that no user notices, so that the surer method is worth it
    const double BETWEEN_POLLS "1e8"  # the most work without a look for Ctrl-C
    const double LARGE "3e9"  # a QR step beyond this makes a problem too large to factor
    const double LAST_RESORT "1e11"  # the most that is spent on a surer method after a stall
    const double MOST_DOUBLES "134217728.0"  # 1 GiB, for a Hessian and its factor


cdef enum:
    IN_CACHE = 1 << 17  # entries of a dense X
    KERNEL_BANDWIDTH = 160  # up to here the kernels factor a matrix faster than LAPACK does


cdef struct Size:
    double n_rows, p  # of all the terms together
    double pass_cost, gram_cost


# Matrices. A pass is X v, the rows' losses and X' u. The Gram matrix is X' D X.

cdef inline double dense_pass_cost(double n, double p) noexcept nogil:
    return n * (p * (0.08 if n * p <= IN_CACHE else 0.25) + 1.5)


cdef inline double dense_gram_cost(double n, double p) noexcept nogil:
    return dense_pass_cost(n, p) / 2 + 0.014 * n * p * p


cdef inline double csr_pass_cost(double n, double entries) noexcept nogil:
    return 0.8 * entries + 3.0 * n


cdef inline double csr_pairs_cost(
    double scattered, double consecutive, double bandwidth
) noexcept nogil:
    """Of the Gram matrix beyond its pass. As the band widens, H leaves one cache after another."""
    return 0.1 * consecutive + scattered * min(max(0.5 * (bandwidth / 500) ** 2, 0.5), 3.0)


cdef inline double operator_pass_cost(double n, double p) noexcept nogil:
    """That of an FFT called from Python. Timing the operator would make the method vary by run."""
    return 2e4 + 30 * (n + p)


cdef inline double scan_cost(double n) noexcept nogil:
    return 0.1 * n


# Factors.

cdef inline double cholesky_cost(double n, double bandwidth) noexcept nogil:
    cdef double width = min(bandwidth + 1, n)
    cdef double rate = 0.03 if bandwidth <= KERNEL_BANDWIDTH else 0.012
    return (n - 2 * width / 3) * width * width * rate + 30 * n


cdef inline double panel_cost(double width, double below) noexcept nogil:
    return 0.01 * width * below * below


cdef inline double factor_update_cost(double p) noexcept nogil:
    """Of one step of the primal active-set method."""
    return 0.3 * p * p


cdef inline double qr_step_cost(const Size* size, bint is_operator) noexcept nogil:
    cdef double n = size.n_rows, p = size.p, m = min(n, p)
    if 2 * m * p > MOST_DOUBLES or is_operator and n * p > MOST_DOUBLES:
        return INFINITY
    return (n - m) * p * (0.5 * p + 10) + 2 * m * m * p + size.pass_cost * (p if is_operator else 3)


# Whole solves. Each counts the steps that its method usually takes.

cdef inline double hessian_cost(const Size* size) noexcept nogil:
    """Of forming and factoring it."""
    return size.gram_cost + cholesky_cost(size.p, size.p)


cdef inline double newton_step_cost(const Size* size) noexcept nogil:
    """With the last factor."""
    return size.pass_cost + size.p * size.p


cdef inline double active_set_cost(const Size* size) noexcept nogil:
    if 2 * size.p * size.p > MOST_DOUBLES:
        return INFINITY
    return 2 * size.gram_cost + 8 * (cholesky_cost(size.p, size.p) + newton_step_cost(size))


cdef inline double implicit_active_set_cost(const Size* size, double n_free) noexcept nogil:
    """Where H is never formed, and each free column costs a product at each step."""
    if n_free * n_free > MOST_DOUBLES:
        return INFINITY
    return 8 * n_free * (size.pass_cost + 3 * size.p) + 60 * cholesky_cost(n_free, n_free)


cdef inline double band_interior_cost(
    const Size* size, double n, double bandwidth, double doubles
) noexcept nogil:
    """For a band of n columns that takes so many doubles. The other columns are its border."""
    if doubles > MOST_DOUBLES:
        return INFINITY
    return 20 * (
        size.gram_cost + cholesky_cost(n, bandwidth) + 40 * n
        + (1 + size.p - n) * (size.pass_cost + doubles)
    )


cdef inline double wide_interior_cost(const Size* size, double n) noexcept nogil:
    """With a factor the size of the n rows of the data."""
    cdef double p = size.p, passes = size.pass_cost
    if 2 * n > p or n * n > MOST_DOUBLES:
        return INFINITY
    cdef double gram = min(0.014 * n * n * p, 2 * passes * passes / p)  # if dense, if sparse
    return 25 * (gram + cholesky_cost(n, n) + 12 * passes + 40 * p)


cdef inline double lbfgs_cost(const Size* size, bint is_operator, bint is_damped) noexcept nogil:
    """It takes 15 passes or 15,000, and only trying tells. A term that curves every coefficient
    helps it, and an operator, which has no exact diagonal, hinders it."""
    return max(size.pass_cost * (500 if is_operator else 30 if is_damped else 80), NEGLIGIBLE)


cdef inline double lbfgs_step_cost(const Size* size) noexcept nogil:
    return 1.2 * size.pass_cost


cdef inline double two_loop_cost(const Size* size) noexcept nogil:
    return 20 * size.p


cdef inline double fsai_build_cost(const Size* size, double pairs, double share) noexcept nogil:
    """When this share of the columns is free, and the rows of X hold so many pairs of entries."""
    return 6 * size.pass_cost + share * (1.5 * share * pairs + 1e3 * size.p)


cdef inline double fsai_regress_cost(double n_changed) noexcept nogil:
    return 50 * n_changed


cdef inline double fsai_apply_cost(double n_free) noexcept nogil:
    return 5 * n_free


cdef inline double fsai_step_cost(double n_free, double n_changed) noexcept nogil:
    return 5 * fsai_apply_cost(n_free) + 2 * fsai_regress_cost(n_changed)


cdef inline double ordering_cost(const Size* size) noexcept nogil:
    return 200 * size.pass_cost


cdef inline double small_solve_cost(const Size* size) noexcept nogil:
    """For sharing problems out among threads."""
    return 1500 + 5 * size.pass_cost + 3 * min(size.gram_cost, 30 * size.pass_cost)


cdef inline double evaluation_cost(const Size* size) noexcept nogil:
    return 100 + size.pass_cost
