"""The values and derivatives of `Problem`, against the NumPy twin and finite differences."""

from functools import partial

import numpy as np
import pytest
from campaign.routes import as_csr
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from solver_helpers import (
    LOSSES,
    THETA4,
    X4,
    Y4,
    assert_close,
    central_differences,
    dense_and_sparse,
    draw_options,
    make_problem,
)

import semilog
from semilog import reference
from semilog.losses import Linex
from semilog.losses._smooth import BY_NAME

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "csr32": partial(as_csr, index_type=np.int32),
    "csr64": partial(as_csr, index_type=np.int64),
}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
spaces = pytest.mark.parametrize("space", ["theta", "log"])


def assert_matches_reference(X, y, theta, layout, space="theta", n_threads=None, **options):
    problem = semilog.Problem(layout(X), y, n_threads=n_threads, **options)
    point = np.log(theta) if space == "log" else theta
    value, gradient, hessian = (
        function(X, y, point, space=space, **options)
        for function in (reference.loss, reference.gradient, reference.hessian)
    )
    direction = np.cos(np.arange(len(theta)))
    fused_value, fused_gradient = problem.loss_and_gradient(point, space=space)
    assert_close([problem.loss(point, space=space), fused_value], [value] * 2)
    assert_close([problem.gradient(point, space=space), fused_gradient], [gradient] * 2)
    assert_close(problem.hessian(point, space=space), hessian)
    assert_close(problem.hessp(point, direction, space=space), hessian @ direction)
    assert_close(problem.predict(theta), X @ theta + options.get("offset", 0))


@layouts
@spaces
@pytest.mark.parametrize("loss", [*LOSSES, Linex(-2.5)], ids=str)
def test_every_loss(loss, space, layout):
    assert_matches_reference(*make_problem(300, 9, density=0.5), layout, space, loss=loss)


@dense_and_sparse
@spaces
@pytest.mark.parametrize(("seed", "chance"), [(0, 0.5), (1, 0.5), (2, 1), (3, 1)])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_option(loss, seed, chance, space, convert):
    X, y, theta = make_problem(density=0.5)
    options = draw_options(np.random.default_rng(seed), X, y, theta, loss, chance)
    assert_matches_reference(X, y, theta, convert, space, **options)


@layouts
@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize(
    ("row_counts", "column_counts", "density"),
    [
        pytest.param([*range(1, 10), 15, 16, 17, 63, 64, 65], [3], 1, id="vectors of rows"),
        pytest.param([20], [*range(1, 10), 15, 16, 17, 31, 32, 33, 65], 0.7, id="of columns"),
        pytest.param([127, 129, 255, 256, 257, 511, 512, 513, 1025], [6], 0.5, id="blocks"),
        pytest.param([4097, 40_001], [13], 0.6, id="threads"),
        pytest.param([5, 700], [300], 0.01, id="sparse Hessian"),
    ],
)
def test_sizes(row_counts, column_counts, density, n_threads, layout):
    for n in row_counts:
        for p in column_counts:
            X, y, theta = make_problem(n, p, density=density)
            weights = (np.arange(1, n + 1) % 5) / 2
            assert_matches_reference(
                X, y, 1.3 * theta, layout, n_threads=n_threads, weights=weights
            )


@spaces
@pytest.mark.parametrize("loss", LOSSES)
def test_finite_differences(loss, space):
    X, y, theta = make_problem()
    problem = semilog.Problem(X, y, **draw_options(np.random.default_rng(4), X, y, theta, loss, 1))
    point = np.log(theta) if space == "log" else theta
    value, gradient = partial(problem.loss, space=space), partial(problem.gradient, space=space)
    assert_close(gradient(point), central_differences(value, point), rtol=1e-6)
    assert_close(problem.hessian(point, space=space), central_differences(gradient, point), 1e-6)


