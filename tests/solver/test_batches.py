"""Many right-hand sides in one call, and `solve_many`."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from solver_helpers import (
    LOSSES,
    X4,
    Y4,
    assert_close,
    assert_mentions,
    assert_minimum,
    dense_and_sparse,
    draw_options,
    make_problem,
    solve_recording_warnings,
)

import semilog
from semilog import Status


def column(value, j):
    """Return problem j's part of an option."""
    if isinstance(value, tuple):
        return tuple(column(end, j) for end in value)
    return value[:, j] if np.ndim(value) == 2 else value


def assert_agrees_with_single_solves(batch, X, Y, columns=None, **options):
    for j in range(Y.shape[1]) if columns is None else columns:
        own = {name: v if name == "l2_operator" else column(v, j) for name, v in options.items()}
        single = semilog.solve(X, Y[:, j], **own)
        assert batch.converged[j]
        assert batch.n_omitted[j] == single.n_omitted
        assert_allclose(batch.loss[j], single.loss, rtol=2e-8, atol=1e-12)
        assert_close(X @ batch.theta[:, j], X @ single.theta, rtol=1e-5)
        if single.unique:
            assert_close(batch.theta[:, j], single.theta, rtol=1e-5)


@pytest.mark.parametrize("k", [1, 2, 5])
def test_fields_have_one_entry_per_problem(k):
    X, Y, _ = make_problem(k=k)
    batch = semilog.solve(X, Y)
    assert batch.theta.shape == (5, k)
    for name in ("loss", "converged", "status", "optimality", "gap", "unique", "n_iter"):
        assert getattr(batch, name).shape == (k,), name
    assert (batch.converged.dtype, batch.unique.dtype) == (bool, object)
    assert_array_equal(batch.status, Status.CONVERGED)
    assert batch.history is None
    assert len(repr(batch).splitlines()) < 40


@dense_and_sparse
@pytest.mark.parametrize(
    ("n", "p", "k"),
    [(30, 3, 17), (30, 1, 9), (200, 8, 33), (100, 60, 3), (2000, 20, 2), (6, 15, 8)],
)
def test_shapes(n, p, k, convert):
    X, Y, _ = make_problem(n, p, k=k, density=0.7, noise=0.3)
    assert_agrees_with_single_solves(semilog.solve(convert(X), Y), X, Y)


@dense_and_sparse
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("loss", LOSSES)
def test_shared_options(loss, seed, convert):
    X, y, theta = make_problem(seed=seed, density=0.7, noise=0.3)
    options = draw_options(np.random.default_rng(seed), X, y, theta, loss, 0.5)
    Y = y[:, None] + np.outer(X @ theta + options.get("offset", 0) - y, np.linspace(0, 0.8, 9))
    assert_agrees_with_single_solves(semilog.solve(convert(X), Y, **options), X, Y, **options)


def per_problem_options(X, Y, theta):
    rng, mu = np.random.default_rng(1), X @ theta
    return {
        "weights": {"weights": rng.integers(0, 4, Y.shape)},
        "noise_floor": {"noise_floor": rng.random(Y.shape)},
        "offset": {"offset": 0.3 * rng.random(Y.shape)},
        "bounds": {"lower": 0.95 * theta, "upper": 1.05 * theta},
        "prior": {"prior": theta, "prior_weight": rng.integers(0, 3, theta.shape)},
        "l1": {"l1": 5 * rng.random(theta.shape)},
        "box": {"prediction_bounds": (0.8 * np.minimum(Y, mu), 1.2 * np.maximum(Y, mu))},
        "theta0": {"theta0": theta * rng.choice([0, 1, 1e6], theta.shape)},
    }


@dense_and_sparse
@pytest.mark.parametrize("name", per_problem_options(*make_problem(k=1)))
def test_options_per_problem(name, convert):
    X, Y, theta = make_problem(k=11)
    options = per_problem_options(X, Y, theta)[name]
    assert_agrees_with_single_solves(semilog.solve(convert(X), Y, **options), X, Y, **options)


