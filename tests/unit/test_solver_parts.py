"""The solver's parts one at a time, each against an answer from NumPy or SciPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from campaign.routes import opaque
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq, lsq_linear
from solver_helpers import assert_close, blur, dense_and_sparse, make_problem

import semilog
from semilog import reference
from semilog._core.bindings import evaluation
from semilog._core.bindings.probes import Probe
from semilog._validation.matrices import WithOnes, as_matrix

seeds = pytest.mark.parametrize("seed", range(3))
every_way = pytest.mark.parametrize("way", ["blocks", "singly", "qr"])


def probe(X, y, theta, **options):
    return Probe(semilog.Problem(X, y, **options)._backend.workspace(), theta)


def semilog_model(X, y, theta):
    """A and b for which Newton's model of the semilog loss is |A x - b|² / 2, plus a constant."""
    mu = X @ theta
    slope, root = np.log(mu / y) / y + 1 / y - 1 / mu, np.sqrt(1 / (mu * y) + 1 / mu**2)
    return root[:, None] * X, root * mu - slope / root


def semilog_hessian(X, y, theta):
    A, _ = semilog_model(X, y, theta)
    return A.T @ A


def decrease_of(A, b, theta, x):
    return (np.sum((A @ theta - b) ** 2) - np.sum((A @ x - b) ** 2)) / 2


# The box QP.


@seeds
@every_way
@dense_and_sparse
@pytest.mark.parametrize("p", [14, 70])
def test_box_qp_agrees_with_bounded_least_squares(p, convert, way, seed):
    X, y, theta = make_problem(3 * p, p, seed=seed, density=0.5, noise=0.5)
    lower, upper = theta * np.resize([0, 0.9, 0.9], p), theta * np.resize([1.01, np.inf], p)
    A, b = semilog_model(X, y, theta)
    best = lsq_linear(A, b, (lower, upper), method="bvls", tol=1e-14)
    assert set(best.active_mask) == {-1, 0, 1}
    x, decrease = probe(convert(X), y, theta, lower=lower, upper=upper).minimise_model(way)
    assert_close(x, best.x, 1e-10)
    assert_array_equal((x == upper).astype(int) - (x == lower), best.active_mask)
    assert_allclose(decrease, decrease_of(A, b, theta, best.x), rtol=1e-10)


@seeds
@every_way
def test_box_qp_with_a_total_meets_the_optimality_conditions(way, seed):
    X, y, theta = make_problem(60, 20, seed=seed, density=0.5, noise=0.5)
    upper = theta * np.resize([1.1, np.inf], 20)
    A, b = semilog_model(X, y, theta)
    x, decrease = probe(X, y, theta, upper=upper, total=theta.sum()).minimise_model(way)
    free, slope = (x > 0) & (x < upper), A.T @ (A @ x - b)
    slope -= slope[free].mean()  # the total's multiplier
    assert_allclose(x.sum(), theta.sum(), rtol=1e-14)
    assert_allclose(slope[free], 0, atol=1e-11)
    assert slope[x == 0].min() > 0 > slope[x == upper].max()
    assert np.all(free | (x == 0) | (x == upper))
    assert_allclose(decrease, decrease_of(A, b, theta, x), rtol=1e-10)


@seeds
@pytest.mark.parametrize("way", ["singly", "qr"])  # block pivoting needs a definite H
@pytest.mark.parametrize(
    ("n", "p"), [(40, 12), (15, 30), (15, 100)], ids=["tall", "wide", "implicit"]
)
def test_box_qp_copes_with_a_singular_hessian(n, p, way, seed):
    X, y, theta = make_problem(n, p, seed=seed, noise=0.5)
    X[:, -3:] = X[:, :3]
    A, b = semilog_model(X, y, theta)
    best = lsq_linear(A, b, (0, np.inf), method="bvls", tol=1e-14).x
    x, decrease = probe(X, y, theta).minimise_model(way)
    assert x.min() == 0
    assert_close(X @ x, X @ best, 1e-8)  # only the predictions are unique
    assert_allclose(decrease, decrease_of(A, b, theta, best), rtol=1e-10)


# Updates of the factor.


