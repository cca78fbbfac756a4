"""pandas and Polars objects as arguments."""

import pickle
import tracemalloc
from datetime import date
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from solver_helpers import make_problem, run_python

import semilog

X, Y, THETA = make_problem(12, 3, density=0.6)
NAMES, ROWS = ["coal", "gas", "wind"], list("abcdefghijkl")
FRAME, SERIES = pd.DataFrame(X, ROWS, NAMES), pd.Series(Y, ROWS)
TARGETS = pd.DataFrame({"day": Y, "night": Y[::-1]}, ROWS)
RAMP = np.linspace(0.1, 0.6, 12)


def assert_same_fit(found, expected):
    assert np.all(found.converged)
    assert_allclose(found.theta, expected.theta, rtol=1e-6)
    assert_allclose(found.loss, expected.loss, rtol=1e-9)


def typed(dtype):
    def convert(frame):
        if "pyarrow" in str(dtype):
            pytest.importorskip("pyarrow")
        return frame.astype(dtype)

    return convert


def to_polars(frame):
    return pl.DataFrame(frame.to_dict("list"), nan_to_null=True).fill_nan(None)


KINDS = {
    "numpy": typed(float),
    "nullable": typed("Float64"),
    "arrow": typed("float64[pyarrow]"),
    "object": lambda frame: frame.astype(object).where(frame.notna(), pd.NA),
    "decimal": lambda frame: frame.map(Decimal, na_action="ignore").where(frame.notna(), None),
    "sparse": typed(pd.SparseDtype(float, 0.0)),
    "sparse, filled with NaN": typed(pd.SparseDtype(float)),
    "sparse, filled with an entry": typed(pd.SparseDtype(float, X[0, 0])),
    "one sparse column": typed({"gas": pd.SparseDtype(float, 0.0), "wind": "Float64"}),
    "one dense column": typed(
        {"coal": "Float64", **dict.fromkeys(NAMES[1:], pd.SparseDtype(float, 0.0))}
    ),
    "polars": to_polars,
}
every_kind = pytest.mark.parametrize("convert", KINDS.values(), ids=KINDS)


@every_kind
def test_frame_fits_as_its_numbers_do(convert):
    frame = convert(FRAME)
    before = repr(frame), list(frame.dtypes)
    result = semilog.solve(frame, Y)
    assert_same_fit(result, semilog.solve(X, Y))
    assert result.names == NAMES
    assert "'coal', 'gas', 'wind'" in repr(result)
    assert (repr(frame), list(frame.dtypes)) == before


@every_kind
@pytest.mark.parametrize("column", ["coal", "gas"])
def test_missing_entry_behaves_as_nan(convert, column):
    holed = FRAME.copy()
    holed.loc["e", column] = np.nan
    with pytest.raises(ValueError, match=rf"nan, in row 4, column \d \('{column}'\)"):
        semilog.solve(convert(holed), Y)
    weights = np.arange(12) != 4
    assert_same_fit(
        semilog.solve(convert(holed), Y, weights=weights), semilog.solve(X, Y, weights=weights)
    )


@every_kind
def test_missing_observation_behaves_as_nan(convert):
    holed = np.where(np.arange(12) == 4, np.nan, Y)
    frame = convert(pd.DataFrame(dict.fromkeys(NAMES, holed)))
    with pytest.raises(ValueError, match="in row 4, y is missing"):
        semilog.solve(X, frame["gas"])
    expected = semilog.solve(X, holed, invalid="omit")
    assert_same_fit(semilog.solve(X, frame["gas"], invalid="omit"), expected)
    batch = semilog.solve(X, frame, invalid="omit")
    assert_allclose(batch.theta.T, [expected.theta] * 3, rtol=1e-6)


@pytest.mark.parametrize("library", ["pandas", "arrow", "polars"])
def test_integers_booleans_and_decimals(library):
    columns = {"n": [1, 2, 3, None], "flag": [True, False, True, None]}
    columns["price"] = [Decimal("0.5"), Decimal("2.5"), Decimal("1.0"), None]
    if library == "arrow":
        frame = pytest.importorskip("pyarrow").table(columns).to_pandas(types_mapper=pd.ArrowDtype)
    else:
        frame = pd.DataFrame(columns).convert_dtypes()
    frame = pl.DataFrame(columns) if library == "polars" else frame
    problem = semilog.Problem(frame, [1, 2, 3, 4], weights=[1, 1, 1, 0])
    assert_allclose(problem.predict([1, 10, 100])[:3], [61, 252, 113])


