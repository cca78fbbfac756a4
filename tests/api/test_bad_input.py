"""Input that must be refused with a clear error, and rows that must be left out."""

import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from solver_helpers import (
    LOSSES,
    THETA4,
    X4,
    Y4,
    assert_mentions,
    assert_minimum,
    dense_and_sparse,
    isolated,
    make_problem,
)

import semilog
from semilog import losses, reference
from semilog.losses._smooth import BY_NAME
from semilog.sklearn import LeastRectanglesRegressor


def spoiled(kind):
    """Return a problem in which no θ can fit rows 17 and 23."""
    X, y, _ = make_problem()
    if kind == "zero row of X":
        X[[17, 23]] = 0
    elif kind == "masked":
        y = np.ma.masked_where(np.isin(np.arange(40), [17, 23]), y)
    else:
        y[[17, 23]] = kind
    return X, y


bad_rows = pytest.mark.parametrize("kind", [0, -1, np.nan, np.inf, "masked", "zero row of X"])


@dense_and_sparse
@bad_rows
def test_bad_rows_are_named_with_the_remedy(kind, convert):
    X, y = spoiled(kind)
    with pytest.raises(ValueError) as error:
        semilog.solve(convert(X), y)
    assert_mentions(error.value, 17, 23, "invalid")


@dense_and_sparse
@bad_rows
def test_omit_fits_the_other_rows(kind, convert):
    X, y = spoiled(kind)
    result = semilog.solve(convert(X), y, invalid="omit")
    assert result.n_omitted == 2
    assert_minimum(result, np.delete(X, [17, 23], axis=0), np.delete(np.asarray(y), [17, 23]))


def test_zeros_in_y():
    with pytest.raises(ValueError) as error:
        semilog.solve(X4, [3, 0, 0, 2])
    assert_mentions(error.value, 1, 2, "y", "invalid", "noise_floor")
    result = semilog.solve(X4, [3, 0, 0, 2], invalid="omit")
    assert_minimum(result, X4[[0, 3]], [3, 2])


def test_bounds_can_force_a_row_out_of_the_domain():
    with pytest.raises(ValueError) as error:
        semilog.solve(X4[::-1], Y4[::-1], upper=[0, np.inf])
    assert_mentions(error.value, 3, "invalid")


@pytest.mark.parametrize(
    "options", [{"offset": 1}, {"noise_floor": 1}, {"loss": "squared"}], ids=str
)
def test_a_zero_row_is_valid_where_its_loss_is_finite(options):
    X, y = spoiled("zero row of X")
    assert_minimum(semilog.solve(X, y, **options), X, y, **options)


def test_no_usable_row():
    with pytest.warns(semilog.ConvergenceWarning):
        result = semilog.solve(X4, np.zeros(4), invalid="omit")
    assert np.isnan(result.theta).all()
    assert (result.status, result.converged) == (semilog.Status.NO_DATA, False)


@dense_and_sparse
@pytest.mark.parametrize("columns", [[0, 1], [0, 1, 1]], ids=["unique", "not unique"])
def test_weight_zero_deletes_a_row_whatever_it_holds(columns, convert):
    wild = [[np.nan, 1], [1e300, 1e-300], [-5, np.inf], [1e9, 1]]
    X, y = np.vstack([wild, X4])[:, columns], [1, np.nan, -3, 1e-200, *Y4]
    result = semilog.solve(convert(X), y, weights=[0] * 4 + [1] * 4)
    assert_minimum(result, X[4:], Y4)
    assert_allclose(X[4:] @ result.theta, X4 @ THETA4, rtol=1e-7)


@dense_and_sparse
@pytest.mark.parametrize("invalid", ["raise", "omit"])
@pytest.mark.parametrize("entry", [np.nan, np.inf, -0.01])
@pytest.mark.parametrize("loss", LOSSES)
def test_bad_entries_of_x(loss, entry, invalid, convert):
    X, y, _ = make_problem()
    X[17, 3] = entry
    if entry < 0 and BY_NAME[loss].signed_matrix:
        assert_minimum(semilog.solve(convert(X), y, loss=loss, invalid=invalid), X, y, loss=loss)
        return
    if np.isnan(entry) and invalid == "omit":
        result = semilog.solve(convert(X), y, loss=loss, invalid=invalid)
        assert result.n_omitted == 1
        assert_minimum(result, np.delete(X, 17, axis=0), np.delete(y, 17), loss=loss)
        return
    with pytest.raises(ValueError) as error:
        semilog.solve(convert(X), y, loss=loss, invalid=invalid)
    assert_mentions(error.value, "X", 17)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("X", {"X": np.ones((0, 3)), "y": []}),
        ("X", {"X": np.ones((3, 0)), "y": [1, 2, 3]}),
        ("X", {"X": np.ones((4, 2, 2))}),
        ("X", {"X": X4 + 1j}),
        ("X", {"X": sparse.csr_array(X4 + 1j)}),
        ("X", {"X": [["a", "b"]] * 4}),
        ("X", {"X": [[1, 2], [3], [4, 5], [6, 7]]}),
        ("X", {"X": None}),
        ("y", {"y": Y4[:3]}),
        ("y", {"y": np.ones((4, 2, 2))}),
        ("y", {"y": Y4 + 1j}),
        ("y", {"y": list("abcd")}),
        ("weights", {"weights": [1, 2, 3]}),
        ("weights", {"weights": [1, -1, 1, 1]}),
        ("weights", {"weights": [1, np.nan, 1, 1]}),
        ("weights", {"weights": [1, np.inf, 1, 1]}),
        ("prediction_bounds", {"prediction_bounds": {0, 9}}),
        ("prediction_bounds", {"prediction_bounds": iter([0, 9])}),
        ("loss", {"loss": "rectangles"}),
        ("invalid", {"invalid": "ignore"}),
        ("n_threads", {"n_threads": 0}),
        ("theta0", {"theta0": [1, 2, 3]}),
        ("theta0", {"theta0": [1, np.nan]}),
        ("method", {"method": "simplex"}),
        ("tol", {"tol": -1}),
        ("tol", {"tol": np.nan}),
        ("max_iter", {"max_iter": -1}),
        ("max_time", {"max_time": -1}),
        ("callback", {"callback": 3}),
        ("wieghts", {"wieghts": 1}),
    ],
)
def test_malformed_arguments_are_named(name, arguments):
    with pytest.raises((ValueError, TypeError)) as error:
        semilog.solve(**{"X": X4, "y": Y4, **arguments})
    assert_mentions(error.value, name)


