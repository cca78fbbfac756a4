"""A problem, checked once and then evaluated or solved any number of times."""

from collections.abc import Callable
from math import inf
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from semilog._backends.derivatives import Points
from semilog._controls import DEFAULTS, Controls, check_controls, count_problems, progress_bar
from semilog._core import driver, evaluation
from semilog._core.csr import CsrMatrix
from semilog._core.dense import DenseMatrix
from semilog._core.model import Model, RowLoss
from semilog._core.objective import Objective
from semilog._core.sharing import protect
from semilog._core.threads import max_threads
from semilog._result import (
    INFEASIBLE,
    OBSTACLES,
    OUT_OF_RANGE,
    Result,
    batch_result,
    warn_if_unfinished,
)
from semilog._validation.arrays import FLOAT64, Floats, real_array, refuse_entries, whole_number
from semilog._validation.containers import container, is_wrapped
from semilog._validation.diagnosis import conflict_error, invalid_rows_error
from semilog._validation.labels import Axes
from semilog._validation.matrices import as_matrix, check_entries, is_clean, wild_rows
from semilog._validation.options import Shape, as_loss, by_problem, check_options
from semilog._validation.screening import ignored_rows, screen_rows
from semilog.losses import SmoothLoss
from semilog.losses._smooth import BY_NAME

Space = Literal["theta", "log"]
_COMPILED = {name: (loss, RowLoss(loss)) for name, loss in BY_NAME.items()}
_ZERO, _TOL = 0.0, 1e-8  # defaults, recognised by identity so that the plain call stays cheap


