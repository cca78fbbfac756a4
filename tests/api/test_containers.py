"""Masks, units, and the labels of xarray and Dask: all that ``numpy.asarray`` would drop."""

from collections import deque

import astropy.units as u
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from astropy.nddata import NDDataArray
from astropy.table import Column, MaskedColumn
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from solver_helpers import make_problem

import semilog
from semilog import losses, reference, stats
from semilog.sklearn import LeastRectanglesRegressor, mean_semilog_loss, semilog_scorer

X, YS, THETAS = make_problem(12, 3, k=2)
Y, THETA, RAMP = YS[:, 0], THETAS[:, 0], np.linspace(0.1, 0.6, 12)
PINT = pint.UnitRegistry()


def assert_same_fit(found, expected):
    assert_allclose(found.theta, expected.theta, rtol=1e-6)
    assert_array_equal(found.n_omitted, expected.n_omitted)


def partly_masked_chunks(values, mask):
    """Only the chunks that need a mask have one, and the first does not."""
    return da.concatenate([
        da.from_array(np.ma.array(part, mask=hidden) if hidden.any() else part)
        for part, hidden in zip(np.split(values, 3), np.split(mask, 3), strict=True)
    ])  # fmt: skip


MASKS = {
    "numpy": lambda values, mask: np.ma.array(values, mask=mask),
    "list": lambda values, mask: list(np.ma.array(values, mask=mask)),
    "deque": lambda values, mask: deque(np.ma.array(values, mask=mask)),
    "constants": lambda values, mask: tuple(MASKS["objects"](values, mask).tolist()),
    "objects": lambda values, mask: np.where(mask, np.fromiter([np.ma.masked], object), values),
    "astropy": Masked,
    "astropy list": lambda values, mask: list(Masked(values, mask)),
    "astropy quantity": lambda values, mask: Masked(values * u.m, mask),
    "astropy column": lambda values, mask: MaskedColumn(values, mask=mask),
    "astropy nddata": lambda values, mask: NDDataArray(values, mask=mask),
    "pint": lambda values, mask: PINT.Quantity(np.ma.array(values, mask=mask), "m"),
    "xarray": lambda values, mask: xr.DataArray(Masked(values, mask)),
    "dask": lambda values, mask: da.ma.masked_array(da.from_array(values, 5), mask),
    "dask of astropy": lambda values, mask: da.from_array(
        Masked(values, mask), 5, False, asarray=False
    ),
    "dask, partly": partly_masked_chunks,
}


def hide(make, values, place):
    """Return the values with a wild one under a mask, and with NaN in its place."""
    mask = np.zeros(values.shape, bool)
    mask[place] = True
    return make(np.where(mask, 1e-3, values), mask), np.where(mask, np.nan, values)


every_mask = pytest.mark.parametrize("make", MASKS.values(), ids=MASKS)


@every_mask
@pytest.mark.parametrize(
    ("name", "values", "place"),
    [("y", Y, 7), ("y", YS, (7, 1)), ("X", X, (7, 1)), ("weights", RAMP, 7)],
    ids=["y", "batch", "X", "weights"],
)
def test_masked_entry_is_missing(name, values, place, make):
    masked, holed = ({"X": X, "y": Y, name: each} for each in hide(make, values, place))
    expected = semilog.solve(**holed, invalid="omit")
    assert np.sum(expected.n_omitted) == 1
    assert_same_fit(semilog.solve(**masked, invalid="omit"), expected)
    with pytest.raises(ValueError, match=r"row 7|\[7\]"):
        semilog.solve(**masked)


@every_mask
def test_masks_reach_every_entry_point(make):
    y, holed = hide(make, Y, 7)
    expected = semilog.solve(X, holed, invalid="omit")
    assert_same_fit(semilog.solve(da.from_array(X, (7, 2)), y, invalid="omit"), expected)
    assert_same_fit(*semilog.solve_many([(X, y)], invalid="omit"), expected)
    bounds = hide(make, Y / 1e9, 7)[0], None
    assert_same_fit(semilog.solve(X, Y, prediction_bounds=bounds, invalid="omit"), expected)
    assert_allclose(reference.solve(X, y, invalid="omit").theta, expected.theta, rtol=1e-6)
    model, design = (
        LeastRectanglesRegressor(fit_intercept=False, invalid="omit"),
        hide(make, X, 7)[0],
    )
    for data in (X, y), (design, Y), (X, Y, hide(make, np.ones(12), 7)[0]):
        assert_same_fit(model.fit(*data).result_, expected)
    theta = hide(make, THETA, 1)[0]
    for call in [
        lambda: semilog.solve(X, Y, upper=theta),
        lambda: semilog.solve(X, Y, theta0=theta),
        lambda: model.predict(design),
        lambda: model.score(X, y),
        lambda: semilog_scorer(model, X, y),
        lambda: losses.Squared()(y, Y),
        lambda: stats.semilog_error.fit(y, floc=0),
    ]:
        with pytest.raises(ValueError, match=r"(?i)\bnan\b|only finite"):
            call()


