"""Least rectangles as a scikit-learn regressor, and its loss as a metric and a scorer."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from semilog._arguments import as_loss
from semilog._extras import require
from semilog._problem import Problem
from semilog._result import Result
from semilog._saved import State, stamped, unstamped
from semilog._validation.arrays import Floats, non_negative_number, real_array, unwrapped
from semilog._validation.containers import container
from semilog._validation.frames import Labelled, axes_of, is_labelled, split
from semilog._validation.labels import Axes, counts_from_zero
from semilog._validation.matrices import Columns, WithOnes
from semilog._validation.options import Shape, by_problem
from semilog._validation.units import require_as_fitted
from semilog.losses import Semilog, SmoothLoss
from semilog.losses._base import NON_NEGATIVE, POSITIVE

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.pipeline import Pipeline  # noqa: E402
from sklearn.utils import assert_all_finite  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

__all__ = ["LeastRectanglesRegressor", "mean_semilog_loss", "semilog_scorer"]

#: The options with a value for each feature, and the value that leaves the intercept alone.
_FOR_INTERCEPT = {"lower": 0.0, "upper": np.inf, "prior": 0.0, "prior_weight": 0.0, "l1": 0.0}


class LeastRectanglesRegressor(RegressorMixin, BaseEstimator):
    """A linear model with non-negative coefficients, fitted by default for relative error.

    Parameters
    ----------
    loss : str or semilog.losses.SmoothLoss, default "semilog"
        As for :class:`semilog.Problem`. The default needs X >= 0 and y > 0.
    fit_intercept : bool, default True
        Fit a non-negative intercept, free of the bounds, prior and penalties.
    invalid : {"raise", "omit"}
        What to do with samples that no coefficients can fit, such as those with a missing y.
        ``"omit"`` also leaves out those with NaN in X or in `sample_weight`.
    noise_floor, offset : float, optional
        As for :class:`semilog.Problem`, with one value for all samples. `predict` adds the offset.
    prediction_bounds : pair of floats, optional
        Keep the predictions for the training samples strictly between these.
    lower, upper, prior, prior_weight, l1 : float or array_like, optional
        As for :class:`semilog.Problem`: of shape (n_features,) or (n_features, n_targets). A
        pandas Series is matched to the feature names.
    l2, l2_operator, total : optional
        As for :class:`semilog.Problem`. Penalties are set against the sum of the samples' losses,
        as in ``Ridge``. `total` needs ``fit_intercept=False``.
    method, tol, max_iter, max_time
        As for :meth:`semilog.Problem.solve`.
    warm_start : bool, default False
        Start from the last fit, if it had as many features and targets.
    n_threads : int, optional
        The most threads to use. By default what OpenMP allows, which joblib lowers in its workers.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
    n_iter_ : int or ndarray of shape (n_targets,)
        At least 1, as scikit-learn expects: a start that needs no step counts as one.
    result_ : semilog.Result
        The status, gap and uniqueness of the fit. An intercept is the last row of its ``theta``.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Defined only if X has column names that are all strings.

    Examples
    --------
    >>> from semilog.sklearn import LeastRectanglesRegressor
    >>> model = LeastRectanglesRegressor().fit([[1], [2], [4]], [5, 7, 11])
    >>> model.predict([[0], [10]]).round(4)
    array([ 3., 23.])
    """

    result_: Result
    #: What new data must share with those of the fit, by the nouns and groups of `Axes`.
    _dims: Mapping[str, Any] = MappingProxyType({})
    _units: Mapping[str, str] = MappingProxyType({})

    def __init__(
        self,
        *,
        loss: str | SmoothLoss = "semilog",
        fit_intercept: bool = True,
        invalid: Literal["raise", "omit"] = "raise",
        noise_floor: float | None = None,
        offset: float | None = None,
        prediction_bounds: tuple[float, float] | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        total: ArrayLike | None = None,
        prior: ArrayLike | None = None,
        prior_weight: ArrayLike | None = None,
        l1: ArrayLike | None = None,
        l2: ArrayLike | None = None,
        l2_operator: Any = None,
        method: Literal["auto", "descent", "newton"] = "auto",
        tol: float = 1e-8,
        max_iter: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.invalid = invalid
        self.noise_floor = noise_floor
        self.offset = offset
        self.prediction_bounds = prediction_bounds
        self.lower = lower
        self.upper = upper
        self.total = total
        self.prior = prior
        self.prior_weight = prior_weight
        self.l1 = l1
        self.l2 = l2
        self.l2_operator = l2_operator
        self.method = method
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.n_threads = n_threads

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame, shape (n_samples, n_features)
        y : array_like of shape (n_samples,) or (n_samples, n_targets)
            Its rows are paired with those of X by position, whatever their labels.
        sample_weight : array_like of shape (n_samples,) or (n_samples, n_targets), optional
            Weight 2 equals repeating a sample, and weight 0 deleting it.

        Returns
        -------
        self
        """
        X, axes = _loaded(X), Axes(rows_by_position=True)
        data = {"X": X, "y": y, "sample_weight": sample_weight}
        given = axes.match(data | self._options(), apart=True)
        # The solver scans the values as it reads them, so a check here would be a wasted pass.
        if type(design := given.pop("X")) is not Columns:
            design = self._check_features(design)
        validate_data(self, X, y, skip_check_array=True)
        truth = unwrapped("y", given.pop("y"))
        truth = check_array(
            truth, ensure_2d=False, ensure_all_finite=False, estimator=self, input_name="y"
        )
        n_features, names = design.shape[1], axes.names("columns", "X")
        shape = Shape(len(truth), n_features, truth.shape[1] if truth.ndim == 2 else None)
        if (weights := given.pop("sample_weight")) is not None:
            given["weights"] = _check_weights(weights, shape)
        if self.fit_intercept:
            design, names = WithOnes(design), names and [*names, "intercept"]
            given |= _sparing_intercept(given, shape)
        rows = axes.known["rows"].labels if "rows" in axes.known else None
        problem = self._problem(
            Labelled(design, [rows, names]),
            Labelled(truth, [None, axes.names("targets", "y")]),
            given,
        )
        start = self.result_.theta if self.warm_start and hasattr(self, "result_") else None
        if start is not None and start.shape != (n_features + self.fit_intercept, *truth.shape[1:]):
            start = None
        self.result_ = problem.solve(
            theta0=None if start is None else np.nan_to_num(start),
            method=self.method,
            tol=self.tol,
            max_iter=self.max_iter,
            max_time=self.max_time,
        )
        self._dims = {noun: dim for noun, (dim, _) in axes.dims.items()}
        self._units = {group: str(stated.unit) for group, stated in axes.units.items()}
        theta = self.result_.theta
        self.coef_ = theta[:n_features].T.copy()
        self.intercept_ = theta[n_features:].sum(axis=0)
        self.n_iter_ = self.result_.n_iter + (self.result_.n_iter == 0)
        return self

    def predict(self, X: Any) -> Floats:
        """Return ``X @ coef_.T + intercept_``, plus any offset."""
        check_is_fitted(self, "coef_")
        X = _loaded(X)
        require_as_fitted("X", X, self._units.get("X"))
        parts = split("X", X) if is_labelled(X) else Labelled(X, ())
        design = self._check_features(parts.values)
        validate_data(self, X, reset=False, skip_check_array=True)
        if parts.labels:
            design = self._in_fitted_order(parts._replace(values=design))
        assert_all_finite(design, input_name="X")
        return design @ self.coef_.T + (self.intercept_ + (self.offset or 0.0))

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², as other regressors do. For relative error, use `semilog_scorer`."""
        return super().score(X, *_as_predicted(self, X, y, sample_weight))

    def __getstate__(self) -> State:
        return stamped(super().__getstate__())

    def __setstate__(self, stored: State) -> None:
        _, state = unstamped(self, stored)
        LeastRectanglesRegressor.__init__(self)  # defaults, for parameters newer than the file
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        try:
            loss = as_loss(self.loss)
        except (TypeError, ValueError):  # fit reports it; a repr or a clone must not
            return tags
        tags.input_tags.positive_only = not loss.signed_matrix
        tags.target_tags.positive_only = loss.truth_domain.low == 0
        return tags

    def _options(self) -> dict[str, Any]:
        """The options of the model that are set. Problem checks what is not checked here."""
        for name in "fit_intercept", "warm_start":
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, got {getattr(self, name)!r}.")
        if self.fit_intercept and self.total is not None:
            raise ValueError("total needs fit_intercept=False: it would count the intercept too.")
        names = *_FOR_INTERCEPT, "total", "l2", "l2_operator"
        names += "noise_floor", "offset", "prediction_bounds"
        options = {name: value for name in names if (value := getattr(self, name)) is not None}
        for name in options.keys() & {"noise_floor", "offset"}:
            non_negative_number(name, options[name])
        return options

    def _in_fitted_order(self, X: Labelled) -> Any:
        """Match the labels that scikit-learn passes over: xarray's, and those that are not text."""
        names, own = (self.result_.names or [])[: self.n_features_in_], X.labels[-1]
        if own is None or counts_from_zero(own) or counts_from_zero(names):
            names = []
        return _axes_of_fit(self, columns=names).match_later("X", X)

    def _check_features(self, X: Any) -> Any:
        return check_array(
            unwrapped("X", X),
            accept_sparse=["csr", "csc", "coo"],
            ensure_all_finite=False,
            estimator=self,
            input_name="X",
        )

    def _problem(self, X: Labelled, y: Any, options: dict[str, Any]) -> Problem:
        try:
            return Problem(
                X, y, loss=self.loss, invalid=self.invalid, n_threads=self.n_threads, **options
            )
        except ValueError as error:
            if not str(error).startswith("X has"):
                raise
            # scikit-learn's contract fixes these words; the rest names the row and the column.
            fault = "Negative values" if "non-negative" in str(error) else "NaN, inf or huge values"
            raise ValueError(f"{fault} in data passed to {type(self).__name__}: {error}") from None