class Problem:
    """Find theta >= 0 for which ``X @ theta`` is close to y.

    A problem never changes the caller's arrays, and is safe to use from several threads at once.
    It keeps a reference to every argument, and reads these in place instead of copying them:

    - X, if it is a contiguous float64 array, the float64 columns of a frame, an operator, or the
      float64 values of a CSR matrix with sorted, distinct indices (which it copies);
    - a CSR `l2_operator` of that kind;
    - y and each option that is a float64 or float32 array, whatever its strides;
    - a two-dimensional Dask y, which each call computes again.

    They are checked only once. After changing one make a new problem, as the old one's answers
    then mean nothing; or pass copies. A pickle holds the arguments as they are when it is written.

    Any array may be a pandas, Polars or Dask frame or series, or an xarray DataArray. Labels are
    matched to those of X and y: the same ones in another order are aligned, unless one side merely
    counts from 0, and any other disagreement is an error. Masked entries are NaN. Quantities that
    are compared, such as y and `offset`, must have the same unit.

    Parameters
    ----------
    X : array, sparse matrix, data frame, LinearOperator or Dask array, shape (N, p)
        Finite and non-negative in every row that counts. It may be negative under the squared
        and Linex losses.
    y : array_like, shape (N,) or (N, k)
        The observations. Each of k columns is a problem of its own. Then a row option may have
        shape (N, k), a column option (p, k), and `total` and `l2` shape (k,).
    loss : str or semilog.losses.SmoothLoss, default "semilog"
        ``"semilog"``, ``"modified"``, ``"squared"``, ``"relative"``, ``"reverse_entropy"``,
        ``"poisson"``, ``"linex"``, or the matching object, such as ``Linex(k)``, but no subclass.
    weights : float or array_like of shape (N,), optional
        Weight 2 equals repeating a row, and weight 0 deleting it, whatever it holds. Weight 0 is
        refused where it would lift a prediction bound.
    invalid : {"raise", "omit"}
        What to do with rows that no theta can fit: y is missing, masked or outside the loss's
        domain, or the prediction is forced outside it. ``"omit"`` also leaves out the rows in
        which X or a row option holds NaN.
    noise_floor : float or array_like of shape (N,), optional
        s >= 0 for a loss of the ratio z, which becomes ``(mu + s) / (y + s)``. Errors count as
        relative above s and as absolute below it, and any y > -s is valid.
    offset : float or array_like of shape (N,), optional
        A known background: the prediction is ``mu = X @ theta + offset``.
    lower, upper : float or array_like of shape (p,), default 0 and inf
        Bounds on theta, with 0 <= lower <= upper. Equal bounds fix a coefficient.
    total : float, optional
        Keep ``theta.sum() == total``: 1 for proportions.
    prior, prior_weight : float or array_like of shape (p,), optional
        Add ``sum(prior_weight * (r - 1) * log(r))`` with ``r = theta / prior``. A prior of 0 holds
        its coefficient at 0, and one of weight 0 is ignored.
    l1 : float or array_like of shape (p,), default 0
        Add ``sum(l1 * theta)``.
    l2 : float, default 0
        Add ``l2 / 2 * sum((l2_operator @ theta) ** 2)``.
    l2_operator : array or sparse matrix with p columns, optional
        By default the identity. :func:`semilog.difference_operator` gives one that smooths.
    prediction_bounds : pair (a, b) of floats or arrays of shape (N,), optional
        Keep a < mu < b, given a < y < b. Only for the semilog loss.
    n_threads : int, optional
        The most threads to use. By default ``OMP_NUM_THREADS``, or the cores that the process's
        affinity and CPU quota allow.

    Examples
    --------
    >>> import semilog
    >>> problem = semilog.Problem([[1, 0], [0, 1], [1, 1], [2, 1]], [2, 3, 6, 5])
    >>> theta = problem.solve().theta
    >>> problem.predict(theta).round(3)
    array([1.79 , 2.935, 4.725, 6.515])
    """

    _names: list[Any] | None = None  # of the columns of X
    _labels: Any = None  # of its rows
    _targets: list[Any] | None = None  # of the columns of y
    _axes = Axes()
    _wild_rows: NDArray[np.bool_] | None = None  # those of X that could not be read
    _first_problem = 0  # the number that errors give to the first column of y
    _exposed = True  # whether the caller can change its arrays before our last use of them

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        loss: str | SmoothLoss = "semilog",
        weights: ArrayLike | None = None,
        invalid: Literal["raise", "omit"] = "raise",
        noise_floor: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        lower: ArrayLike | None = _ZERO,
        upper: ArrayLike | None = inf,
        total: ArrayLike | None = None,
        prior: ArrayLike | None = None,
        prior_weight: ArrayLike | None = None,
        l1: ArrayLike | None = _ZERO,
        l2: ArrayLike | None = _ZERO,
        l2_operator: Any = None,
        prediction_bounds: tuple[ArrayLike, ArrayLike] | None = None,
        n_threads: int | None = None,
    ) -> None:
        given: dict[str, Any] = {}
        if not (
            weights is noise_floor is offset is total is prior is prior_weight is None
            and l2_operator is prediction_bounds is None
            and lower is l1 is l2 is _ZERO
            and upper is inf
        ):
            every = {
                "weights": weights, "noise_floor": noise_floor, "offset": offset,
                "lower": lower, "upper": upper, "total": total, "prior": prior,
                "prior_weight": prior_weight, "l1": l1, "l2": l2, "l2_operator": l2_operator,
                "prediction_bounds": prediction_bounds,
            }  # fmt: skip
            given = {
                name: value
                for name, value in every.items()
                if not (value is None or value is _ZERO or (name == "upper" and value is inf))
            }
        self._prepare(X, y, loss, invalid, n_threads, given)

    def __new__(cls, X: Any = None, y: Any = None, *_: Any, **options: Any) -> "Problem":
        plain = type(X) is type(y) is np.ndarray or cls is not Problem
        return object.__new__(cls if plain else problem_class(X, y))

    __new__.__wrapped__ = __init__  # type: ignore[attr-defined]  # the signature for help()

    def _prepare(
        self, X: Any, y: Any, loss: Any, invalid: Any, n_threads: Any, given: dict[str, Any]
    ) -> None:
        self._arguments = X, y, loss, invalid, n_threads, given
        plain = not given and type(X) is type(y) is np.ndarray
        if not plain and any(map(is_wrapped, (X, y, *given.values()))):
            X, y, given = self._match_labels(X, y, given)
        if type(loss) is str and loss in _COMPILED:
            self._loss, row_loss = _COMPILED[loss]
        else:
            self._loss = as_loss(loss)
            row_loss = RowLoss(self._loss)
        if invalid != "raise" and invalid != "omit":
            raise ValueError(f"invalid must be 'raise' or 'omit', got {invalid!r}.")
        threads = (
            max_threads()
            if n_threads is None
            else min(whole_number("n_threads", n_threads, least=1), 1024)
        )
        self._take(X, y, given, row_loss, threads, invalid)

    def _take(
        self, X: Any, y: Any, given: dict[str, Any], row_loss: RowLoss, threads: int, invalid: str
    ) -> None:
        """Check the arrays and build the model. The Dask problems have their own way."""
        if type(X) is not np.ndarray and _is_dask(X):
            raise TypeError(
                f"X is a Dask array, which {type(self).__name__} would have to load whole. Pass it "
                "to semilog.Problem itself, or pass X.compute()."
            )
        matrix = as_matrix("X", X, threads, self._loss.signed_matrix)
        if type(y) is not np.ndarray or y.dtype is not FLOAT64 or not y.flags.aligned:
            y = real_array("y", y, keep_float32=True)
        if not 0 < y.ndim < 3 or len(y) != matrix.n_rows:
            raise _shape_error(matrix.n_rows, y.shape)
        self._y, self._batched = y, y.ndim == 2
        n_problems = y.shape[1] if self._batched else 1
        self._options: dict[str, Any] = {}
        if given or not is_clean(matrix, self._loss.signed_matrix):
            matrix = self._check_values(matrix, given, threads, invalid == "omit")
        self._model = Model(matrix, self._y, row_loss, n_problems, threads, self._options)
        if self._exposed:
            self._pins = protect(self._model)
        self._workspaces: list[Objective] = []
        if not self._batched or (
            invalid == "raise" and n_problems and not self._model.is_plainly_valid()
        ):
            self._screen(invalid == "raise")

    def _check_values(self, matrix: Any, given: dict[str, Any], threads: int, omit: bool) -> Any:
        """Check the options and the entries of X. Return X without those that do not count."""
        loss, shape, signed = self._loss, self._shape(matrix), self._loss.signed_matrix
        options = self._options = check_options(given, loss, shape, threads)
        self._y = screen_rows(matrix, self._y, options, loss, omit, shape.origin)
        if is_clean(matrix, signed):
            return matrix
        self._wild_rows, ignored = wild_rows(matrix, signed), ignored_rows(self._y, options, loss)
        return check_entries(
            "X", matrix, threads, signed=signed, ignored=ignored, columns=self._names
        )

    def _match_labels(self, X: Any, y: Any, given: dict[str, Any]) -> tuple[Any, Any, Any]:
        axes = self._axes = Axes()
        given = axes.match({"X": X, "y": y} | given, apart=True)
        self._names, self._targets = axes.names("columns", "X"), axes.names("targets", "y")
        self._labels = axes.row_labels()
        return given.pop("X"), given.pop("y"), given

    def _shape(self, matrix: Any) -> Shape:
        n_problems = self._y.shape[1] if self._batched else None
        return Shape(matrix.n_rows, matrix.n_cols, n_problems, (0, self._first_problem))

    def _screen(self, strict: bool) -> None:
        objective = Objective(self._model, self._model.threads)
        problem = evaluation.first_invalid(objective) if self._batched else 0
        if problem is not None:
            n_invalid, out_of_range = evaluation.load(objective, problem)
            if n_invalid and strict:
                raise self._invalid(objective, problem)
            if out_of_range:
                raise ValueError(OBSTACLES[OUT_OF_RANGE])
        self._workspaces.append(objective)

    def _invalid(self, objective: Objective, problem: int) -> ValueError:
        kept = evaluation.row_weights(objective)
        return invalid_rows_error(
            self._y, problem, kept, self._loss, self._options, self._labels, self._targets,
            first_problem=self._first_problem,
        )  # fmt: skip

    def _workspace(self) -> Objective:
        """Scratch memory for one thread, to be put back on `_workspaces` after use."""
        try:
            return self._workspaces.pop()
        except IndexError:
            return Objective(self._model, self._model.threads)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        self._prepare(*arguments)

    def __repr__(self) -> str:
        batch = f", {self._model.n_problems} right-hand sides" if self._batched else ""
        options = "".join(f", {name}" for name in self._arguments[-1])
        return (
            f"<Problem: {len(self._y)} x {self._model.n_cols}{batch}, loss={self._loss!r}{options}>"
        )

    def solve(
        self,
        *,
        theta0: ArrayLike | None = None,
        method: Literal["auto", "descent", "newton"] = "auto",
        tol: float = _TOL,
        max_iter: int | None = None,
        max_time: float | None = None,
        callback: Callable[[Any], object] | None = None,
        progress: bool = False,
        _route: str | None = None,
    ) -> Result:
        """Minimise the loss.

        Parameters
        ----------
        theta0 : float or array_like of shape (p,) or (p, k), optional
            A warm start. It is moved inside the bounds, and dropped if it is far worse than the
            default start.
        method : {"auto", "descent", "newton"}
            ``"auto"`` is scaled steepest descent while far from the minimum, then Newton's
            method. The others run one phase alone.
        tol : float, default 1e-8
            How close the loss must come to its minimum, relative to its height above the loss's
            floor. Rounding is allowed for besides.
        max_iter : int, optional
            The most iterations for each problem; by default 100,000.
        max_time : float, optional
            Seconds after which no further iteration starts, for the whole call.
        callback : callable, optional
            Called after each iteration with an object that has ``theta``, ``loss``,
            ``optimality``, ``n_iter`` and ``problem``. It may raise ``StopIteration`` to stop that
            problem. A batch with a callback runs on one thread.
        progress : bool, default False
            Show a progress bar.

        Returns
        -------
        Result

        Warns
        -----
        ConvergenceWarning
            Once, if any problem is unfinished and was not stopped by the callback.
        """
        return self._solve(theta0, method, tol, max_iter, max_time, callback, progress, _route)

    def _solve(
        self, theta0: Any, method: Any, tol: Any, max_iter: Any, max_time: Any, callback: Any,
        progress: Any, route: str | None,
    ) -> Result:  # fmt: skip
        start = None if theta0 is None else self._start(theta0)
        if (
            tol is _TOL
            and max_iter is max_time is callback is route is None
            and method == "auto"
            and not progress
        ):
            result = self._run(DEFAULTS, start, None)
        else:
            with progress_bar(progress, self._model.n_problems if self._batched else None) as bar:
                controls = check_controls(
                    method, tol, max_iter, max_time, callback, route, None if self._batched else bar
                )
                result = self._run(controls, start, bar)
        if np.count_nonzero(result._status) if self._batched else result._status:
            if not self._batched and result._obstacle == INFEASIBLE:
                raise self._conflict(result.theta)
            warn_if_unfinished(result, stacklevel=3)
        return result

    def _start(self, theta0: Any) -> NDArray[Any]:
        model = self._model
        shape = Shape(len(self._y), model.n_cols, model.n_problems if self._batched else None)
        start = shape.field("theta0", self._axes.match_later("theta0", theta0), model.n_cols)
        # In a batch, NaN is what an earlier solve left for a problem without data.
        bad = np.isinf(start) if start.ndim == 2 else ~np.isfinite(start)
        refuse_entries("theta0", start, bad, "be finite")
        return start

    def _run(self, controls: Controls, start: NDArray[Any] | None, bar: Any) -> Result:
        if self._batched:
            theta, outcomes = driver.solve_batch(self._model, controls, start, count_problems(bar))
            return batch_result(theta, outcomes, self._names, self._targets)
        objective = self._workspace()
        objective.note = None
        result = Result(driver.solve_one(objective, controls, start), self._names)
        self._workspaces.append(objective)
        return result

    def _conflict(self, theta: Floats) -> ValueError:
        objective = self._workspace()
        evaluation.load(objective, 0)
        kept = evaluation.row_weights(objective)
        return conflict_error(self.predict(theta), self._y, kept, self._options, self._labels)

    def _vector(self, name: str, value: Any) -> Floats:
        array = real_array(name, self._axes.match_later(name, value))
        shape = (self._model.n_cols, self._model.n_problems)[: 1 + self._batched]
        if array.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, but its shape is {array.shape}.")
        return array.reshape(shape[0], -1)

    def _at(self, theta: Any, space: Space, ask: Callable[..., Any], *arguments: Any) -> Any:
        """Ask something of each problem at its own theta."""
        if space not in ("theta", "log"):
            raise ValueError(f"space must be 'theta' or 'log', got {space!r}.")
        points = self._vector("theta", theta).T
        objective = self._workspace()
        answers = ask(Points(objective, points, space == "log"), *arguments)
        self._workspaces.append(objective)
        return answers

    def _join(self, answers: Any) -> Any:
        """Put the problems last, as users have them, or drop that axis for a single problem."""
        if self._batched:
            return answers.transpose(*range(1, answers.ndim), 0)
        return answers[0] if answers.ndim > 1 else answers.item()

    def loss(self, theta: ArrayLike, space: Space = "theta") -> Any:
        """Return the whole objective, which is infinite where a prediction leaves its domain.

        This and the four methods after it suit :func:`scipy.optimize.minimize` as they are. They
        do not check the bounds or the total. With ``space="log"`` their argument is log(theta),
        in which the objective is not convex. For a batch, theta has shape (p, k) and the last
        axis of each answer runs over the problems.
        """
        return self._join(self._at(theta, space, Points.loss))

    def gradient(self, theta: ArrayLike, space: Space = "theta") -> Floats:
        """Return the gradient. Derivatives are NaN where the loss is infinite."""
        return self.loss_and_gradient(theta, space)[1]

    def loss_and_gradient(self, theta: ArrayLike, space: Space = "theta") -> tuple[Any, Floats]:
        """Return both from one pass over X."""
        values, gradients = self._at(theta, space, Points.loss_and_gradient)
        return self._join(values), self._join(gradients)

    def hessian(self, theta: ArrayLike, space: Space = "theta") -> Any:
        """Return the Hessian: a CSR array if X is sparse, except for a batch, and else dense."""
        given_as_operator = hasattr(self._arguments[0], "matvec")  # it may be held as sparse
        if isinstance(self._model.matrix, CsrMatrix) and not (self._batched or given_as_operator):
            return self._at(theta, space, Points.sparse_hessian)
        return self._join(self._at(theta, space, Points.hessian))

    def hessp(self, theta: ArrayLike, v: ArrayLike, space: Space = "theta") -> Floats:
        """Return the Hessian times v, without forming the Hessian."""
        return self._join(self._at(theta, space, Points.hessp, self._vector("v", v).T))

    def predict(self, theta: ArrayLike) -> Floats:
        """Return ``X @ theta + offset``, with NaN in any row of X that could not be used."""
        if self._batched and isinstance(matrix := self._model.matrix, DenseMatrix):
            with np.errstate(all="ignore"):  # one matrix product beats one for each problem
                prediction = matrix.array @ self._vector("theta", theta)
                if "offset" in self._options:
                    prediction += by_problem(self._options["offset"])
        else:
            prediction = self._join(self._at(theta, "theta", Points.by_row, "prediction"))
        if self._wild_rows is not None:
            prediction[self._wild_rows] = np.nan
        return prediction

    def row_losses(self, theta: ArrayLike) -> Floats:
        """Return each row's weighted loss, which is 0 for a row that does not count.

        They add up to :meth:`loss`, less any prior and penalties.
        """
        return self._join(self._at(theta, "theta", Points.by_row, "losses"))


def _is_dask(value: Any) -> bool:
    return container(value.__class__) == "dask array"


def problem_class(X: Any, y: Any, *, solved_at_once: bool = False) -> type[Problem]:
    """A single Dask column of y is smaller than an X in memory, and is simply computed."""
    if not (_is_dask(X) or (_is_dask(y) and y.ndim == 2)):
        return Problem
    from semilog._backends.dask import ColumnBlockProblem, RowBlockProblem, UncheckedColumns

    if _is_dask(X):
        return RowBlockProblem
    return UncheckedColumns if solved_at_once else ColumnBlockProblem


def _shape_error(n_rows: int, shape: tuple[int, ...]) -> ValueError:
    remedy = (
        " Each problem is a column of y, so pass y.T."
        if len(shape) == 2 and shape[1] == n_rows
        else ""
    )
    return ValueError(
        f"y must have shape ({n_rows},) or ({n_rows}, k), as X has {n_rows} rows, but its shape "
        f"is {shape}.{remedy}"
    )
