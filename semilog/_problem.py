"""A problem, checked once and then evaluated or solved any number of times."""

from collections.abc import Callable
from math import inf
from typing import Any, Literal

from numpy.typing import ArrayLike

from semilog._arguments import Arguments, effective
from semilog._backends import make_backend
from semilog._controls import DEFAULTS
from semilog._core.objective.model import Model
from semilog._minimise import minimise
from semilog._result import Result
from semilog._validation.arrays import Floats
from semilog.losses import SmoothLoss

Space = Literal["theta", "log"]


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
    l2 : float, optional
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
        lower: ArrayLike | None = 0.0,
        upper: ArrayLike | None = inf,
        total: ArrayLike | None = None,
        prior: ArrayLike | None = None,
        prior_weight: ArrayLike | None = None,
        l1: ArrayLike | None = 0.0,
        l2: ArrayLike | None = None,
        l2_operator: Any = None,
        prediction_bounds: tuple[ArrayLike, ArrayLike] | None = None,
        n_threads: int | None = None,
    ) -> None:
        options = {
            "weights": weights, "noise_floor": noise_floor, "offset": offset,
            "lower": lower, "upper": upper, "total": total, "prior": prior,
            "prior_weight": prior_weight, "l1": l1, "l2": l2, "l2_operator": l2_operator,
            "prediction_bounds": prediction_bounds,
        }  # fmt: skip
        self._prepare((X, y, loss, invalid, n_threads, effective(options)))

    def _prepare(self, state: tuple[Any, ...]) -> None:
        X, y, loss, invalid, n_threads, given = self._state = state
        arguments = Arguments(X, y, loss, invalid, n_threads, **given)
        self._backend = make_backend(arguments, exposed=True)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._prepare(state)

    @property
    def _model(self) -> Model:
        """What ``semilog.cython_api`` opens."""
        return self._backend.model

    def __repr__(self) -> str:
        (n_rows, n_cols, n_problems), loss = self._backend.shape, self._backend.arguments.loss
        batch = "" if n_problems is None else f", {n_problems} right-hand sides"
        options = "".join(f", {name}" for name in self._state[-1])
        return f"<Problem: {n_rows} x {n_cols}{batch}, loss={loss!r}{options}>"

    def solve(
        self,
        *,
        theta0: ArrayLike | None = None,
        method: Literal["auto", "descent", "newton"] = "auto",
        tol: float = DEFAULTS.tol,
        max_iter: int | None = None,
        max_time: float | None = None,
        callback: Callable[[Any], object] | None = None,
        progress: bool = False,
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
        return minimise(self._backend, theta0, method, tol, max_iter, max_time, callback, progress)

    def loss(self, theta: ArrayLike, space: Space = "theta") -> Any:
        """Return the whole objective, which is infinite where a prediction leaves its domain.

        This and the four methods after it suit :func:`scipy.optimize.minimize` as they are. They
        do not check the bounds or the total. With ``space="log"`` their argument is log(theta),
        in which the objective is not convex. For a batch, theta has shape (p, k) and the last
        axis of each answer runs over the problems.
        """
        return self._backend.loss(self._backend.vector("theta", theta), _is_log(space))

    def gradient(self, theta: ArrayLike, space: Space = "theta") -> Floats:
        """Return the gradient. Derivatives are NaN where the loss is infinite."""
        return self.loss_and_gradient(theta, space)[1]

    def loss_and_gradient(self, theta: ArrayLike, space: Space = "theta") -> tuple[Any, Floats]:
        """Return both from one pass over X."""
        return self._backend.loss_and_gradient(self._backend.vector("theta", theta), _is_log(space))

    def hessian(self, theta: ArrayLike, space: Space = "theta") -> Any:
        """Return the Hessian: a CSR array if X is sparse, except for a batch, and else dense."""
        return self._backend.hessian(self._backend.vector("theta", theta), _is_log(space))

    def hessp(self, theta: ArrayLike, v: ArrayLike, space: Space = "theta") -> Floats:
        """Return the Hessian times v, without forming the Hessian."""
        backend = self._backend
        return backend.hessp(backend.vector("theta", theta), backend.vector("v", v), _is_log(space))

    def predict(self, theta: ArrayLike) -> Floats:
        """Return ``X @ theta + offset``, with NaN in any row of X that could not be used."""
        return self._backend.predict(self._backend.vector("theta", theta))

    def row_losses(self, theta: ArrayLike) -> Floats:
        """Return each row's weighted loss, which is 0 for a row that does not count.

        They add up to :meth:`loss`, less any prior and penalties.
        """
        return self._backend.row_losses(self._backend.vector("theta", theta))


def _is_log(space: Space) -> bool:
    if space not in ("theta", "log"):
        raise ValueError(f"space must be 'theta' or 'log', got {space!r}.")
    return space == "log"