def _loaded(X: Any) -> Any:
    """scikit-learn knows the feature names of a pandas frame, but not those of a Dask one."""
    return X.compute() if container(X.__class__) == "dask frame" else X


def _axes_of_fit(estimator: Any, **labels: list[Any] | None) -> Axes:
    axes = Axes.of_fit(**labels)
    axes.rows_by_position = True
    if isinstance(estimator, LeastRectanglesRegressor):
        axes.dims = {noun: (dim, "the fit") for noun, dim in estimator._dims.items()}
    return axes


def _check_weights(weights: Any, shape: Shape) -> Floats:
    weights = shape.field("sample_weight", weights, shape.n_rows)
    if not weights.any():
        raise ValueError("sample_weight is zero for every sample. Some must be positive.")
    return weights


def _sparing_intercept(options: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Extend the options of the features to an intercept that they must not affect."""
    p, extended = shape.n_cols, {}
    for name in options.keys() & _FOR_INTERCEPT:
        values = shape.field(name, options[name], p)
        values = np.broadcast_to(values, (p, *values.shape[1:]))
        extended[name] = np.insert(values, p, _FOR_INTERCEPT[name], axis=0)
    if "l2" in options:
        given = options.get("l2_operator", sp.eye_array(p))
        operator: Any = given if sp.issparse(given) else real_array("l2_operator", given)
        if operator.ndim != 2 or operator.shape[1] != p:
            raise ValueError(
                f"l2_operator must have {p} columns, one for each feature, but its shape is "
                f"{operator.shape}."
            )
        extended["l2_operator"] = operator @ sp.eye_array(p, p + 1)
    return extended


def mean_semilog_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    noise_floor: float = 0.0,
) -> float:
    """Return the mean of ``(z - 1) log z`` with z = y_pred / y_true.

    Parameters
    ----------
    y_true, y_pred : array_like of shape (n_samples,) or (n_samples, n_targets)
        y_true must be above ``-noise_floor``. A prediction that is not has an infinite loss.
        Rows are paired by position, and columns that have labels by label.
    sample_weight : array_like of shape (n_samples,) or (n_samples, n_targets), optional
        A sample of weight 0 may hold anything.
    noise_floor : float, default 0
        Added to both, so that errors below it count as absolute.

    Examples
    --------
    >>> from semilog.sklearn import mean_semilog_loss
    >>> round(mean_semilog_loss([1, 2], [2, 2]), 4)
    0.3466
    """
    floor = non_negative_number("noise_floor", noise_floor)
    given = Axes(rows_by_position=True).match(
        {"y": y_true, "y_pred": y_pred, "sample_weight": sample_weight}
    )
    truth = by_problem(real_array("y_true", given["y"])) + floor
    action = by_problem(real_array("y_pred", given["y_pred"])) + floor
    if truth.shape != action.shape or truth.ndim > 2 or not truth.size:
        raise ValueError(
            "y_true and y_pred must have the same (n_samples, n_targets), at least one of each, "
            f"but they have {truth.shape} and {action.shape}."
        )
    weights = 1.0 if sample_weight is None else given["sample_weight"]
    weights = _check_weights(weights, Shape(len(truth), 0, truth.shape[1]))
    weights = np.broadcast_to(by_problem(NON_NEGATIVE.check("sample_weight", weights)), truth.shape)
    truth, action = (np.where(weights > 0, values, 1.0) for values in (truth, action))
    POSITIVE.check("y_true + noise_floor" if floor else "y_true", truth)
    if (action <= 0).any():
        return np.inf
    return float(np.average(Semilog()(truth, POSITIVE.check("y_pred", action)), weights=weights))


def semilog_scorer(
    estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """Return minus the :func:`mean_semilog_loss` of any regressor, for use as ``scoring=``.

    Rows are paired by position. Unlike a scorer from ``make_scorer``, it matches the column labels
    of y to the targets of a fitted :class:`LeastRectanglesRegressor`.
    """
    y, sample_weight = _as_predicted(estimator, X, y, sample_weight)
    return -mean_semilog_loss(y, estimator.predict(X), sample_weight=sample_weight)


def _as_predicted(estimator: Any, X: Any, y: Any, weights: Any) -> tuple[Any, Any]:
    """Put the targets of y and its weights in the order of the estimator's predictions for X."""
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    targets = getattr(getattr(last, "result_", None), "targets", None)
    if isinstance(last, LeastRectanglesRegressor):
        require_as_fitted("y", y, last._units.get("y"))
    rows = Labelled(None, [None], axes_of(X)[1][:1] if container(X.__class__) == "xarray" else ())
    given = _axes_of_fit(last, targets=targets).match({"X": rows, "y": y, "sample_weight": weights})
    return unwrapped("y", given["y"]), unwrapped("sample_weight", given["sample_weight"])
