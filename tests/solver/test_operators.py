"""A LinearOperator as X."""

import numpy as np
import pylops
import pytest
from campaign.routes import opaque
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from solver_helpers import LOSSES, THETA4, X4, Y4, assert_close

import semilog

N, P = 9000, 3000
RNG = np.random.default_rng(0)
X = sparse.csr_array(
    sparse.random_array((N, P), density=4 / P, rng=RNG) + sparse.vstack([sparse.eye_array(P)] * 3)
)
THETA = RNG.uniform(0.5, 2, P)
Y = X @ THETA * RNG.lognormal(0, 0.1, N)
KERNEL = np.array([0.02, 0.15, 1, 0.25, 0.05])


class Counted(LinearOperator):
    """A matrix that counts its products, and passes each through `tamper(count, output)`."""

    def __init__(self, matrix, tamper=lambda count, output: output):
        super().__init__(float, matrix.shape)
        self.matrix, self.transposed, self.tamper, self.count = matrix, matrix.T, tamper, 0

    def _matvec(self, v):
        self.count += 1
        return self.tamper(self.count, self.matrix @ v)

    def _rmatvec(self, u):
        self.count += 1
        return self.tamper(self.count, self.transposed @ u)


def convolution(n):
    """Circular convolution with KERNEL, by FFT and as a matrix."""
    spectrum = fft.rfft(KERNEL, n)
    operator = LinearOperator(
        (n, n),
        lambda v: fft.irfft(spectrum * fft.rfft(v), n),
        lambda u: fft.irfft(spectrum.conj() * fft.rfft(u), n),
        dtype=float,
    )
    shifts = [
        h * (sparse.eye_array(n, k=-k) + sparse.eye_array(n, k=n - k)) for k, h in enumerate(KERNEL)
    ]
    return operator, sparse.csr_array(sum(shifts))


def assert_same_minimum(operator, matrix, y, rtol=2e-8, **options):
    found = semilog.solve(operator, y, max_iter=5000, **options)
    expected = semilog.solve(matrix, y, **options)
    assert np.all(found.converged), found.message
    assert_allclose(semilog.Problem(matrix, y, **options).loss(found.theta), expected.loss, rtol)
    assert_allclose(found.loss, expected.loss, rtol)
    assert np.all(found.gap >= found.loss - expected.loss - rtol * np.abs(expected.loss))
    return found


def test_known_answer():
    assert_allclose(semilog.solve(opaque(X4), Y4).theta, THETA4, rtol=1e-6)


@pytest.mark.parametrize("matrix", [X, X4], ids=["sparse", "dense"])
def test_a_wrapped_matrix_is_solved_as_that_matrix(matrix):
    y = Y[: matrix.shape[0]]
    found, expected = semilog.solve(aslinearoperator(matrix), y), semilog.solve(matrix, y)
    assert_array_equal(found.theta, expected.theta)


def test_the_hessian_of_a_wrapped_sparse_matrix_is_dense_as_for_any_operator():
    found = semilog.Problem(aslinearoperator(sparse.csr_array(X4)), Y4).hessian(THETA4)
    assert type(found) is np.ndarray
    assert_allclose(found, semilog.Problem(X4, Y4).hessian(THETA4))


def test_a_wrapped_matrix_of_another_library_stays_an_operator():
    class Foreign:
        """Like a pydata/sparse array, it multiplies but will not become a NumPy array."""

        def __init__(self, array):
            self.dot, self.shape, self.array = array.dot, array.shape, array

        def __matmul__(self, other):
            return self.array @ other

        def __getattr__(self, name):
            if name.startswith("__"):
                raise AttributeError(name)
            return getattr(self.array, name)

    operator = aslinearoperator(X4)
    operator.A = Foreign(X4)
    assert_allclose(semilog.solve(operator, Y4).theta, THETA4, rtol=1e-6)


def test_a_wrapped_matrix_may_be_negative_by_rounding():
    assert_allclose(semilog.solve(aslinearoperator(X4 - 1e-17), Y4).theta, THETA4, rtol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_solved_without_forming_the_matrix(loss):
    operator = Counted(X)
    assert_same_minimum(operator, X, Y, loss=loss)
    assert operator.count < P / 2  # reading the matrix would take P products


@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.arange(N) % 7},
        {"offset": 0.3, "noise_floor": 0.5},
        {"lower": 0.8, "upper": 1.5},
        {"total": 0.9 * THETA.sum()},
        {"prior": 1, "prior_weight": 0.3},
        {"l1": 0.5, "l2": 0.2, "l2_operator": semilog.difference_operator(P)},
        {"prediction_bounds": (0.3 * Y, 3 * Y)},
    ],
    ids=lambda options: "+".join(options),
)
def test_options(options):
    assert_same_minimum(opaque(X), X, Y, **options)