def test_masked_chunk_beside_a_sparse_one():
    masked, holed = hide(MASKS["numpy"], X, (7, 2))
    chunks = {("X", 0, 0): sparse.csr_array(X[:, :2]), ("X", 0, 1): masked[:, 2:]}
    design = da.Array(chunks, "X", ((12,), (2, 1)), float)
    assert_same_fit(*(semilog.solve(each, Y, invalid="omit") for each in (design, holed)))


NM, DYES, DAYS = np.arange(400, 520, 10), ["red", "green", "blue"], ["mon", "tue"]
SPECTRA = xr.DataArray(X, {"nm": NM, "dye": DYES})
READINGS = xr.DataArray(YS, {"nm": NM, "day": DAYS})
ALONG = {"rows": ("nm", NM), "columns": ("dye", DYES)}


def reversed_xarray(values, noun):
    return xr.DataArray(values, [ALONG[noun]])[::-1]


def reversed_dask(values, noun):
    return dd.from_pandas(pd.Series(values, ALONG[noun][1])[::-1], 2, sort=False)


DESIGNS = {
    "xarray": SPECTRA,
    "chunked xarray": SPECTRA.chunk(5),
    "pandas": SPECTRA.to_pandas(),
    "dask": dd.from_pandas(SPECTRA.to_pandas(), 2),
}


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
@pytest.mark.parametrize("turn", [reversed_xarray, reversed_dask])
def test_labels_are_matched_across_libraries(design, turn):
    y, theta = turn(Y, "rows"), turn(THETA, "columns")
    bounds = turn(RAMP * Y, "rows"), 9
    problem = semilog.Problem(
        design, y, offset=turn(RAMP, "rows"), upper=theta, prediction_bounds=bounds
    )
    plain = semilog.Problem(X, Y, offset=RAMP, upper=THETA, prediction_bounds=(RAMP * Y, 9))
    result = problem.solve(theta0=theta)
    assert_same_fit(result, plain.solve())
    assert result.names == DYES
    assert_allclose(problem.predict(theta), plain.predict(THETA))
    with pytest.raises(ValueError, match="X lacks 400"):
        semilog.solve(SPECTRA[1:], y)
    with pytest.raises(ValueError, match="weights has no labels"):
        semilog.solve(design, y, weights=xr.DataArray(RAMP, dims="nm"))
    with pytest.raises(ValueError, match="labels of action disagree"):
        losses.Squared()(READINGS[:, 0], y)


@pytest.mark.parametrize("coords", [True, False])
def test_dimensions_are_matched_by_name(coords):
    """All are square, so that no shape gives a transposition away."""
    A, y, weights, upper = np.random.default_rng(0).uniform(0.2, 1, (4, 3, 3))

    def named(values, *dims):
        return xr.DataArray(values, dict.fromkeys(dims, DYES) if coords else None, dims)

    design, readings = named(A, "nm", "dye"), named(y, "nm", "day")
    options = {"weights": named(weights, "nm", "day").T, "upper": named(upper, "dye", "day").T}
    expected = semilog.solve(A, y, weights=weights, upper=upper)
    assert_same_fit(semilog.solve(design, readings.T, **options), expected)
    model = LeastRectanglesRegressor().fit(design, readings.T)
    assert_allclose(model.coef_, LeastRectanglesRegressor().fit(A, y).coef_)
    assert_allclose(model.predict(design.T), model.predict(A))
    assert model.score(design, readings.T) == model.score(A, y)
    assert mean_semilog_loss(readings, readings.T) == 0
    for arguments in [
        {"X": design.T},
        {"X": design.T, "y": readings[:, 0]},
        {"weights": readings[0]},
        {"upper": readings[:, 0]},
        {"l2": 1, "l2_operator": named(A, "dye", "edge")},
    ]:
        with pytest.raises(ValueError, match=r"has the dimension.*(?i:transpose)"):
            semilog.solve(**{"X": design, "y": readings} | arguments)
    for loss in losses.Squared(), losses.Quadratic(np.eye(3)):
        with pytest.raises(ValueError, match="has the dimensions"):
            loss(readings, readings.T)


def test_unnamed_dimensions_pair_by_position():
    result = semilog.solve(
        xr.DataArray(X), xr.DataArray(Y), upper=xr.DataArray(THETA), l1=xr.DataArray(1)
    )
    assert_same_fit(result, semilog.solve(X, Y, upper=THETA, l1=1))