def test_sparse_frame_stays_sparse():
    dummies = pd.get_dummies(pd.Series(np.arange(600) % 50), sparse=True).assign(size=1.5)
    matrix = semilog.Problem(dummies, np.ones(600))._model.matrix
    assert matrix.data.size == 1200


@pytest.mark.parametrize("wrap", [lambda A: pd.DataFrame(A, copy=False), pl.from_numpy])
def test_one_block_of_floats_is_used_in_place(wrap):
    frame = wrap(np.asfortranarray(X))
    assert np.shares_memory(semilog.Problem(frame, Y)._model.matrix.array, frame.to_numpy())


@pytest.mark.parametrize("shape", [(5000, 3), (5000, 300)], ids=str)
@pytest.mark.parametrize("make", [partial(pd.DataFrame, copy=False), pl.DataFrame])
def test_long_columns_are_used_where_they_lie(make, shape):
    X, y, theta = make_problem(*shape, density=0.6)
    frame = make({f"c{j}": column.copy() for j, column in enumerate(X.T)})
    tracemalloc.start()
    problem = semilog.Problem(frame, y)
    used = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert used < X.nbytes / 10 + 400_000
    assert_allclose(problem.hessian(theta), semilog.Problem(X, y).hessian(theta), rtol=1e-12)
    assert_same_fit(problem.solve(), semilog.solve(X, y))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_long_columns_of_mixed_types_with_a_missing_value(library):
    X, y, _ = make_problem(5000, 3)
    X[:, 1], weights = np.arange(5000) % 4, np.arange(5000) != 7
    columns = {
        "a": X[:, 0],
        "b": X[:, 1].astype(int),
        "c": np.where(weights, X[:, 2], None).tolist(),
    }
    frame = pl.DataFrame(columns) if library == "polars" else pd.DataFrame(columns).convert_dtypes()
    with pytest.raises(ValueError, match=r"row 7, column 2 \('c'\)"):
        semilog.solve(frame, y)
    assert_same_fit(semilog.solve(frame, y, weights=weights), semilog.solve(X, y, weights=weights))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["1"] * 12),
        pd.Series([1.0] * 11 + ["2"], dtype=object),
        pd.Series([1] * 12, dtype="category"),
        pd.Series(pd.date_range("2020", periods=12)),
        pd.Series(pd.to_timedelta(range(12))),
        pd.Series([1j] * 12),
        pl.Series(["1"] * 12),
        pl.Series(["1"] * 12, dtype=pl.Categorical),
        pl.Series([date(2020, 1, 1)] * 12),
        pl.Series([[1.0]] * 12),
    ],
    ids=lambda column: str(column.dtype),
)
def test_other_columns_are_refused_by_name(column):
    library = pd if isinstance(column, pd.Series) else pl
    with pytest.raises(TypeError, match="X must hold real numbers, but its column 'site'"):
        semilog.solve(library.DataFrame({"coal": Y, "site": column}), Y)
    with pytest.raises(TypeError, match="weights must hold real numbers"):
        semilog.solve(X, Y, weights=column)


def test_odd_frames():
    with pytest.raises(TypeError, match=r"X\.collect\(\)"):
        semilog.solve(to_polars(FRAME).lazy(), Y)
    with pytest.raises(TypeError, match=r"weights\.collect\(\)"):
        semilog.solve(X, Y, weights=to_polars(FRAME).lazy())
    for empty in FRAME[[]], FRAME[:0], pl.DataFrame():
        with pytest.raises(ValueError, match="at least one row and one column"):
            semilog.solve(empty, Y)
    with pytest.raises(TypeError, match="must be a pair"):
        semilog.solve(X, Y, prediction_bounds=pd.DataFrame({0: Y / 2, 9: Y * 2}))