def test_batch_with_missing_values():
    batch = np.c_[Y, 2 * Y, np.where(np.arange(N) % 11, Y, np.nan)]
    result = assert_same_minimum(opaque(X), X, batch, invalid="omit")
    assert_array_equal(result.n_omitted, [0, 0, 819])


def test_derivatives():
    found, expected = semilog.Problem(opaque(X), Y), semilog.Problem(X, Y)
    assert_close(found.gradient(THETA), expected.gradient(THETA))
    assert_close(found.hessp(THETA, THETA - 1), expected.hessp(THETA, THETA - 1))


def test_signed_operator_under_the_squared_loss():
    signed = sparse.diags_array(np.where(np.arange(N) % 2, 1.0, -1.0)) @ X
    assert_same_minimum(opaque(signed), signed, signed @ THETA + Y / 9, loss="squared")
    with pytest.raises(ValueError, match=r"X is an operator.*non-negative"):
        semilog.solve(opaque(signed), Y)


def test_pylops():
    blur = pylops.signalprocessing.Convolve1D(P, KERNEL, offset=2, method="fft")
    operator = pylops.VStack([blur, pylops.Identity(P)])
    band = sparse.diags_array(KERNEL[::-1], offsets=range(-2, 3), shape=(P, P))
    matrix = sparse.vstack([band, sparse.eye_array(P)])
    assert_same_minimum(operator, matrix, matrix @ THETA * np.resize([0.9, 1, 1.2], 2 * P))


def test_fft_whose_rounding_goes_negative():
    operator, matrix = convolution(P)
    spikes = np.where(np.arange(P) % 40, 0, THETA)
    assert (operator @ spikes).min() < 0
    y = (matrix @ spikes + 0.01) * np.random.default_rng(1).lognormal(0, 0.1, P)
    assert_same_minimum(operator, matrix, y, offset=0.01)
    assert semilog.Problem(operator, y).predict(spikes).min() == 0


@pytest.mark.parametrize("loss", ["semilog", "squared"])
@pytest.mark.parametrize("p", [30, 51, 93])
def test_fft_cropped_so_that_most_columns_are_only_rounding(p, loss):
    operator, matrix = convolution(p)
    crop = sparse.eye_array(p // 4, p)
    y = 2 + np.sin(np.arange(p // 4))
    assert_same_minimum(aslinearoperator(crop) @ operator, crop @ matrix, y, loss=loss, l2=0.01)


def test_rows_and_columns_that_all_sum_to_zero():
    matrix = np.random.default_rng(0).normal(size=(60, 7))
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    assert_same_minimum(opaque(matrix), matrix, Y[:60], loss="squared", l2=1)


def test_an_operator_that_reuses_its_output_arrays():
    image, sums = np.empty(4), np.empty(2)
    operator = LinearOperator(
        X4.shape, lambda v: np.matmul(X4, v, image), lambda u: np.matmul(u, X4, sums), dtype=float
    )
    assert_allclose(semilog.solve(operator, Y4).theta, THETA4, rtol=1e-6)


def test_fft_over_three_decades():
    operator, matrix = convolution(P)
    theta = np.where(np.arange(P) % 40, 1e-3, 1) * THETA
    y = matrix @ theta * np.random.default_rng(1).lognormal(0, 0.1, P)
    assert_same_minimum(operator, matrix, y)


def test_output_that_turns_clearly_negative_is_refused():
    operator = Counted(X)
    problem = semilog.Problem(operator, Y)
    operator.tamper = lambda count, output: np.r_[-1, output[1:]]
    with pytest.raises(ValueError, match="X is an operator that gave -1, at position 0"):
        problem.solve()


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("after", [1, 2, 9, 20])
def test_exception_propagates_and_the_problem_survives(error, after):
    operator = Counted(X)
    problem = semilog.Problem(operator, Y)
    expected, failing = problem.solve().theta, operator.count + after

    def fail_once(count, output):
        if count == failing:
            raise error("the product failed")
        return output

    operator.tamper = fail_once
    with pytest.raises(error, match="the product failed"):
        problem.solve()
    assert_array_equal(problem.solve().theta, expected)


@pytest.mark.parametrize(
    ("operator", "error", "message"),
    [
        (LinearOperator(X.shape, X.dot), TypeError, "without rmatvec"),
        (LinearOperator(X.shape, X.dot, (2 * X.T).dot), ValueError, "not the transpose"),
        (LinearOperator((N, N), np.cumsum, np.cumsum), ValueError, "not the transpose"),
        (opaque(X * np.nan), ValueError, "NaN or infinite"),
        (opaque(X * 1j), TypeError, "complex"),
    ],
    ids=["no rmatvec", "scaled rmatvec", "wrong rmatvec", "nan", "complex"],
)
def test_broken_operator_is_refused(operator, error, message):
    with pytest.raises(error, match=message):
        semilog.solve(operator, Y)
