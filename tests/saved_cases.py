"""Objects to save, and the script that writes tests/saved/. Saved files name its functions.

Run ``python tests/saved_cases.py N`` under the release that introduces stored format N. Never
rewrite the files of an earlier one: version1.* come from semilog 0.2.0 (commit 74b829a).
"""

import pickle
import sys
import warnings
from importlib import import_module
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import scipy.stats

import semilog
from semilog import losses
from semilog._core.solver.outcome import Remark
from semilog.sklearn import LeastRectanglesRegressor

FOLDER = Path(__file__).parent / "saved"
X = pd.DataFrame({"coal": [1.0, 0, 1, 2, 3], "gas": [0.0, 1, 1, 1, 5]})
Y = pd.DataFrame({"cost": [2.0, 3, 60, 5, 9], "smoke": [1.0, 40, 2, 8, 7]})
MATRIX = np.array([[2.0, 0.5], [0.5, 1]])


def normal(t):
    return scipy.stats.norm(t)


def stop(intermediate_result):
    raise StopIteration


class Scaled(losses.Loss):
    """A user's loss, with attributes of its own."""

    def __init__(self, scale):
        self._scale, self.truth_domain = scale, losses.Interval(0)

    def __call__(self, truth, action):
        return self._scale * abs(truth - action)


def make_losses():
    positive = losses.Interval(0)
    family = losses.ExponentialFamily(np.exp, np.log, positive, np.abs)
    plain = """Absolute ConfidenceSet CovarianceRelative CovarianceSquared Deviance EigenvalueRatio
        LogQuadratic ModifiedSemilog NormalEntropy Poisson Relative ReverseEntropy ScaleEntropy
        ScaleSquared Semilog Squared Stein"""
    return [
        *(getattr(losses, name)() for name in plain.split()),
        family,
        Scaled(3),
        losses.Balanced([1, 2], 0.25),
        losses.Balanced([1, 2], 1),
        losses.ConfidenceSet(np.less),
        losses.Deviance("binomial", [3, 4]),
        losses.Deviance("gamma", 2),
        losses.Deviance("poisson", shift="all"),
        losses.Deviance("poisson", shift="zeros"),
        losses.Deviance(family, 3),
        losses.DevianceCriterion([1, 2], "poisson", 3),
        losses.Entropy(normal, positive),
        losses.LMeasure([1, 2], 3),
        losses.Linear(2, np.abs),
        losses.Linex(-0.5),
        losses.LocationInvariant(np.cosh),
        losses.Mahalanobis(MATRIX),
        losses.Predictive(losses.Linex(0.5), normal),
        losses.Quadratic(MATRIX),
        losses.ScaleInvariant(np.square),
        losses.Summed(losses.ReverseEntropy()),
        losses.WeightedSquared(np.sqrt),
        losses.ZeroOne(losses.Interval(0, 0.25, False, True), 2, 3),
        losses.ZeroOne(np.isfinite, 2, 3),
    ]


def make_results():
    y, tiny = Y["cost"], np.eye(2)
    controls = [{}, {"method": "descent"}, {"max_iter": 1}, {"max_time": 0}, {"callback": stop}]
    return [
        *(semilog.solve(X, data, **options) for data in (y, Y) for options in controls),
        semilog.solve(X.assign(oil=X["gas"]), y.where(y < 60), invalid="omit"),
        semilog.solve(X.assign(oil=X["gas"]), Y),
        semilog.solve(tiny, [np.nan, np.nan], invalid="omit"),
        semilog.solve(tiny, [[np.nan, 1, 1e-200], [np.nan, 2, 1]], invalid="omit"),
        semilog.solve([[1], [1]], [[1, 1], [9, 8]], prediction_bounds=([0, 5], [2, 20])),
    ]


def make_rare_results():
    """A stall and a failed start, which no small problem gives reliably."""
    single, batch = semilog.solve(X, Y["cost"]), semilog.solve(X, Y)
    single._status = semilog.Status.STALLED.value
    batch._status[:] = semilog.Status.STALLED
    batch._remark[1] = Remark.NO_START
    return [single, batch]


def make_estimators():
    return [
        LeastRectanglesRegressor(l2=0.5),
        LeastRectanglesRegressor(loss=losses.Linex(0.01), offset=1.0).fit(X, Y["cost"]),
        LeastRectanglesRegressor(loss=losses.Poisson(), warm_start=True).fit(X, Y),
    ]


def describe(thing):
    """What a user sees of an object, as plain Python values."""
    if isinstance(thing, semilog.Result):
        names = """theta loss optimality gap n_iter n_passes n_factorisations n_omitted names
            targets converged unique"""
        seen = {name: getattr(thing, name) for name in names.split()}
        seen["status"] = [semilog.Status(code).name for code in np.ravel(thing.status)]
        if (history := thing.history) is not None:
            seen |= {f"history {name}": history[name] for name in history.dtype.names}
    elif isinstance(thing, losses.Loss):
        pair = (MATRIX, np.eye(2)) if thing.truth_ndim == 2 else ([0.25, 0.5], [0.5, 0.75])
        pair = (pair[0], [1, 0]) if isinstance(thing, losses.ZeroOne) else pair
        seen = {"values": thing(*np.array(pair)), "class": type(thing).__name__}
        seen |= {name: str(getattr(thing, name)) for name in ("truth_domain", "action_domain")}
    else:
        seen = {name: repr(value) for name, value in thing.get_params().items()}
        if hasattr(thing, "coef_"):
            seen |= {name: getattr(thing, name) for name in ("coef_", "intercept_", "n_iter_")}
            seen |= {"features": thing.feature_names_in_, "predictions": thing.predict(X)}
            seen |= {f"result {name}": value for name, value in describe(thing.result_).items()}
    return {name: np.asarray(value).tolist() for name, value in seen.items()}


def make_all():
    """Every kind of object, and each loss both before and after it has been called."""
    fresh, called = make_losses(), make_losses()
    for loss in called:
        describe(loss)
    with warnings.catch_warnings(action="ignore", category=semilog.ConvergenceWarning):
        results = make_results() + make_rare_results()
    return fresh + called + results + make_estimators()


def write(version):
    things = make_all()
    expected = [describe(thing) for thing in pickle.loads(pickle.dumps(things))]
    saved = {"things": things, "expected": expected, "status": semilog.Status.STALLED}
    (FOLDER / f"version{version}.pickle").write_bytes(pickle.dumps(saved))
    joblib.dump(saved, FOLDER / f"version{version}.joblib", compress=True)


if __name__ == "__main__":
    import_module("saved_cases").write(int(sys.argv[1]))  # so that no file names __main__