@pytest.mark.parametrize("parent", [losses.SmoothLoss, *map(type, BY_NAME.values())])
def test_subclass_of_a_loss_is_refused(parent):
    class Robust(parent):
        name = "squared"

        def __call__(self, truth, action):
            return np.abs(np.subtract(action, truth))

    for call in [
        lambda loss: semilog.solve(X4, Y4, loss=loss),
        lambda loss: semilog.Problem(da.from_array(X4), Y4, loss=loss),
        lambda loss: semilog.solve_many([(X4, Y4)], loss=loss),
        lambda loss: LeastRectanglesRegressor(loss=loss).fit(X4, Y4),
        lambda loss: reference.solve(X4, Y4, loss=loss),
    ]:
        with pytest.raises(TypeError, match="Robust, a subclass"):
            call(Robust())


LOW, SIGNED = [2, 0, 6, 5], [2, -1, 6, 5]
REMEDIES = {  # the arguments, what must be said in this order, and what must not
    "zero": ({"y": LOW}, "noise_floor.*additive noise divided.*'poisson'.*'omit' only", "squared"),
    "negative": ({"y": SIGNED}, "noise_floor.*'squared'.*'omit' only", "poisson"),
    "low floor": ({"y": SIGNED, "noise_floor": 0.5}, "Raise noise_floor.*'omit' only", "poisson"),
    "negative count": ({"y": SIGNED, "loss": "poisson"}, "offset.*'omit' only", "'poisson'|floor"),
    "outside its box": ({"prediction_bounds": (0, 5.5)}, "Widen.*'omit' only", "floor"),
    "conflict": ({"prediction_bounds": (Y4 - 0.1, Y4 + 0.1)}, "Widen", "weight"),
    "missing y": ({"y": [2, np.nan, 6, 5]}, "missing.*'omit'", "floor|offset"),
    "empty row": ({"X": X4 * [0, 1]}, "Add a column.*offset.*'omit'", "floor"),
    "missing X": ({"X": np.where(X4 == 2, np.nan, X4)}, "'omit'", "weight"),
    "missing weight": ({"weights": [1, np.nan, 1, 1]}, r"weights\[1\].*'omit'", "floor"),
    "infinite weight": ({"weights": [1, np.inf, 1, 1]}, "finite", "omit"),
    "weight from y": ({"y": LOW, "weights": [1, np.inf, 1, 1]}, "y is outside", "weights"),
    "centred X": ({"X": X4 - X4.mean(axis=0)}, "centred.*'squared'", "(?i)clip|weight"),
    "complex X": ({"X": X4 + 1j}, "imaginary rows", "float"),
    "complex CSR": ({"X": sparse.csr_array(X4 + 1j)}, "imaginary rows", "float"),
    "complex frame": ({"X": pd.DataFrame(X4 + 1j)}, "imaginary rows", "float"),
    "complex objects": ({"y": [None, *np.complex64(Y4[1:])]}, "imaginary rows", "float"),
    "dates": ({"y": Y4.astype("M8[D]")}, "starting date", "float"),
    "categories": ({"X": pd.DataFrame(X4, dtype="category")}, "indicator", "float"),
    "penalty": ({"l2": 1, "l2_operator": [[1, np.nan]]}, "finite", "weight|omit"),
}  # fmt: skip


@pytest.mark.parametrize(("arguments", "said", "unsaid"), REMEDIES.values(), ids=REMEDIES)
def test_remedies_suit_the_fault(arguments, said, unsaid):
    with pytest.raises((TypeError, ValueError), match=said) as error:
        semilog.solve(**{"X": X4, "y": Y4} | arguments)
    assert not re.search(unsaid, str(error.value))
    assert str(error.value).count("omit") <= 1


@isolated
def test_corrupt_csr_is_refused_without_a_crash():
    damage = [("indices", 1, 2), ("indices", 1, -1), ("indices", 1, 2**30)]
    damage += [("indptr", 2, 0), ("indptr", 2, 2**30), ("indptr", -1, 2**30), ("indptr", 0, -3)]
    for index_type in (np.int32, np.int64):
        for field, place, value in damage:
            X = sparse.csr_array(X4)
            X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
            getattr(X, field)[place] = value
            with pytest.raises(ValueError, match=r"\bX\b"):
                semilog.solve(X, Y4)