def test_series_as_x_is_one_column():
    for series in SERIES.rename("size"), pl.Series("size", Y):
        result = semilog.solve(series, 2 * Y)
        assert result.names == ["size"]
        assert_allclose(result.theta, [2])


@pytest.mark.parametrize(
    "index",
    [
        ROWS,
        range(1, 13),
        [*range(11), np.nan],
        pd.date_range("2020", periods=12),
        pd.MultiIndex.from_product([[1, 2, 3], list("abcd")]),
    ],
    ids=["text", "range", "missing", "dates", "levels"],
)
def test_rows_in_another_order_are_aligned(index):
    y = pd.Series(Y, index).sample(frac=1, random_state=0)
    assert_same_fit(semilog.solve(pd.DataFrame(X, index), y), semilog.solve(X, Y))


@pytest.mark.parametrize("default", [pd.RangeIndex(12), pd.Index(list(range(12)))], ids=repr)
def test_labels_that_count_from_zero_settle_no_order(default):
    shuffled = np.random.default_rng(0).permutation(12)
    for rows, others in (default, shuffled), (shuffled, default):
        with pytest.raises(ValueError, match=r"merely count from 0.*to_numpy"):
            semilog.solve(pd.DataFrame(X, rows), pd.Series(Y, others))
        with pytest.raises(ValueError, match="merely count from 0"):
            semilog.solve(X, pd.Series(Y, rows), weights=pd.Series(RAMP, others))
    with pytest.raises(ValueError, match="merely count from 0"):
        semilog.solve(pd.DataFrame(X), Y, upper=pd.Series(THETA, [2, 0, 1]))
    assert_same_fit(semilog.solve(pd.DataFrame(X, default), pd.Series(Y)), semilog.solve(X, Y))


def test_a_list_of_series_is_a_frame():
    rows = [row for _, row in FRAME.iterrows()]
    result = semilog.solve(rows, Y, upper=pd.Series(THETA, NAMES)[::-1])
    assert_same_fit(result, semilog.solve(X, Y, upper=THETA))
    assert result.names == NAMES
    rows[5] = rows[5][::-1]
    with pytest.raises(ValueError, match=r"labels of X\[5\] disagree"):
        semilog.solve(rows, Y)


@pytest.mark.parametrize("matrix", [FRAME, X, sparse.csr_array(X), to_polars(FRAME)])
@pytest.mark.parametrize("name", ["weights", "noise_floor", "offset", "prediction_bounds"])
def test_row_options_are_aligned(matrix, name):
    plain, labelled = RAMP, pd.Series(RAMP, ROWS)[::-1]
    if name == "prediction_bounds":
        plain, labelled = (RAMP * Y, 9), (pd.Series(RAMP * Y, ROWS)[::-1], 9)
    assert_same_fit(
        semilog.solve(matrix, SERIES, **{name: labelled}), semilog.solve(X, Y, **{name: plain})
    )


@pytest.mark.parametrize("frame", [FRAME, to_polars(FRAME)], ids=["pandas", "polars"])
@pytest.mark.parametrize("name", ["lower", "upper", "l1", "prior", "prior_weight"])
def test_column_options_are_aligned(frame, name):
    values = THETA * [0.5, 1, 2]
    base = {"prior": 1, "prior_weight": 1} if "prior" in name else {}
    assert_same_fit(
        semilog.solve(frame, Y, **base | {name: pd.Series(values, NAMES)[::-1]}),
        semilog.solve(X, Y, **base | {name: values}),
    )


@pytest.mark.parametrize("library", [pd, pl])
def test_penalty_matrix_is_aligned(library):
    penalty = library.DataFrame({"wind": [1], "coal": [-2], "gas": [0]})
    assert_same_fit(
        semilog.solve(to_polars(FRAME), Y, l2=3, l2_operator=penalty),
        semilog.solve(X, Y, l2=3, l2_operator=[[-2, 0, 1]]),
    )