@seeds
@dense_and_sparse
@pytest.mark.parametrize("shape", [(90, 30), (40, 200)], ids=["explicit", "implicit"])
def test_an_updated_factor_solves_its_members_system(shape, convert, seed):
    rng = np.random.default_rng(seed)
    X, y, theta = make_problem(*shape, seed=seed, density=0.5)
    H, v = semilog_hessian(X, y, theta), rng.standard_normal(shape[1])
    changes = rng.choice(rng.permutation(shape[1])[:30], 200)
    for count in 1, 20, 200:
        part = probe(convert(X), y, theta)
        members, solution, n_factorisations = part.update_factor(changes[:count].tolist(), v)
        assert_array_equal(sorted(members), np.flatnonzero(np.bincount(changes[:count]) % 2))
        assert_close(solution, np.linalg.solve(H[np.ix_(members, members)], v[members]))
        assert n_factorisations == 1  # that of the empty factor


@pytest.mark.parametrize("leaving", [[0], [2], [4], [0, 1, 2, 3, 4, 3]])
def test_a_member_leaves_the_factor_from_any_place(leaving):
    X, y, theta = make_problem()
    members, solution, _ = probe(X, y, theta).update_factor([*range(5), *leaving], theta)
    H = semilog_hessian(X, y, theta)[np.ix_(members, members)]
    assert_close(solution, np.linalg.solve(H, theta[members]))


# The projection.


def test_projection_onto_a_box_clips():
    X, y, theta = make_problem()
    x = theta * [-1, 0.5, 1, 2, 3]
    found = probe(X, y, theta, lower=theta / 2, upper=2 * theta).project(x, np.ones(5))
    assert_array_equal(found, np.clip(x, theta / 2, 2 * theta))


@seeds
@pytest.mark.parametrize("decades", [0, 3])
@pytest.mark.parametrize("distance", [0, 0.3, 30])
def test_projection_onto_a_total_agrees_with_a_root_of_its_multiplier(distance, decades, seed):
    rng = np.random.default_rng(seed)
    X, y, theta = make_problem(60, 40, seed=seed)
    lower, upper = theta * rng.choice([0, 0.8], 40), theta * rng.choice([1.2, np.inf], 40)
    metric = 10 ** rng.uniform(-decades, decades, 40)
    x = theta * (1 + distance * rng.standard_normal(40))

    def shifted(multiplier):
        return np.clip(x + multiplier * metric, lower, upper)

    root = brentq(lambda t: shifted(t).sum() - theta.sum(), -1e6, 1e6, xtol=1e-18, maxiter=500)
    found = probe(X, y, theta, lower=lower, upper=upper, total=theta.sum()).project(x, metric)
    assert_close(found, shifted(root))
    assert_allclose(found.sum(), theta.sum(), rtol=1e-14)
    assert np.all((lower <= found) & (found <= upper))


# The line search.


def length_of(point, theta, target):
    """How far a point is along the way from theta to the target, on which it must lie."""
    length = (point - theta) @ (target - theta) / np.sum((target - theta) ** 2)
    assert_close(point, theta + length * (target - theta))
    return length


@seeds
def test_a_good_step_is_taken_whole_in_one_pass(seed):
    X, y, theta = make_problem(seed=seed)
    target = reference.solve(X, y).theta
    point, n_passes = probe(X, y, theta).search(target)
    assert_array_equal(point, target)
    assert n_passes == 1


@pytest.mark.parametrize("overshoot", [2.5, 4, 9])
def test_on_a_parabola_one_backtrack_finds_the_minimum(overshoot):
    X, y, _ = make_problem(noise=0.01)
    best = np.linalg.lstsq(X, y)[0]
    theta = 0.9 * best
    target = theta + overshoot * (best - theta)
    point, n_passes = probe(X, y, theta, loss="squared").search(target)
    assert_close(point, best)
    assert n_passes == 2


@pytest.mark.parametrize("loss", ["semilog", "poisson", "linex"])
@pytest.mark.parametrize("overshoot", [30, 1e6])
def test_backtracking_ends_on_a_step_that_meets_armijos_rule(overshoot, loss):
    X, y, planted = make_problem()
    theta, target = planted / 2, overshoot * planted
    point, n_passes = probe(X, y, theta, loss=loss).search(target)
    length = length_of(point, theta, target)

    def along(t):
        return reference.loss(X, y, theta + t * (target - theta), loss=loss)

    slope = (along(1e-6 / overshoot) - along(0)) / (1e-6 / overshoot)
    assert along(length) - along(0) <= 1e-4 * length * slope < 0
    assert 0.01 < length * overshoot < 10  # and is not needlessly short
    assert 1 < n_passes <= 1 + np.log2(overshoot)


