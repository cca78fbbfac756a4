"""Dask arrays give the answers and the errors of arrays in memory."""

import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from campaign.routes import opaque
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from solver_helpers import (
    KNOWN_ANSWERS,
    LOSSES,
    assert_close,
    assert_known_answer,
    assert_minimum,
    draw_options,
    make_problem,
    run_python,
    solve_recording_warnings,
)

import semilog
from semilog._backends.dask.block import Block
from semilog._backends.dask.graphs import Resident
from semilog._solve import solve_by

X, Y, THETA = make_problem(60, 6, density=0.6)
_, YS, THETAS = make_problem(60, 6, density=0.6, k=7)
ROWS = np.arange(60)


def blocks(array, rows=17):
    array = np.asanyarray(array)
    return da.from_array(array, chunks=(rows, *array.shape[1:]))


def csr_blocks(array, chunks):
    return da.from_array(array, chunks=chunks).map_blocks(sparse.csr_array)


def changed(array, place, value):
    array = np.array(array, float)
    array[place] = value
    return array


def assert_same_fit(result, expected):
    assert np.all(result.converged)
    assert_allclose(result.theta, expected.theta, rtol=1e-6, atol=1e-9)
    assert_allclose(result.loss, expected.loss, rtol=1e-10)
    assert_array_equal(result.n_omitted, expected.n_omitted)


@pytest.fixture
def round_trips(monkeypatch):
    questions, ask = [], Resident.ask
    monkeypatch.setattr(Resident, "ask", lambda *a: questions.append(a[1]) or ask(*a))
    return questions


@pytest.mark.parametrize("name", KNOWN_ANSWERS)
def test_known_answers(name):
    assert_known_answer(lambda X, **rest: semilog.solve(blocks(X, 1), **rest), name, 1e-7)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: (blocks(X, 60), Y), id="one"),
        pytest.param(lambda: (blocks(X, (1, 40, 19)), blocks(Y, 7)), id="uneven"),
        pytest.param(lambda: (blocks(X, (0, 30, 0, 30, 0)), blocks(Y, (9, 0, 51))), id="empty"),
        pytest.param(lambda: (da.from_array(X, (25, (2, 0, 1, 3))), Y), id="split by column"),
        pytest.param(lambda: (csr_blocks(X, ((20, 0, 40), 6)), Y), id="csr"),
        pytest.param(lambda: (csr_blocks(X, (25, 4)), blocks(Y)), id="csr split by column"),
        pytest.param(lambda: (blocks(X).map_blocks(sparse.coo_matrix), list(Y)), id="coo"),
        pytest.param(lambda: (blocks(np.asfortranarray(X), 3), Y), id="pooled in a tree"),
    ],
)
def test_any_chunks(make):
    assert_same_fit(semilog.solve(*make()), semilog.solve(X, Y))


def test_unknown_chunks_are_measured_without_changing_the_arrays():
    keep = (ROWS % 3 > 0) & (ROWS > 20)
    A, y, weights = (blocks(each)[blocks(keep)] for each in (X, Y, ROWS))
    expected = semilog.solve(X[keep], Y[keep], weights=ROWS[keep])
    assert_same_fit(semilog.solve(A, y, weights=weights), expected)
    assert np.isnan([A.shape[0], y.shape[0], weights.shape[0]]).all()


def test_narrow_types_and_masks():
    A, y = (10 * X).astype(np.int16), np.ma.array(Y.astype(np.float32), mask=ROWS % 9 == 0)
    result = semilog.solve(blocks(A), blocks(y, 11), invalid="omit")
    assert_same_fit(result, semilog.solve(A, y, invalid="omit"))


@pytest.mark.parametrize("route", [None, "interior", "lbfgs"])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_with_options(loss, route):
    options = draw_options(
        np.random.default_rng(list(f"{loss}{route}".encode())), X, Y, THETA, loss
    )
    lazy = {name: blocks(options[name], 23) for name in options.keys() & {"weights", "offset"}}
    problem = semilog.Problem(csr_blocks(X, (31, 6)), blocks(Y, 13), **options | lazy)
    assert_minimum(solve_by(route, problem), X, Y, **options)