def test_vectors_belong_to_rows_and_columns_when_all_sizes_are_equal():
    X, Y, _ = make_problem(4, 4, k=4, noise=0.5)
    options = {"weights": np.arange(1.0, 5), "upper": np.array([0.1, 9, 9, 0.2])}
    assert_agrees_with_single_solves(semilog.solve(X, Y, **options), X, Y, **options)


@dense_and_sparse
def test_omitted_rows_differ_between_problems(convert):
    X, Y, _ = make_problem(k=19)
    bad = np.random.default_rng(0).random(Y.shape) < 0.15
    Y[bad] = np.resize([np.nan, 0, -1], bad.sum())
    batch = semilog.solve(convert(X), Y, invalid="omit")
    assert_array_equal(batch.n_omitted, bad.sum(axis=0))
    assert_agrees_with_single_solves(batch, X, Y, invalid="omit")


def test_one_bad_row_raises_by_default():
    X, Y, _ = make_problem(k=30)
    Y[17, 23] = 0
    with pytest.raises(ValueError) as error:
        semilog.solve(X, Y)
    assert_mentions(error.value, 17, "invalid")


@dense_and_sparse
def test_bad_and_unfinished_problems_do_not_spoil_the_rest(convert):
    X, Y, _ = make_problem(k=12, noise=0.3)
    Y[7, 9] = np.nan
    start = semilog.solve(X, Y, invalid="omit").theta
    Y[:, 2], Y[:, 4] = np.nan, 0
    start[:, 6] *= [1e4, 1e-4, 1, 1e3, 1e-2]  # the others start at their optimum
    batch = solve_recording_warnings(convert(X), Y, invalid="omit", theta0=start, max_iter=2)
    assert_array_equal(batch.status[[2, 4, 6]], [Status.NO_DATA, Status.NO_DATA, Status.MAX_ITER])
    assert np.isnan(batch.theta[:, [2, 4]]).all()
    assert_allclose(batch.loss[6], semilog.Problem(X, Y[:, 6]).loss(batch.theta[:, 6]))
    rest = np.delete(np.arange(12), [2, 4, 6])
    assert_array_equal(np.flatnonzero(batch.converged), rest)
    assert_agrees_with_single_solves(batch, X, Y, rest, invalid="omit")


def test_uniqueness_is_judged_per_problem():
    weights = np.array([[1, 1, 1, 1], [0, 0, 1, 0]]).T
    batch = semilog.solve(X4, np.column_stack([Y4, Y4]), weights=weights)
    assert list(batch.unique) == [True, False]