@pytest.mark.parametrize("share", [0, 1e-6, 0.01, 0.15])
def test_no_prediction_falls_by_much_over_four_fifths(share):
    X, y, planted = make_problem(density=0.3)
    theta = 1000 * planted
    target = theta * [share, 0.5, 0.5, 0.5, 0.5]
    point, n_passes = probe(X, y, theta).search(target)
    assert_allclose(length_of(point, theta, target), 0.8 / (1 - share))
    assert_allclose(np.min(X @ point / (X @ theta)), 0.2)
    assert n_passes == 2


@pytest.mark.parametrize(("loss", "share"), [("semilog", 0.19), ("squared", 0.001)])
def test_a_fall_that_is_slightly_further_or_has_no_edge_to_fear_is_not_cut(loss, share):
    X, y, planted = make_problem()
    point, n_passes = probe(X, y, 1000 * planted, loss=loss).search(1000 * share * planted)
    assert_array_equal(point, 1000 * share * planted)
    assert n_passes == 1


@pytest.mark.parametrize("factor", [1, 1.5], ids=["null", "uphill"])
def test_a_step_that_is_not_downhill_is_refused_without_a_pass(factor):
    X, y, planted = make_problem()
    assert probe(X, y, 2 * planted).search(2 * factor * planted) == (None, 0)


# The preconditioner.


def condition(M, H):
    eigenvalues = np.linalg.eigvals(M @ H).real
    return eigenvalues.max() / eigenvalues.min()


def blurred(p=150):
    X, rng = blur(p, 3), np.random.default_rng(0)
    theta = rng.uniform(1, 2, p)
    return X, X @ theta, theta


def test_the_preconditioner_of_short_rows_is_the_inverse_diagonal():
    X, y, theta = blurred()
    diagonal = np.diag(semilog_hessian(X.toarray(), y, theta))
    assert_close(probe(X, y, theta).preconditioner(False), np.diag(1 / diagonal))


@dense_and_sparse
def test_the_preconditioner_of_full_rows_takes_out_the_stiff_mode(convert):
    X, y, theta = make_problem(400, 40, noise=0)
    H = semilog_hessian(X, y, theta)
    D, mode = np.diag(np.diag(H)), H @ theta / np.sqrt(theta @ H @ theta)
    M = probe(convert(X), y, theta).preconditioner(False)
    assert_close(M, np.linalg.inv(D + np.outer(mode, mode)))
    assert condition(M, H) < condition(np.linalg.inv(D), H) / 10


def test_an_fsai_is_positive_definite_and_far_better_than_the_diagonal():
    X, y, theta = blurred()
    H = semilog_hessian(X.toarray(), y, theta)
    M = probe(X, y, theta).preconditioner(True)
    G = np.linalg.cholesky(M[::-1, ::-1])[::-1, ::-1].T  # the lower triangular G of M = G' G
    assert_allclose(np.diag(G @ H @ G.T), 0.9, atol=0.1)  # damping keeps it a little below 1
    assert condition(M, H) < condition(np.diag(1 / np.diag(H)), H) / 10


@pytest.mark.parametrize("kind", ["diagonal", "stiff mode", "fsai"])
def test_the_preconditioner_is_symmetric_and_zero_on_held_columns(kind):
    X, _, theta = make_problem(400, 40) if kind == "stiff mode" else blurred()
    held = np.arange(len(theta)) % 7 == 3
    theta[held] = 0
    # Every prediction is too high, so the gradient holds these columns, and only these, at 0.
    M = probe(X, 0.99 * X @ theta, theta).preconditioner(kind == "fsai")
    assert_close(M, M.T, 1e-13)
    assert_array_equal(M[held], 0)
    assert np.linalg.eigvalsh(M[np.ix_(~held, ~held)]).min() > 0


# X' diag(w) X.


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (3000, 37), (300, 210), (5, 70)], ids=str)
@pytest.mark.parametrize(
    "convert",
    [np.ascontiguousarray, np.asfortranarray, sp.csr_array, opaque, WithOnes],
    ids=lambda convert: convert.__name__,
)
def test_gram_agrees_with_numpy(convert, shape, threads):
    rng = np.random.default_rng(0)
    X, _, _ = make_problem(*shape, density=0.3)
    weights = rng.lognormal(0, 2, (3, shape[0])) * (rng.random((3, shape[0])) < 0.8)
    grams = evaluation.gram(as_matrix("X", convert(X), threads), weights, threads)
    if convert is WithOnes:
        X = np.column_stack([X, np.ones(len(X))])
    assert_close(grams, X.T * weights[:, None] @ X, 1e-13)
    assert_array_equal(grams, grams.mT)