@pytest.mark.parametrize("loss", ["squared", "linex"])
def test_the_size_of_y_is_that_of_all_blocks(loss):
    y = 1e-9 * Y * (ROWS >= 17)
    expected = solve_recording_warnings(X - 0.1, y, loss=loss, theta0=1e-9, max_iter=0)
    result = solve_recording_warnings(blocks(X - 0.1), y, loss=loss, theta0=1e-9, max_iter=0)
    assert_allclose(result.optimality, expected.optimality, rtol=1e-9)


def test_starts_that_need_relaxing():
    mu = X @ THETA
    y = mu * (1 + 0.01 * np.sin(ROWS))
    low, high = np.minimum(y, mu) * 0.9999, np.maximum(y, mu) * 1.0001
    result = semilog.solve(blocks(X), y, prediction_bounds=(blocks(low, 8), high))
    assert_minimum(result, X, y, prediction_bounds=(low, high))
    assert_same_fit(
        semilog.solve(blocks(X), 300 * Y, loss="linex"), semilog.solve(X, 300 * Y, loss="linex")
    )


@pytest.mark.parametrize("route", [None, "interior"])
@pytest.mark.parametrize("options", [{}, {"l2": 0.1, "l2_operator": np.diff(np.eye(200), 6, 0)}])
def test_banded_hessian(options, route):
    A = sparse.diags_array([1.0, 2, 1], offsets=[0, 1, 2], shape=(198, 200)).toarray()
    y = A @ np.random.default_rng(0).lognormal(size=200) + 0.1 * np.sin(np.arange(198))
    result = solve_by(route, semilog.Problem(csr_blocks(A, (70, 200)), y, l1=0.01, **options))
    assert result.converged
    assert_allclose(result.loss, semilog.solve(A, y, l1=0.01, **options).loss, rtol=1e-8)


def test_more_columns_than_rows():
    A, y, _ = make_problem(6, 50)
    assert_minimum(semilog.solve(blocks(A, 3), y, l1=0.1), A, y, l1=0.1)


def test_blocks_that_are_ignored_or_tiny():
    A = changed(changed(X, np.s_[:17], np.nan), np.s_[17:34], 1e-200)
    options = {"weights": ROWS >= 17, "offset": 0.1}
    assert_same_fit(semilog.solve(blocks(A), Y, **options), semilog.solve(A, Y, **options))
    nothing = solve_recording_warnings(blocks(X), Y, weights=0)
    assert nothing.status == semilog.Status.NO_DATA