def test_coordinates_that_are_no_index_must_agree():
    design, y = (each.swap_dims(nm="obs") for each in (SPECTRA, READINGS[:, 0]))
    assert_same_fit(semilog.solve(design, y), semilog.solve(X, Y))
    with pytest.raises(ValueError, match=r"'nm' differs between X and y.*set_index\(obs='nm'\)"):
        semilog.solve(design, y[::-1])
    indexed = (each.set_index(obs="nm") for each in (design, y[::-1]))
    assert_same_fit(semilog.solve(*indexed), semilog.solve(X, Y))


def test_targets_of_a_data_array():
    result = semilog.solve(SPECTRA, READINGS.T, total=xr.DataArray([2, 1], {"day": DAYS[::-1]}))
    assert_same_fit(result, semilog.solve(X, YS, total=[1, 2]))
    assert result.targets == DAYS
    with pytest.raises(TypeError, match="y is an xarray Dataset"):
        semilog.solve(SPECTRA, READINGS.to_dataset("day"))


def test_new_data_are_matched_to_the_fit():
    model = LeastRectanglesRegressor().fit(SPECTRA, Y)
    assert_allclose(model.predict(SPECTRA[:, ::-1]), model.predict(X))
    problem = semilog.Problem(SPECTRA, Y)
    inference = stats.infer(problem, problem.solve())
    assert_allclose(inference.fitted_interval(SPECTRA[:, ::-1].T), inference.fitted_interval(X))
    with pytest.raises(ValueError, match="same order"):
        model.fit(DESIGNS["dask"], Y).predict(DESIGNS["dask"][DYES[::-1]])


QUANTITIES = {
    "astropy": u.Quantity,
    "pint": PINT.Quantity,
    "masked": lambda values, unit: np.ma.array(u.Quantity(values, unit)),
    "column": lambda values, unit: (
        Column(values, unit=unit) if np.ndim(values) else values * u.Unit(unit)
    ),
    "xarray": lambda values, unit: xr.DataArray(PINT.Quantity(np.array(values), unit)),
}
every_quantity = pytest.mark.parametrize("make", QUANTITIES.values(), ids=QUANTITIES)


@every_quantity
@pytest.mark.parametrize(
    "draw",
    [
        lambda q, other: {"y": q(Y), "offset": other(RAMP)},
        lambda q, other: {"y": q(Y), "noise_floor": other(0.1)},
        lambda q, other: {"y": q(Y), "prediction_bounds": (0, other(9))},
        lambda q, other: {"prediction_bounds": (q(0.01), other(9))},
        lambda q, other: {"offset": q(0.1), "noise_floor": other(RAMP)},
        lambda q, other: {"lower": q(0.1), "upper": other(THETA)},
        lambda q, other: {"prior": q(THETA), "prior_weight": 1, "total": other(1)},
        lambda q, other: {"upper": q(THETA), "theta0": other(THETA)},
        lambda q, other: {"y": q(Y), "upper": other(THETA)},
        lambda q, other: {"X": q(X), "y": other(Y)},
        lambda q, other: {"upper": [q(0.1), np.inf, other(0.2)]},
        lambda q, other: {"X": [*map(q, X[1:]), other(X[0])]},
    ],
)
def test_units_must_agree(draw, make):
    def solve(first, second):
        return semilog.solve(**{"X": X, "y": Y} | draw(first, second))

    metres, km = (lambda values, unit=unit: make(values, unit) for unit in ("m", "km"))
    assert_same_fit(solve(metres, metres), solve(np.asarray, np.asarray))
    with pytest.raises(ValueError, match=r"units differ.*'(km|kilometer)'"):
        solve(metres, km)


@every_quantity
def test_theta_is_in_the_unit_of_y_over_x(make):
    design, y = make(X, "s"), make(Y, "m")
    problem = semilog.Problem(design, y, upper=make(THETA, "m/s"))
    result, model = problem.solve(), LeastRectanglesRegressor().fit(design, y)
    assert_same_fit(result, semilog.solve(X, Y, upper=THETA))
    assert model.score(design, y) == model.score(X, Y)
    for call in [
        lambda: semilog.solve(design, y, upper=make(THETA, "km/s")),
        lambda: problem.loss(make(THETA, "m")),
        lambda: stats.infer(problem, result).fitted_interval(make(X, "ms")),
        lambda: model.predict(make(X, "ms")),
        lambda: model.score(design, make(Y, "km")),
        lambda: mean_semilog_loss(y, make(Y, "km")),
        lambda: losses.Semilog()(y, make(Y, "km")),
        lambda: losses.ConfidenceSet()(y, make(np.c_[Y, 2 * Y], "km")),
        lambda: semilog.solve(da.from_array(X, 5), y, offset=make(RAMP, "km")),
    ]:
        with pytest.raises(ValueError, match="units differ"):
            call()


def test_units_of_two_libraries_are_not_compared():
    with pytest.raises(TypeError, match="cannot be compared"):
        semilog.solve(X, Y * u.m, offset=1 * PINT.m)