@dense_and_sparse
def test_answers_do_not_depend_on_the_thread_count(convert):
    X, Y, _ = make_problem(k=1001, noise=0.5)
    one, two = (semilog.solve(convert(X), Y, n_threads=n) for n in (1, 2))
    for name in ("theta", "loss", "n_iter"):
        assert_array_equal(getattr(one, name), getattr(two, name))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_memory_map_is_not_copied_whole(dtype, order, tmp_path):
    X, Y, _ = make_problem(400, 2, k=5000)
    np.save(tmp_path / "Y.npy", Y.astype(dtype, order))
    Y = np.load(tmp_path / "Y.npy", mmap_mode="r")
    tracemalloc.start()
    try:
        batch = semilog.solve(X, Y, n_threads=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.75 * Y.nbytes
    assert_agrees_with_single_solves(batch, X, Y, [0, 1, 2500, 4999])


@pytest.mark.parametrize("step", [2, -1])
def test_a_strided_view(step):
    X, Y, _ = make_problem(k=10)
    assert_agrees_with_single_solves(semilog.solve(X, Y[:, ::step]), X, Y[:, ::step])


@pytest.mark.parametrize(
    ("name", "shape"), [("weights", (40, 2)), ("lower", (5, 2)), ("theta0", (3, 5))]
)
def test_options_of_the_wrong_shape_are_named(name, shape):
    with pytest.raises(ValueError, match=name):
        semilog.solve(*make_problem(k=3)[:2], **{name: np.ones(shape)})


@pytest.mark.parametrize(
    "method", ["loss", "gradient", "hessian", "hessp", "predict", "row_losses"]
)
def test_methods_answer_per_problem_with_k_last(method):
    X, Y, theta = make_problem(k=3)
    arguments = (theta, np.cos(theta)) if method == "hessp" else (theta,)
    singles = [
        getattr(semilog.Problem(X, Y[:, j], l1=theta[:, j]), method)(*(a[:, j] for a in arguments))
        for j in range(3)
    ]
    batch = getattr(semilog.Problem(X, Y, l1=theta), method)(*arguments)
    assert_close(batch, np.stack(singles, axis=-1))


def test_progress_counts_problems(capsys):
    semilog.solve(*make_problem(k=37)[:2], progress=True)
    assert "37" in capsys.readouterr().err


def mixed_pairs():
    pairs = [make_problem(5 + 9 * i, 1 + i % 6, seed=i, density=0.6)[:2] for i in range(14)]
    return [(sparse.csr_array(X) if i % 3 else X, y) for i, (X, y) in enumerate(pairs)]


@pytest.mark.parametrize("options", [{}, {"loss": "poisson", "total": 1}, {"upper": 0.3}], ids=str)
def test_solve_many_takes_pairs_of_any_shapes(options):
    pairs = mixed_pairs()
    for result, pair in zip(semilog.solve_many(iter(pairs), **options), pairs, strict=True):
        assert_minimum(result, *pair, **options)


def test_solve_many_keeps_each_problems_own_options():
    problems = [*(semilog.Problem(X4, Y4, loss=loss) for loss in LOSSES), (X4, Y4)]
    for result, loss in zip(semilog.solve_many(problems), [*LOSSES, "semilog"], strict=True):
        assert_minimum(result, X4, Y4, loss=loss)


def test_solve_many_does_not_depend_on_the_thread_count():
    one, two = (semilog.solve_many(mixed_pairs(), n_threads=n) for n in (1, 2))
    assert [r.theta.tolist() for r in one] == [r.theta.tolist() for r in two]


def test_solve_many_warns_once():
    with pytest.warns(semilog.ConvergenceWarning) as caught:
        results = semilog.solve_many([(X4, -Y4), (X4, Y4), (X4, 0 * Y4)], invalid="omit")
    assert len(caught) == 1
    assert [r.status for r in results] == [Status.NO_DATA, Status.CONVERGED, Status.NO_DATA]


def test_solve_many_of_nothing():
    assert semilog.solve_many([]) == []


@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_solve_many_keeps_the_order_of_brief_small_and_large_problems(n_threads):
    shapes = np.random.default_rng(0).permutation([(9, 2)] * 40 + [(300, 9)] * 40 + [(30_000, 30)])
    pairs = [make_problem(n, p, seed=k)[:2] for k, (n, p) in enumerate(shapes)]
    for result, pair in zip(semilog.solve_many(pairs, n_threads=n_threads), pairs, strict=True):
        assert np.array_equal(result.theta, semilog.solve(*pair, n_threads=n_threads).theta)
    pairs[50] = pairs[50][0], -pairs[50][1]  # found while earlier ones are being solved
    with pytest.raises(ValueError, match=r"problems\[50\]"):
        semilog.solve_many(pairs, n_threads=n_threads)


def test_solve_many_is_not_cut_short_by_a_stop_iteration():
    class Exhausted:
        def __array__(self, *_, **__):
            raise StopIteration

    with pytest.raises(RuntimeError, match="StopIteration"):
        semilog.solve_many([(X4, Y4), (X4, Exhausted()), (X4, Y4)])


@pytest.mark.parametrize("method", ["loss", "gradient", "hessian", "row_losses"])
def test_a_batch_has_the_same_derivatives_on_any_number_of_threads(method):
    X, Y, theta = make_problem(90, 6, k=700)
    one, three = (getattr(semilog.Problem(X, Y, n_threads=n), method)(theta) for n in (1, 3))
    assert np.array_equal(one, three)
    assert_allclose(three[..., -1], getattr(semilog.Problem(X, Y[:, -1]), method)(theta[:, -1]))


def test_sixteen_bit_counts_lose_nothing():
    X, Y, _ = make_problem(k=4)
    counts = (65535 * Y / Y.max()).astype(np.uint16)
    found, expected = (semilog.solve(X, y, noise_floor=0.1) for y in (counts, counts.astype(float)))
    assert np.array_equal(found.theta, expected.theta)
