"""Saved results, losses and estimators load in every later release."""

import copy
import io
import pickle
from functools import cache

import joblib
import numpy as np
import pytest
from saved_cases import FOLDER, X, Y, describe, make_all, make_estimators, make_losses

import semilog
from semilog import _result, _saved, losses
from semilog.sklearn import LeastRectanglesRegressor

FILES = sorted(path.name for path in FOLDER.iterdir())
everything = cache(make_all)


def load(name):
    path = FOLDER / name
    return joblib.load(path) if path.suffix == ".joblib" else pickle.loads(path.read_bytes())


def assert_same(thing, expected):
    seen = describe(thing)
    for name, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(seen[name], value, rtol=1e-9, err_msg=name)
        else:
            assert seen[name] == value, name


def results_in(name):
    return [thing for thing in load(name)["things"] if isinstance(thing, semilog.Result)]


@pytest.mark.parametrize("name", FILES)
def test_old_files_load_whole_and_can_be_saved_again(name):
    saved = load(name)
    assert saved["status"] is semilog.Status.STALLED
    for thing, expected in zip(saved["things"], saved["expected"], strict=True):
        assert_same(thing, expected)
        assert_same(pickle.loads(pickle.dumps(thing)), expected)
        assert repr(thing)


@pytest.mark.parametrize("name", FILES)
def test_old_results_keep_every_status_and_remark(name):
    results = results_in(name)
    for ndim in 1, 2:
        codes = [np.ravel(result.status) for result in results if result.theta.ndim == ndim]
        assert set(np.concatenate(codes)) >= set(range(6))
    assert {value for result in results for value in np.ravel(result.unique)} == {True, False, None}
    messages = " ".join(text for result in results for text in np.ravel(result.message))
    for words in "No usable row", "prediction_bounds", "Change the units", "Pass it as theta0":
        assert words in messages


@pytest.mark.parametrize("name", ["version1.pickle", "version1.joblib"])
def test_version_1_results_have_no_counts_of_work_and_no_methods(name):
    results = results_in(name)
    assert {(result.n_passes, result.n_factorisations) for result in results} == {(None, None)}
    histories = [result.history for result in results if result.history is not None]
    assert set(np.concatenate(histories)["method"]) == {""}


def test_the_present_format_has_its_files():
    assert {f"version{_saved.VERSION}.{kind}" for kind in ("pickle", "joblib")} <= set(FILES)
    single = results_in(f"version{_saved.VERSION}.pickle")[0]
    assert single.n_passes > single.n_factorisations > 0
    assert single.history["method"][-1] == "active_set"


@pytest.mark.parametrize("name", FILES)
def test_an_old_estimator_fits_again(name):
    model = load(name)["things"][-1]
    before = model.coef_
    np.testing.assert_allclose(model.fit(X, Y).coef_, before, rtol=1e-3, atol=1e-6)


def test_what_old_losses_cached_is_dropped():
    old = [thing for thing in load("version1.pickle")["things"] if isinstance(thing, losses.Loss)]
    for loss, new in zip(old, 2 * make_losses(), strict=True):
        assert vars(loss).keys() == new.__getstate__().keys() - {"_semilog_format"}
    stale = losses.LogQuadratic()
    stale.__setstate__({"_formula": losses.Squared()._formula})
    assert stale(1, np.e) == pytest.approx(1)


def test_every_loss_is_among_the_cases():
    bases = {"ElementwiseLoss", "Interval", "Loss", "SmoothLoss"}
    assert {type(loss).__name__ for loss in make_losses()} >= set(losses.__all__) - bases


@pytest.mark.parametrize(
    "copier", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_round_trip(copier):
    for thing in everything():
        twin = copier(thing)
        assert_same(twin, describe(thing))
        if isinstance(thing, semilog.Result):
            assert repr(twin) == repr(thing)
    assert not copier(losses.Quadratic(np.eye(2))).matrix.flags.writeable


def test_files_name_only_public_paths():
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    classes = [getattr(losses, name) for name in losses.__all__]
    saved = everything(), classes, semilog.Status.STALLED, semilog.ConvergenceWarning()
    Recorder(io.BytesIO(pickle.dumps(saved))).load()
    ours = {module for module in modules if module.startswith("semilog")}
    assert ours == {"semilog", "semilog.losses", "semilog.sklearn"}


def test_calling_a_loss_does_not_change_what_is_saved():
    for loss in make_losses():
        before = pickle.dumps(loss)
        describe(loss)
        assert pickle.dumps(loss) == before
    assert losses.Linex(2).__getstate__() == {"_semilog_format": _saved.VERSION, "k": 2}


def test_a_result_is_stored_in_words():
    single = semilog.solve(X, Y["cost"]).__getstate__()
    assert (single["status"], single["unique"], single["remark"]) == ("CONVERGED", True, None)
    assert single["history"]["phase"][0] == "start"
    assert single["history"]["method"][-1] == "active_set"
    assert semilog.solve(X, Y).__getstate__()["status"].tolist() == ["CONVERGED"] * 2
    assert b"STALLED" in pickle.dumps(semilog.Status.STALLED)


def test_a_later_format_is_refused(monkeypatch):
    things = semilog.solve(X, Y), losses.Squared(), losses.Interval(), make_estimators()[0]
    with monkeypatch.context() as later:
        later.setattr(_saved, "VERSION", _saved.VERSION + 1)
        files = [pickle.dumps(thing) for thing in things]
    for file in files:
        with pytest.raises(ValueError, match=r"saved by a later semilog.*Upgrade"):
            pickle.loads(file)


def test_what_is_newer_than_a_file_gets_its_default(monkeypatch):
    model = make_estimators()[1]
    state = model.__getstate__()
    del state["l2"], state["tol"]
    loaded = LeastRectanglesRegressor.__new__(LeastRectanglesRegressor)
    loaded.__setstate__(state)
    assert loaded.get_params() == model.get_params()

    for result in model.result_, semilog.solve(X, Y):
        state = result.__getstate__()
        del state["n_omitted"], state["unique"]
        result.__setstate__(state)
        assert result.n_omitted is None
        assert np.ravel(result.unique).tolist() == [None] * np.size(result.loss)

    file = pickle.dumps(model.result_)
    monkeypatch.setattr(_result, "RECORD", np.dtype([*_result.RECORD.descr, ("new", "i8")]))
    monkeypatch.setitem(_result._HISTORY_WORDS, "new", ("word", ""))
    assert set(pickle.loads(file).history["new"]) == {""}
