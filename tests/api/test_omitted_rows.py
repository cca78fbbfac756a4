"""Which rows count: ``invalid="omit"`` and weight 0, in memory, in Dask and in the reference."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from solver_helpers import make_problem

import semilog
from semilog import reference, stats
from semilog.sklearn import LeastRectanglesRegressor

X, YS, _ = make_problem(12, 3, k=2)
Y, ROWS = YS[:, 0], np.arange(12)
LAYOUTS = {
    "dense": lambda X, y: (X, y),
    "csr": lambda X, y: (sparse.csr_array(X), y),
    "wrapped": lambda X, y: (aslinearoperator(np.array(X)), y),
    "dask X": lambda X, y: (da.from_array(X, (5, 3)), y),
    "dask y": lambda X, y: (X, da.from_array(y, (5, 1)[: y.ndim])),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
FROM_Y = {
    "weights": lambda y: 1 / y,
    "noise_floor": lambda y: 0.1 * y,
    "offset": lambda y: 0.1 * y,
    "prediction_bounds": lambda y: (y / 3, 3 * y),
}


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    array.flags.writeable = False
    return array


def assert_fits_without(result, name, gone):
    """`gone` holds the rows that each column of YS has lost."""
    assert_array_equal(result.n_omitted, list(map(len, gone)))
    for k, rows in enumerate(gone):
        y = np.delete(YS[:, k], rows)
        expected = semilog.solve(np.delete(X, rows, axis=0), y, **{name: FROM_Y[name](y)})
        assert_allclose(result.theta[:, k], expected.theta, rtol=1e-6)


@every_layout
@pytest.mark.parametrize("name", FROM_Y)
def test_an_option_computed_from_an_invalid_y(name, layout):
    y = changed(YS, ([1, 3, 7, 11], [0, 0, 0, 1]), [np.nan, 0, -1, np.nan])
    with np.errstate(divide="ignore"):
        options = {name: FROM_Y[name](y)}
    result = semilog.solve(*layout(X, y), invalid="omit", **options)
    assert_fits_without(result, name, [[1, 3, 7], [11]])
    with pytest.raises(ValueError, match="3 of the 12 rows of column 0 of y cannot be fitted"):
        semilog.solve(*layout(X, y), **options)


@every_layout
@pytest.mark.parametrize("name", FROM_Y)
def test_nan_in_x_or_in_an_option(name, layout):
    holed = changed(X, 8, [np.nan, np.inf, -1])
    options = {name: FROM_Y[name](changed(YS, (6, 1), np.nan)), "invalid": "omit"}
    problem = semilog.Problem(*layout(holed, changed(YS, [], 0)), **options)
    result = problem.solve()
    assert_fits_without(result, name, [[8], [6, 8]])
    assert_array_equal(np.isnan(np.asarray(problem.predict(result.theta))[:, 0]), ROWS == 8)
    assert_allclose(np.asarray(problem.row_losses(result.theta)).sum(axis=0), result.loss)
    options[name] = FROM_Y[name](changed(YS[:, 1], 6, np.nan))
    twin = reference.solve(holed, YS[:, 1], **options)
    assert_allclose(result.theta[:, 1], twin.theta, rtol=1e-6)


@every_layout
def test_one_weight_for_all_problems(layout):
    weights = changed(np.ones(12), [2, 9], [np.nan, 0])
    result = semilog.solve(*layout(changed(X, 9, np.nan), YS), weights=weights, invalid="omit")
    assert_array_equal(result.n_omitted, [1, 1])  # a row of weight 0 was never there
    assert_allclose(result.theta, semilog.solve(X, YS, weights=weights == 1).theta, rtol=1e-6)


@every_layout
def test_wild_entries_matter_only_in_a_row_that_counts(layout):
    wild = changed(X, 7, [1, np.inf, -1])
    with pytest.raises(ValueError, match="row 7, column 1"):
        semilog.solve(*layout(wild, changed(YS, (7, 0), 0)), invalid="omit")
    y = changed(YS, 7, 0)
    result = semilog.solve(*layout(wild, y), invalid="omit")
    assert_allclose(result.theta, semilog.solve(X, y, invalid="omit").theta, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": changed(Y, 4, np.inf)},
        {"weights": changed(Y, 4, -1)},
        {"noise_floor": changed(Y, 4, -9)},
        {"noise_floor": changed(Y, 4, np.inf)},
        {"noise_floor": np.nan},
        {"prediction_bounds": (2 * Y, Y / 2)},
        {"prediction_bounds": (0, np.nan)},
        {"upper": [1, np.nan, 1]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_omit_excuses_no_other_mistake(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        semilog.solve(X, Y, invalid="omit", **options)


def test_what_builds_on_a_problem_omits_the_same_rows():
    holed, weights = changed(X, (8, 0), np.nan), changed(Y, 2, np.nan)
    kept = np.isin(ROWS, [2, 8], invert=True)
    problem = semilog.Problem(holed, Y, weights=weights, offset=weights / 9, invalid="omit")
    smaller = semilog.Problem(X[kept], Y[kept], weights=Y[kept], offset=Y[kept] / 9)
    problem = pickle.loads(pickle.dumps(problem))
    assert_allclose(*(stats.infer(p, p.solve()).stderr for p in (problem, smaller)), rtol=1e-5)
    model = LeastRectanglesRegressor(invalid="omit").fit(holed, Y + 1, weights)
    expected = LeastRectanglesRegressor().fit(X[kept], Y[kept] + 1, Y[kept])
    assert_allclose(model.result_.theta, expected.result_.theta, rtol=1e-6)
    assert model.result_.n_omitted == 2


def test_bootstrap_with_an_omitted_row_that_has_bounds():
    bounds = Y / 3, 3 * Y
    problem = semilog.Problem(changed(X, 4, 0), Y, prediction_bounds=bounds, invalid="omit")
    inference = stats.infer(problem, problem.solve(), method="bootstrap", n_resamples=40, rng=0)
    assert (inference.stderr > 0).all()


@every_layout
@pytest.mark.parametrize("invalid", ["raise", "omit"])
@pytest.mark.parametrize("bounds", [(0, 9), (0.01, np.inf), (None, 3 * YS)], ids=["b", "a", "rows"])
def test_weight_zero_does_not_lift_a_bound(bounds, invalid, layout):
    options = {"weights": changed(YS, (7, 1), 0), "prediction_bounds": bounds, "invalid": invalid}
    with pytest.raises(ValueError, match="Row 7 has weight 0, which would lift"):
        semilog.solve(*layout(X, YS), **options)


@pytest.mark.parametrize("solve", [semilog.solve, reference.solve])
def test_remedies_for_weight_zero_under_a_bound(solve):
    def dose(y, weight, limit):
        bounds = 0, [np.inf, limit]
        return solve([[1], [1]], [60, y], weights=[1, weight], prediction_bounds=bounds).theta[0]

    with pytest.raises(ValueError, match="would lift"):
        dose(10, 0, 20)
    assert 19.99 < dose(10, 1e-6, 20) < 20
    assert_allclose([dose(10, 0, np.inf), dose(np.nan, 0, 20)], 60)