@layouts
@pytest.mark.parametrize("loss", LOSSES)
def test_row_losses_are_each_rows_share(loss, layout):
    X, y, theta = make_problem(300, density=0.5)
    weights = np.arange(300) % 4
    expected = weights * BY_NAME[loss](y, X @ theta)
    y[0] = np.nan  # at weight 0
    problem = semilog.Problem(layout(X), y, loss=loss, weights=weights)
    assert_close(problem.row_losses(theta), expected)
    assert_allclose(problem.loss(theta), expected.sum(), rtol=1e-12)


@dense_and_sparse
def test_poisson_zeros_allow_a_prediction_of_zero(convert):
    assert_matches_reference(X4, [0, 3, 0, 5], np.array([0.0, 2]), convert, loss="poisson")


@dense_and_sparse
@pytest.mark.parametrize("theta", [[0, 1], [-1, 1]])
def test_loss_is_infinite_outside_its_domain(theta, convert):
    problem = semilog.Problem(convert(X4), Y4)
    assert problem.loss(theta) == problem.loss_and_gradient(theta)[0] == np.inf


def test_a_sparse_x_has_a_sparse_hessian():
    problem = semilog.Problem(sparse.eye_array(3000, format="csr"), np.ones(3000))
    assert sparse.issparse(problem.hessian(np.ones(3000)))


def test_the_hessian_in_log_theta_can_be_indefinite():
    problem, theta = semilog.Problem([[1, 1]], [1]), np.array([0.1, 0.1])
    assert np.linalg.eigvalsh(problem.hessian(theta)).min() > -1e-12
    least, greatest = np.linalg.eigvalsh(problem.hessian(np.log(theta), space="log"))
    assert least < -0.1 and greatest > 0.01


def test_methods_fit_scipy_minimize():
    problem = semilog.Problem(X4, Y4)
    minimize = partial(optimize.minimize, x0=[2.0, 2.0], tol=1e-9)
    fits = [
        minimize(problem.loss_and_gradient, jac=True, method="L-BFGS-B", bounds=[(0.1, None)] * 2),
        minimize(problem.loss, jac=problem.gradient, hess=problem.hessian, method="trust-exact"),
        minimize(problem.loss, jac=problem.gradient, hessp=problem.hessp, method="Newton-CG"),
    ]
    assert_allclose([fit.x for fit in fits], [THETA4] * 3, rtol=1e-4)
    in_logs = minimize(partial(problem.loss_and_gradient, space="log"), jac=True)
    assert_allclose(np.exp(in_logs.x), THETA4, rtol=1e-4)


@pytest.mark.parametrize(
    "method", ["loss", "gradient", "loss_and_gradient", "hessian", "predict", "row_losses"]
)
def test_theta_of_the_wrong_length_is_refused(method):
    with pytest.raises(ValueError, match="theta"):
        getattr(semilog.Problem(X4, Y4), method)([1, 2, 3])


def test_other_bad_arguments_are_refused():
    problem = semilog.Problem(X4, Y4)
    with pytest.raises(ValueError, match="space"):
        problem.loss([1, 2], space="exp")
    with pytest.raises(ValueError, match=r"\bv\b"):
        problem.hessp([1, 2], [1, 2, 3])


@pytest.mark.parametrize("space", ["theta", "log"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_batch_answers_as_its_problems_do_even_beside_an_infinite_loss(kind, space):
    rng = np.random.default_rng(0)
    A, Y, theta, v = (rng.uniform(1, 2, shape) for shape in [(9, 3), (9, 70), (3, 70), (3, 70)])
    theta[:, 1] = -np.inf
    options = {"offset": 0, "prior": 1, "prior_weight": 0.1, "weights": np.arange(9)}
    batch = semilog.Problem(kind(A), Y, **options)
    for k in 0, 1, 2, 69:
        one, at = semilog.Problem(A, Y[:, k], **options), theta[:, k]
        for name in "loss", "gradient", "hessian":
            assert_allclose(
                getattr(batch, name)(theta, space)[..., k], getattr(one, name)(at, space)
            )
        assert_allclose(batch.hessp(theta, v, space)[:, k], one.hessp(at, v[:, k], space))
        assert_allclose(batch.predict(theta)[:, k], one.predict(at))
        assert_allclose(batch.row_losses(theta)[:, k], one.row_losses(at))