ONES = np.ones(60)
FAULTS = {
    "negative X": (changed(X, ([20, 41, 59], 2), -1), Y, {}),
    "NaN in X": (changed(X, ([3, 40], 1), np.nan), Y, {"weights": ROWS != 3}),
    "tiny X": (X * 1e-200, Y, {}),
    "complex X": (X + 0j, Y, {}),
    "flat X": (Y, Y, {}),
    "no rows": (X[:0], Y[:0], {}),
    "short y": (X, Y[1:], {}),
    "huge y": (X, changed(Y, 50, 1e200), {}),
    "three causes": (changed(X, 55, 0), changed(changed(Y, np.s_[18::4], 0), 37, np.nan), {}),
    "held column": (changed(X, (44, np.s_[1:]), 0), Y, {"upper": changed(ONES[:6], 0, 0)}),
    "weights": (changed(X, 0, -1), Y, {"weights": changed(ONES, 40, -2)}),
    "scalar offset": (X, Y, {"offset": -1}),
    "short offset": (X, Y, {"offset": ONES[1:]}),
    "noise_floor": (X, Y, {"noise_floor": ONES, "loss": "squared"}),
    "lower": (X, Y, {"lower": 2, "upper": 1}),
    "no pair": (X, Y, {"prediction_bounds": 3}),
    "empty box": (X, Y, {"prediction_bounds": (0, changed(9 * ONES, 45, 0))}),
    "y outside box": (X, Y, {"prediction_bounds": (None, changed(9 * ONES, 45, 0.01))}),
    "conflict": (
        changed(X, 50, X[20]), changed(Y, [20, 50], [1, 2]),
        {"prediction_bounds": (changed(0 * ONES, 50, 1.9), changed(9 * ONES, 20, 1.1))},
    ),
    "batch y": (X, changed(YS, (40, 5), -1), {}),
    "batch weights": (X, YS, {"weights": changed(YS, (40, 5), -1)}),
    "batch box": (X, YS, {"prediction_bounds": (0, changed(9 + YS, (40, 5), 0))}),
    "batch X": (changed(X, (40, 2), np.inf), YS, {}),
    "batch total": (X, YS, {"total": changed(ONES[:7], 5, 9), "upper": 1}),
    "batch transposed": (X, YS.T, {}),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_errors_are_those_in_memory(name):
    A, y, options = FAULTS[name]
    with pytest.raises((TypeError, ValueError)) as expected:
        semilog.solve(A, y, **options)
    lazy = {key: blocks(value, 9) for key, value in options.items() if hasattr(value, "shape")}
    routes = [(blocks(A), y, options), (blocks(A), blocks(y, 25), options | lazy)]
    if y.ndim == 2:
        routes.append((A, da.from_array(y, (-1, 2)), options | lazy))
    for A, y, options in routes:
        for ask in [semilog.solve] + [semilog.Problem] * (name != "conflict"):
            with pytest.raises(expected.type) as found:
                ask(A, y, **options)
            assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("controls", [{}, {"progress": True}, {"callback": id}])
def test_solve_reads_y_once_and_reports_its_first_fault(controls):
    reads = []
    y = da.from_array(YS, (-1, 2)).map_blocks(lambda a: reads.append(a) or a, meta=YS[:0])
    assert_same_fit(semilog.solve(X, y, **controls), semilog.solve(X, YS))
    assert len(reads) == 4
    with pytest.raises(ValueError, match="of column 3 of y"):
        semilog.solve(X, da.from_array(changed(YS, (9, [3, 6]), 0), (-1, 2)), **controls)


def test_a_subclass_takes_dask_arrays():
    class Mine(semilog.Problem):
        def __init__(self, name, *arrays):
            super().__init__(*arrays)

    for X_given, y_given, y in (blocks(X), Y, Y), (X, da.from_array(YS, (-1, 2)), YS):
        problem = Mine("mine", X_given, y_given)
        result = problem.solve()
        assert_same_fit(result, semilog.solve(X, y))
        assert isinstance(problem.predict(result.theta), da.Array)


def test_chunks_that_are_not_as_declared():
    with pytest.raises(ValueError, match=r"begin in row 51 .* not what the arrays declare"):
        semilog.solve(blocks(X).map_blocks(lambda x: x[:, : len(x) // 2], dtype=float), Y)


@pytest.mark.parametrize("layout", ["rows", "rows of a batch", "columns"])
def test_derivatives_and_rows(layout):
    y, theta = (Y, THETA) if layout == "rows" else (YS, THETAS)
    y = changed(y, 30, np.nan)
    options = {"offset": 0.1, "noise_floor": 0.2 * ONES, "l2": 0.3, "invalid": "omit"}
    arrays = (X, da.from_array(y, (-1, 3))) if layout == "columns" else (blocks(X), y)
    problem, expected = semilog.Problem(*arrays, **options), semilog.Problem(X, y, **options)
    assert repr(problem) == repr(expected)
    for name in ("predict", "row_losses"):
        rows = getattr(problem, name)(theta)
        assert isinstance(rows, da.Array)
        assert_close(rows.compute(), getattr(expected, name)(theta))
    for space in ("theta", "log"):
        for name in ("loss", "gradient", "hessian"):
            assert_close(*(getattr(each, name)(theta, space) for each in (problem, expected)))
        assert_close(*(each.hessp(theta, theta**2, space) for each in (problem, expected)))
    assert np.all(problem.loss(-theta) == np.inf)
    assert_same_fit(pickle.loads(pickle.dumps(problem)).solve(), expected.solve())


@pytest.mark.parametrize("chunks", [(-1, 2), (25, 7), (-1, (3, 0, 4)), None])
def test_batches(chunks):
    options = {
        "weights": YS, "offset": 0.1 * ONES, "upper": 2 * THETAS, "lower": 0.1 * THETA,
        "total": THETAS.sum(axis=0), "l2": np.arange(7), "l2_operator": np.diff(np.eye(6), axis=0),
        "prediction_bounds": (None, 3 * YS), "theta0": THETAS,
    }  # fmt: skip
    arrays = (blocks(X), blocks(YS, 9)) if chunks is None else (X, da.from_array(YS, chunks))
    result = semilog.solve(*arrays, **options | {"weights": da.from_array(YS, (11, 4))})
    assert_same_fit(result, semilog.solve(X, YS, **options))


@pytest.mark.parametrize("convert", [sparse.csr_array, opaque, np.ndarray.tolist])
def test_columns_with_any_X(convert):
    assert_same_fit(semilog.solve(convert(X), da.from_array(YS, 30)), semilog.solve(X, YS))


def test_labels_are_matched_before_the_blocks_are_cut():
    frame, weights = pd.DataFrame(X, ROWS + 1, list("abcdef")), pd.Series(ROWS, ROWS + 1)[::-1]
    result = semilog.solve(blocks(X), pd.Series(Y, ROWS + 1), weights=weights)
    assert_same_fit(result, semilog.solve(X, Y, weights=ROWS))
    result = semilog.solve(frame, da.from_array(YS, (-1, 3)), weights=weights)
    assert_same_fit(result, semilog.solve(X, YS, weights=ROWS))
    assert result.names == list("abcdef")


def test_columns_warn_once_and_obey_the_controls(capsys):
    y = da.from_array(changed(YS, np.s_[:, [1, 6]], np.nan), (-1, 2))
    with pytest.warns(semilog.ConvergenceWarning, match="2 of 7 .* numbers 1, 6") as caught:
        semilog.solve(X, y, invalid="omit", progress=True)
    assert len(caught) == 1
    assert "7/7" in capsys.readouterr().err
    y, seen = da.from_array(YS, (-1, 2)), set()
    semilog.solve(X, y, callback=lambda progress: seen.add(progress.problem))
    assert seen == set(range(7))
    assert np.all(solve_recording_warnings(X, y, max_time=0).status == semilog.Status.MAX_TIME)
    assert semilog.solve(X, y[:, :0]).theta.shape == (6, 0)
    assert_same_fit(semilog.solve(X, y[:, 3]), semilog.solve(X, YS[:, 3]))


@pytest.mark.parametrize(
    ("route", "seed", "question"),
    [
        (None, 0, "hessian"),
        ("interior", 0, "hessian"),
        ("lbfgs", 0, "falls"),
        ("lbfgs", 1, "separable"),
    ],
)
def test_blocks_that_forget_everything_give_the_same_bits(
    monkeypatch, round_trips, route, seed, question
):
    A, y, _ = make_problem(40, 25, density=0.15, noise=3, seed=seed)
    start = 3 * semilog.solve(A, y).theta + 1e-3 if question == "falls" else None  # too high

    def solve():
        problem = semilog.Problem(csr_blocks(A, (20, 25)), y)
        return solve_by(route, problem, theta0=start)

    expected, answer = solve(), Block.answer
    monkeypatch.setattr(
        Block, "answer", lambda block, *a: answer(pickle.loads(pickle.dumps(block)), *a)
    )
    result = solve()
    assert result.converged
    assert_array_equal(result.history["loss"], expected.history["loss"])
    assert_array_equal(result.theta, expected.theta)
    assert result.gap == expected.gap
    assert any(f"'{question}'" in repr(trip) for trip in round_trips)


def test_one_round_trip_and_one_pass_for_each_iteration(monkeypatch, round_trips):
    passes, visit = [], Block._visit
    monkeypatch.setattr(Block, "_visit", lambda *a: passes.append(a) or visit(*a))
    result = semilog.solve(blocks(X, 30), Y)
    # Besides those: the checks, the linearised fit and the start.
    assert len(round_trips) <= result.n_iter + 3
    assert len(passes) == 2 * (len(round_trips) - 1)


def test_threads_share_a_problem():
    problem = semilog.Problem(blocks(X), Y, n_threads=2)

    def solve(start):
        return problem.solve(theta0=start).theta

    starts = [0.1, 0.3, 1, 3]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(solve, starts)), list(map(solve, starts)))


def test_dask_is_imported_only_for_a_dask_array():
    code = "import sys, semilog; semilog.solve([[1]], [[2]]); print('dask' in sys.modules)"
    assert run_python("-c", code).strip() == "False"


class TestCluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        with (
            dask.config.set({"distributed.scheduler.http.routes": []}),
            LocalCluster(
                n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1",
                dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            ) as cluster,
            Client(cluster) as client,
        ):  # fmt: skip
            yield client

    def test_blocks_stay_on_the_workers(self, client):
        problem = semilog.Problem(csr_blocks(X, (3, 6)), blocks(Y), weights=ROWS)
        result = problem.solve()
        assert_same_fit(result, semilog.solve(X, Y, weights=ROWS))
        assert_close(problem.predict(result.theta).compute(), X @ result.theta)
        held = client.who_has(client.futures_of(problem._backend.rows.blocks.items))
        assert len(held) == 20
        assert all(held.values())

    def test_unknown_chunks(self, client):
        keep = blocks(ROWS % 3 > 0)
        result = semilog.solve(blocks(X)[keep], blocks(Y)[keep], loss="squared")
        assert_same_fit(result, semilog.solve(X, Y, weights=ROWS % 3 > 0, loss="squared"))

    def test_errors_and_columns(self, client):
        with pytest.raises(ValueError, match="in row 41, column 2"):
            semilog.solve(blocks(changed(X, (41, 2), -1)), Y)
        for progress in (False, True):
            result = semilog.solve(X, da.from_array(YS, (-1, 2)), progress=progress)
            assert_same_fit(result, semilog.solve(X, YS))

    def test_a_long_frame_whose_columns_arrive_unaligned(self, client):
        A, ys, _ = make_problem(5001, 5, k=2)
        found = semilog.solve(pd.DataFrame(dict(enumerate(A.T))), da.from_array(ys, (-1, 1)))
        assert_allclose(found.theta, semilog.solve(A, ys).theta, rtol=1e-6, atol=1e-9)

    def test_a_worker_killed_mid_solve(self, client):
        rng = da.random.default_rng(0)
        A = rng.random((4000, 8), chunks=(500, 8))
        y = A.sum(axis=1) * rng.lognormal(0, 0.5, 4000, chunks=700)
        with dask.config.set(scheduler="sync"):
            expected = semilog.solve(A, y)
        problem, killed = semilog.Problem(A, y), []

        def kill(progress):
            if progress.n_iter == 1:
                held = client.who_has(client.futures_of(problem._backend.rows.blocks.items))
                worker = next(iter(held.values()))[0]
                killed.append(client.run(os.getpid, workers=[worker])[worker])
                os.kill(killed[0], signal.SIGKILL)

        result = problem.solve(callback=kill)
        assert result.converged
        assert result.n_iter > 1
        assert killed[0] not in client.run(os.getpid).values()
        assert_array_equal(result.theta, expected.theta)
        client.wait_for_workers(2)  # so that the cluster does not close while one is starting
