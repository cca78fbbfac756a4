"""Operators that round to float32 inside, whatever dtype they declare."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import fftconvolve
from scipy.sparse.linalg import LinearOperator

import semilog

SIZE = 200
KERNEL = np.exp(-(np.arange(-8, 9) ** 2) / 3).astype(np.float32)
BLUR = toeplitz(np.r_[KERNEL[8:], np.zeros(SIZE - 9)])
DENSE = np.random.default_rng(0).random((300, 40), np.float32).astype(float)
MATRICES = {"fft": BLUR, "kernel": BLUR, "dense": DENSE}
LOSSES = ["semilog", "relative", "poisson", "squared"]
LIMITED = "as far as the operator allows"


class Counted(LinearOperator):
    """Declares float64, and returns it."""

    def __init__(self, shape, forward, backward=None):
        super().__init__(float, shape)
        self.forward, self.backward, self.products = forward, backward or forward, 0

    def _matvec(self, v):
        self.products += 1
        return self.forward(v.ravel()).astype(float)

    def _rmatvec(self, u):
        self.products += 1
        return self.backward(u.ravel()).astype(float)


def operator(kind, dtype):
    """Under "kernel" only the kernel has the dtype, and so only its own transform is rounded."""
    if kind == "dense":
        X = DENSE.astype(dtype)
        return Counted(X.shape, lambda v: X @ v.astype(dtype), lambda u: X.T @ u.astype(dtype))
    kernel, working = KERNEL.astype(dtype), dtype if kind == "fft" else float
    return Counted(BLUR.shape, lambda v: fftconvolve(v.astype(working), kernel, "same"))


def measured(X, noise):
    rng = np.random.default_rng(1)
    return X @ rng.uniform(1, 2, X.shape[1]) * rng.lognormal(0, noise, len(X))


def dark_counts():
    lit = np.arange(SIZE) // 20 % 4 == 1
    return np.random.default_rng(1).poisson(BLUR @ (75 * lit))


def check_against_the_matrix(result, X, y, loss, error):
    exact = semilog.Problem(X, y, loss=loss)
    least = exact.solve(tol=1e-12).loss
    assert result.converged
    assert result.loss == pytest.approx(least, rel=error, abs=1e-8)
    assert exact.loss(result.theta) == pytest.approx(least, rel=error, abs=1e-8)
    assert max(result.loss, exact.loss(result.theta)) - least <= result.gap


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", MATRICES)
def test_float32_converges_to_its_precision_at_about_the_cost_of_float64(kind, loss, noise):
    y, single, double = measured(MATRICES[kind], noise), *(operator(kind, t) for t in "fd")
    coarse, fine = (semilog.solve(X, y, loss=loss) for X in (single, double))
    check_against_the_matrix(coarse, MATRICES[kind], y, loss, 1e-5)
    assert single.products <= 3 * double.products
    assert LIMITED in coarse.message
    assert fine.converged
    assert LIMITED not in fine.message


@pytest.mark.parametrize("kind", MATRICES)
def test_precision_is_not_blamed_when_the_tolerance_is_met(kind):
    result = semilog.solve(operator(kind, np.float32), measured(MATRICES[kind], 0.05), tol=1e-2)
    assert result.converged
    assert LIMITED not in result.message


@pytest.mark.parametrize("loss", ["poisson", "squared"])
@pytest.mark.parametrize("kind", ["fft", "kernel"])
def test_a_dark_background_with_zero_counts(kind, loss):
    y, single, double = dark_counts(), operator(kind, np.float32), operator(kind, float)
    # Each dark row adds its rounding, which is that of the brightest, to the Poisson loss.
    check_against_the_matrix(semilog.solve(single, y, loss=loss), BLUR, y, loss, 2e-4)
    semilog.solve(double, y, loss=loss)
    assert single.products <= 5 * double.products
    assert (single @ y).min() < 0  # so the solve had rounding-sized negatives to meet


@pytest.mark.parametrize("background", [0, 5])
def test_an_image_blurred_by_a_float32_kernel(background):
    kernel, rng = np.outer(KERNEL, KERNEL) / 9, np.random.default_rng(0)
    scene = background + 200 * np.kron(rng.random((4, 4)) > 0.6, np.ones((12, 12)))
    y = rng.poisson(fftconvolve(scene, kernel, "same").clip(0)).ravel()
    options = {"loss": "poisson", "l2": 1e-3, "l2_operator": semilog.difference_operator((48, 48))}
    single, double = (
        Counted((y.size, y.size), lambda v, k=k: fftconvolve(v.reshape(48, 48), k, "same"))
        for k in (kernel, kernel.astype(float))
    )
    coarse, fine = (semilog.solve(X, y, **options) for X in (single, double))
    assert coarse.converged
    assert coarse.loss == pytest.approx(fine.loss, rel=1e-4)
    assert coarse.loss - fine.loss <= coarse.gap
    assert single.products <= 2 * double.products


@pytest.mark.parametrize("loss", ["semilog", "relative", "poisson"])
def test_negative_entries_of_the_size_of_rounding_are_solved(loss):
    X, y = BLUR - 1e-8, measured(BLUR, 0.05)
    result = semilog.solve(Counted(X.shape, X.dot), y, loss=loss)
    assert result.converged
    assert result.loss == pytest.approx(semilog.solve(BLUR, y, loss=loss).loss, rel=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kernel", "after", "message"),
    [
        (KERNEL - 0.01, lambda image: image, "must be non-negative"),
        (KERNEL, lambda image: image.clip(0), "not linear"),
        (KERNEL, lambda image: image + 1, "not linear"),
        (np.roll(KERNEL, 1), lambda image: image, "not the transpose"),
    ],
    ids=["negative", "clipped", "offset", "unflipped"],
)
def test_a_real_fault_is_not_taken_for_rounding(kernel, after, message, dtype):
    X = Counted(BLUR.shape, lambda v: after(fftconvolve(v.astype(dtype), kernel, "same")))
    with pytest.raises(ValueError, match=message):
        semilog.solve(X, measured(BLUR, 0.05))
