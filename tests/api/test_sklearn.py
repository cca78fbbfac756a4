"""The scikit-learn regressor, metric and scorer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler
from sklearn.utils import estimator_checks
from solver_helpers import KNOWN_ANSWERS, X4, Y4, assert_close, make_problem, run_python

import semilog
from semilog._solve import solve_by
from semilog._validation.matrices import WithOnes
from semilog.sklearn import LeastRectanglesRegressor, mean_semilog_loss, semilog_scorer

X, Y, _ = make_problem(60, 3, density=0.6)
Y = Y + 1
WITH_ONES = np.c_[X, np.ones(60)]
NAMES = ["coal", "gas", "wind"]
FRAME = pd.DataFrame(X, columns=NAMES)


def expected_failures(estimator):
    if estimator.loss == "squared":
        return {}
    return {"check_regressor_multioutput": "It ignores the tag that says y must be positive."}


@estimator_checks.parametrize_with_checks(
    [LeastRectanglesRegressor(), LeastRectanglesRegressor(loss="squared")],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_multioutput_check_with_its_negative_targets_allowed():
    estimator_checks.check_regressor_multioutput(
        "LeastRectanglesRegressor", LeastRectanglesRegressor(noise_floor=1e4)
    )


def test_column_name_checks():
    estimator_checks.check_dataframe_column_names_consistency(
        "LeastRectanglesRegressor", LeastRectanglesRegressor(loss="squared")
    )


@pytest.mark.parametrize("name", KNOWN_ANSWERS)
def test_known_answers(name):
    options, theta, _ = KNOWN_ANSWERS[name]
    options = dict(options)
    data = options.pop("X", X4), options.pop("y", Y4), options.pop("weights", None)
    model = LeastRectanglesRegressor(fit_intercept=False, **options).fit(*data)
    assert_allclose(model.coef_, theta, rtol=1e-6)
    assert model.intercept_ == 0
    assert_allclose(model.predict(data[0]), np.dot(data[0], theta) + options.get("offset", 0), 1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.asfortranarray,
        sparse.csr_array,
        sparse.csc_matrix,
        sparse.dok_array,
        lambda A: pd.DataFrame(A, dtype="Float64"),
        lambda A: pd.DataFrame(A).astype(pd.SparseDtype(float, 0.0)),
        pl.from_numpy,
    ],
)
def test_intercept_is_a_column_of_ones(convert):
    data = convert(X)
    model, theta = LeastRectanglesRegressor().fit(data, Y), semilog.solve(WITH_ONES, Y).theta
    assert_allclose([*model.coef_, model.intercept_], theta, rtol=1e-6)
    assert_allclose(model.predict(data), WITH_ONES @ theta, rtol=1e-6)
    assert data.shape == X.shape


@pytest.mark.parametrize("route", [None, "interior", "lbfgs"])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("n", "p", "density"), [(9000, 30, 1), (700, 301, 1), (3000, 800, 0.003), (20, 90, 0.5)]
)
def test_ones_that_are_not_stored_act_as_stored_ones(n, p, density, convert, route):
    X, y, theta = make_problem(n, p, density=density)
    y, theta = y + 1, np.r_[theta, 1]
    found = semilog.Problem(WithOnes(convert(X)), y)
    expected = semilog.Problem(np.c_[X, np.ones(n)], y)
    assert_close(found.gradient(theta), expected.gradient(theta))
    assert_close(found.hessian(theta), expected.hessian(theta))
    result = solve_by(route, found)
    assert result.converged
    assert_allclose(result.loss, expected.solve().loss, rtol=2e-8, atol=1e-14 * n)


def test_intercept_borders_a_band():
    X = sparse.diags_array([0.3, 0.9, 1, 0.9, 0.3], offsets=range(-2, 3), shape=(9000, 9000))
    y = (X @ (np.arange(9000) % 9 == 0) + 0.2) * np.random.default_rng(0).lognormal(0, 0.05, 9000)
    expected = semilog.solve(sparse.hstack([X, np.ones((9000, 1))]), y)
    assert_allclose(LeastRectanglesRegressor().fit(X, y).result_.loss, expected.loss, rtol=2e-8)


def test_intercept_stops_at_zero():
    assert LeastRectanglesRegressor().fit([[1], [2], [3]], [1, 3, 5]).intercept_ == 0


@pytest.mark.parametrize(
    ("options", "extended"),
    [
        ({"upper": 0.1}, {"upper": [0.1, 0.1, 0.1, np.inf]}),
        ({"lower": 2}, {"lower": [2, 2, 2, 0]}),
        ({"l1": pd.Series([3, 2, 1], NAMES[::-1])}, {"l1": [1, 2, 3, 0]}),
        ({"prior": 2, "prior_weight": 5}, {"prior": 2, "prior_weight": [5, 5, 5, 0]}),
        ({"l2": 9}, {"l2": 9, "l2_operator": np.eye(3, 4)}),
        ({"l2": 9, "l2_operator": [[1, -1, 0]]}, {"l2": 9, "l2_operator": [[1, -1, 0, 0]]}),
    ],
)
def test_options_spare_the_intercept(options, extended):
    model = LeastRectanglesRegressor(**options).fit(FRAME, Y)
    assert_allclose(model.result_.theta, semilog.solve(WITH_ONES, Y, **extended).theta, rtol=1e-6)


def test_several_outputs():
    targets, upper = pd.DataFrame({"day": Y, "night": 2 * Y}), np.array([[9, 0.2]] * 3)
    model = LeastRectanglesRegressor(upper=upper).fit(FRAME, targets)
    for k, name in enumerate(targets):
        alone = LeastRectanglesRegressor(upper=upper[:, k]).fit(FRAME, targets[name])
        assert_allclose(model.coef_[k], alone.coef_, rtol=1e-6)
        assert_allclose(model.predict(FRAME)[:, k], alone.predict(FRAME), rtol=1e-6)
    assert model.result_.targets == ["day", "night"]
    assert model.score(FRAME, targets.iloc[:, ::-1]) == model.score(FRAME, targets.to_numpy())


def test_warm_start():
    model = LeastRectanglesRegressor(warm_start=True).fit(X, Y)
    cold, coef = model.n_iter_, model.coef_
    assert model.fit(X, Y).n_iter_ < cold
    assert_allclose(model.coef_, coef, rtol=1e-6)
    assert model.fit(X[:, :2], Y).coef_.shape == (2,)
    assert model.set_params(warm_start=False).fit(X, Y).fit(X, Y).n_iter_ == cold


def test_labels():
    model = LeastRectanglesRegressor().fit(FRAME, Y)
    assert_array_equal(model.feature_names_in_, NAMES)
    assert model.result_.names == [*NAMES, "intercept"]
    with pytest.raises(ValueError, match=r"Negative values.*column 1 \('gas'\)"):
        model.fit(FRAME.assign(gas=-1.0), Y)
    with pytest.raises(ValueError, match=r"row 0 \(100\)"):
        model.fit(FRAME.set_axis(range(100, 160)), np.r_[0, Y[1:]])


@pytest.mark.parametrize("ours", [range(60), range(100, 160)], ids=str)
@pytest.mark.parametrize("theirs", [range(59, -1, -1), range(159, 99, -1), [7] * 60])
def test_rows_pair_by_position(ours, theirs):
    weights = np.linspace(1, 9, 60)
    labelled = FRAME.set_axis(ours), pd.Series(Y, theirs), pd.Series(weights, theirs[::-1])
    plain = FRAME, Y, weights
    model, expected = (LeastRectanglesRegressor().fit(*data) for data in (labelled, plain))
    assert_array_equal(model.coef_, expected.coef_)
    assert model.score(*labelled) == pytest.approx(model.score(*plain), rel=1e-12)
    assert_allclose(semilog_scorer(model, *labelled), semilog_scorer(model, *plain), rtol=1e-12)
    assert mean_semilog_loss(pd.Series(Y, ours), pd.Series(Y, theirs)) == 0


def test_a_shuffled_y_beside_a_renumbered_x():
    shuffled = FRAME.assign(y=Y).sample(frac=1, random_state=0)
    renumber = FunctionTransformer(lambda frame: frame.reset_index(drop=True))
    pipeline = make_pipeline(renumber, LeastRectanglesRegressor()).fit(shuffled[NAMES], shuffled.y)
    assert_allclose(pipeline[-1].coef_, LeastRectanglesRegressor().fit(X, Y).coef_, rtol=1e-6)


def test_predict_matches_columns_whose_names_are_numbers():
    frame = FRAME.set_axis([400, 500, 600], axis=1)
    model = LeastRectanglesRegressor().fit(frame, Y)
    for same in frame[[600, 400, 500]], pd.DataFrame(X):
        assert_allclose(model.predict(same), model.predict(X))


def test_missing_targets_can_be_omitted():
    model = LeastRectanglesRegressor(invalid="omit").fit(X, np.r_[np.nan, Y[1:]])
    assert_allclose(model.coef_, LeastRectanglesRegressor().fit(X[1:], Y[1:]).coef_, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"total": 1},
        {"loss": "huber"},
        {"fit_intercept": "no"},
        {"offset": np.ones(60)},
        {"lower": [0, 0, 0, 0]},
        {"l2_operator": np.eye(4), "l2": 1},
        {"tol": -1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_parameters_are_named_by_fit(options):
    model = LeastRectanglesRegressor(**options)
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_grid_search_over_a_pipeline_in_two_processes():
    pipeline = make_pipeline(MaxAbsScaler(), LeastRectanglesRegressor())
    grid = {"leastrectanglesregressor__l2": [1e3, 1e-3]}
    search = GridSearchCV(pipeline, grid, scoring=semilog_scorer, cv=3, n_jobs=2).fit(FRAME, Y)
    assert search.best_index_ == 1
    serial = cross_val_score(search.best_estimator_, FRAME, Y, scoring=semilog_scorer, cv=3)
    assert_allclose(search.best_score_, serial.mean())
    assert search.score(FRAME, pd.Series(Y, range(60)[::-1])) == search.score(FRAME, Y)


def test_metric_and_scorer():
    weights = np.arange(60.0)
    model = LeastRectanglesRegressor().fit(X, Y, weights)
    score = semilog_scorer(model, X, Y, sample_weight=weights)
    assert_allclose(score, -model.result_.loss / weights.sum())
    assert_allclose(mean_semilog_loss([[0, 1]], [[1, 1]], noise_floor=1), np.log(2) / 2)
    assert mean_semilog_loss([1, 2], [1, 0]) == np.inf
    assert mean_semilog_loss([1, np.nan], [1, 0], sample_weight=[1, 0]) == 0
    for y_true, y_pred, message in [
        ([0, 1], [1, 1], "y_true must"),
        ([1, 1], [1, np.nan], "y_pred must"),
        ([1, 1], [1], "the same"),
    ]:
        with pytest.raises(ValueError, match=message):
            mean_semilog_loss(y_true, y_pred)


def test_missing_scikit_learn_names_the_extra():
    code = """if True:
        import sys, semilog
        sys.modules["sklearn"] = None
        try:
            semilog.sklearn
        except ImportError as error:
            print(error)
    """
    assert "[sklearn]" in run_python("-c", code)