def test_arguments_of_methods_are_aligned():
    problem, plain = pickle.loads(pickle.dumps(semilog.Problem(FRAME, Y))), semilog.Problem(X, Y)
    theta = pd.Series(THETA, NAMES)[::-1]
    assert_allclose(problem.predict(theta), X @ THETA)
    assert_allclose(problem.hessp(theta, 2 * theta), plain.hessp(THETA, 2 * THETA))
    starts = [
        each.solve(theta0=start).history["loss"][0]
        for each, start in [(problem, theta), (plain, THETA)]
    ]
    assert_allclose(*starts)
    with pytest.raises(ValueError, match="theta lacks 'coal'"):
        problem.loss(pd.Series(THETA))
    for labels in NAMES, ROWS[:3]:  # without names there is nothing to match, or to remember
        assert_allclose(plain.predict(pd.Series(THETA, labels)), X @ THETA)


def test_targets_are_named_and_aligned():
    weights, total = np.c_[RAMP, RAMP[::-1]], [1.0, 2.0]
    result = semilog.solve(
        FRAME,
        TARGETS[::-1],
        weights=pd.DataFrame(weights, ROWS, TARGETS.columns).iloc[::-1, ::-1],
        total=pd.Series(total, TARGETS.columns)[::-1],
    )
    assert_same_fit(result, semilog.solve(X, TARGETS.to_numpy(), weights=weights, total=total))
    assert result.targets == ["day", "night"]
    assert "targets: ['day', 'night']" in repr(result)
    assert semilog.solve(FRAME, SERIES).targets is None
    single, batch = semilog.solve_many([(FRAME, SERIES), (X, to_polars(TARGETS))])
    assert (single.names, batch.names, batch.targets) == (NAMES, None, ["day", "night"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": SERIES.rename({"c": "z"})}, "position 2 is 'c' in X but 'z' in y. y lacks 'c'"),
        ({"y": pd.Series(Y)}, "position 0 is 'a' in X but 0 in y"),
        ({"y": SERIES[:-1]}, "X has 12 and y has 11. y lacks 'l'"),
        ({"X": FRAME[1:]}, "X lacks 'a'"),
        ({"y": SERIES.rename({"c": "a"})}, "Repeated labels"),
        ({"y": SERIES.set_axis([ROWS, ROWS])}, "y lacks 'a'"),
        ({"lower": pd.Series(0, ["coal", "oil", "wind"])}, "columns of X.*lower lacks 'gas'"),
        ({"y": TARGETS, "weights": TARGETS.add_prefix("w")}, "weights lacks 'day'"),
        ({"y": to_polars(TARGETS), "offset": to_polars(FRAME)}, "offset lacks 'day'"),
        ({"y": SERIES[::-1], "weights": RAMP}, "weights has no labels"),
        ({"y": SERIES[::-1], "prediction_bounds": (0, 2 * Y)}, "prediction_bounds has no labels"),
        ({"X": X, "y": Y, "weights": SERIES, "offset": SERIES[::-1]}, "X has no labels"),
    ],
)
def test_other_disagreements_are_refused(arguments, message):
    with pytest.raises(ValueError, match=f"{message}.*reindex.*to_numpy"):
        semilog.solve(**{"X": FRAME, "y": SERIES} | arguments)


def test_equal_repeated_labels_pair_by_position():
    index = [0, 1] * 6
    result = semilog.solve(pd.DataFrame(X, index), pd.Series(Y, index))
    assert_array_equal(result.theta, semilog.solve(X, Y).theta)


def test_errors_show_labels():
    y = TARGETS.set_axis(np.arange(2000, 2012))
    y.loc[2003, "night"] = 0
    with pytest.raises(ValueError, match=r"column 1 \('night'\) of y.*row 3 \(2003\),"):
        semilog.solve(X, y)


def test_no_library_is_imported_unasked():
    code = """if True:
        import sys, semilog
        semilog.solve([[1.0], [2.0]], [1, 2], weights=[1, 2], theta0=[1])
        assert not {"pandas", "polars", "sklearn"} & sys.modules.keys()
        import polars as pl
        semilog.solve(pl.DataFrame({"a": [1, 2]}), pl.Series([1, 2]))
        print("pandas" in sys.modules)
    """
    assert run_python("-c", code).strip() == "False"
