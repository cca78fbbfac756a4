"""A solved problem as statistics sees it. Here the first axis runs over a batch's problems.

This is the only module of `stats` and `plot` that knows how a `Problem` is held.
"""

from typing import Any

import numpy as np
from scipy.sparse.linalg import aslinearoperator

from semilog._backends.derivatives import Points
from semilog._core import evaluation
from semilog._core.csr import CsrMatrix
from semilog._core.dense import DenseMatrix
from semilog._problem import Problem
from semilog._result import Result
from semilog._validation.arrays import Floats, refuse_entries
from semilog._validation.labels import Axes
from semilog._validation.matrices import to_scipy
from semilog._validation.options import by_problem
from semilog.stats._numerics import quietly

#: Nanoseconds. The solver's threads and those of NumPy's BLAS spin against each other, which a
#: shorter job feels.
_WORTH_THREADS = 5e7


class Fit:
    """Each row's weight, prediction, loss and derivatives at the solution, and the options.

    A row that does not count has weight, loss and derivatives 0. So has every row of a problem
    that has no solution.
    """

    @quietly
    def __init__(self, problem: Problem, result: Result, frequency_weights: bool = False) -> None:
        if not (isinstance(problem, Problem) and isinstance(result, Result)):
            raise TypeError(
                "problem and result must be a semilog.Problem and the Result of solving it, got "
                f"{type(problem).__name__} and {type(result).__name__}."
            )
        self._problem, self.batched, self.public = problem, problem._batched, problem._join
        self.X, self.loss = _matrix(problem), problem._loss
        self.names, self.row_labels, self.targets = result.names, problem._labels, problem._targets
        matrix = problem._model.matrix
        #: Nanoseconds for `gram`, and for a product with X and its transpose.
        self.gram_cost, self.pass_cost = matrix.gram_cost, matrix.pass_cost
        self.sizes = problem._shape(matrix)
        self.theta = problem._vector("result.theta", result.theta).T.copy()
        self.y = by_problem(problem._y).T.astype(float)
        self._read(result)

        self.counted = self.weights > 0
        #: How many observations each row stands for, and the precision of each of them.
        self.repeats = self.weights if frequency_weights else self.counted
        unequal = self.has("weights") and not frequency_weights
        self.precisions = self.weights if unequal else np.ones((1, 1))
        #: The middle of a sandwich is held in this unit, since the weights' squares may not fit.
        self.unit = self.weights.max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
        self.frequency_weights, self.n_obs = frequency_weights, self.repeats.sum(axis=1)
        self.excess = np.maximum(
            self.losses.sum(axis=1) - self.loss.floor * self.weights.sum(axis=1), 0
        )
        # A gap this small puts theta within a few hundredths of a standard error of the minimum.
        self.solved = result.converged | (result.gap < 1e-3 * self.excess / self.n_obs)
        self.slopes[~self.solved] = self.curvatures[~self.solved] = 0  # they could overflow
        self.free = self.lower < self.upper
        self.on_bound = self.free & ((self.theta == self.lower) | (self.theta == self.upper))
        self.has_total = self.has("total")
        self.l1, self.l2 = self.option("l1"), self.option("l2")
        penalty = problem._model.penalty
        self.L = None if penalty is None else to_scipy(penalty)
        self.penalties = [
            name
            for name, values in {"prior": self.prior, "l1": self.l1, "l2": self.l2}.items()
            if values.any()
        ]

    def _read(self, result: Result) -> None:
        (k, p), rows = self.theta.shape, np.empty((5, *self.y.shape))
        values, bounds, self.prior = np.empty(k), np.empty((k, 2, p)), np.zeros((k, p))
        self.mu, self.losses, self.slopes, self.curvatures, self.weights = rows
        self.lower, self.upper, self.gradient = bounds[:, 0], bounds[:, 1], np.empty((k, p))

        def record(points: Points) -> None:
            objective = points.objective
            objective.note = None
            evaluation.derivatives(objective, self.theta, values, self.gradient, prior=self.prior)
            evaluation.by_row(objective, self.theta, *rows, bounds=bounds)  # type: ignore[misc]

        self._problem._at(result.theta, "theta", record)
        exists = np.isfinite(values) & np.isfinite(self.theta).all(axis=1)
        np.copyto(rows[1:], 0, where=~(exists[:, None] & (self.weights > 0)))
        self.prior[~exists] = self.gradient[~exists] = 0
        rounding = 1e-12 * np.sum(self.curvatures * self.mu**2, axis=1, where=self.weights > 0)
        outside = ((self.theta < self.lower) | (self.theta > self.upper)).any(axis=1)
        differs = abs(values - result.loss) > 1e-6 * abs(np.asarray(result.loss)) + rounding
        if (np.isfinite(result.loss) & (outside | differs)).any():
            raise ValueError(
                "result did not come from this problem: its theta has another loss here, or is "
                "out of bounds. Give Problem the X, y and options that were solved."
            )

    def has(self, name: str) -> bool:
        """Say whether `Problem` was given an option."""
        return ("low" if name == "prediction_bounds" else name) in self._problem._options

    def option(self, name: str) -> Floats:
        """Return an option, or 0, in a shape that broadcasts with (k, N) or (k, p)."""
        return by_problem(self._problem._options.get(name, np.zeros(()))).T.astype(float)

    def option_for_new_rows(self, name: str, value: Any, n: int, default: float) -> Floats:
        """Check a row option for n new rows. If it is None, take what the fitted rows share."""
        if value is None and np.ndim(value := self._problem._options.get(name, default)):
            raise ValueError(f"The fitted rows had their own {name}, so give {name} for the new.")
        values = self.sizes.field(name, value, n)
        refuse_entries(
            name, values, ~(values >= 0) | np.isinf(values), "be finite and non-negative"
        )
        return by_problem(values).T.astype(float)

    def match(self, **new: Any) -> Any:
        """Put frames in the order of the fit's columns and targets, and of the new X's rows."""
        fitted, axes = self._problem._axes, Axes.of_fit(columns=self.names, targets=self.targets)
        axes.dims, axes.units = dict(fitted.dims), dict(fitted.units)
        return axes.match(new).values()

    def gram(self, weights: Floats) -> Floats:
        """Return Xᵀ diag(w) X for each row w of `weights`, by the solver's kernels."""
        k, p = len(weights), self.X.shape[1]
        if not weights.any():
            return np.zeros((k, p, p))
        if not np.isfinite(weights).all():
            raise ValueError(
                "The loss's derivatives overflow at this fit. Bring the weights or y nearer to 1."
            )
        threads = self._problem._model.threads if k * self.gram_cost > _WORTH_THREADS else 1
        y = np.zeros(weights.T.shape)
        squares = Problem(self.X, y, loss="squared", weights=weights.T / 2, n_threads=threads)
        return np.moveaxis(squares.hessian(np.zeros((p, k))), -1, 0)

    def reweighted(self, origin: Any, weights: Floats) -> Problem:
        """Return the batch of the problems numbered `origin`, with new weights and no penalty."""
        options: dict[str, Any] = {
            name: values[:, origin] if values.ndim == 2 else values
            for name, values in self._problem._options.items()
            if name in ("offset", "noise_floor", "low", "high")
        }
        if "low" in options:
            options["prediction_bounds"] = options.pop("low"), options.pop("high")
        if self.has_total:
            options["total"] = np.broadcast_to(self.option("total"), (len(self.y), 1))[origin, 0]
        return Problem(
            self.X,
            np.where(self.counted[origin], self.y[origin], np.nan).T,
            loss=self.loss,
            weights=weights.T,
            lower=self.lower[origin].T,
            upper=self.upper[origin].T,
            n_threads=self._problem._model.threads,
            **options,
        )

    @quietly
    def reachable(self) -> tuple[Floats, Floats]:
        """Return the bounds on each coefficient, tightened by any total."""
        if not self.has_total:
            return self.lower, self.upper
        total = self.option("total")
        upper = np.minimum(self.upper, self.lower + total - self.lower.sum(axis=1, keepdims=True))
        lower = np.maximum(self.lower, upper + total - upper.sum(axis=1, keepdims=True))
        return np.fmin(lower, self.theta), np.fmax(upper, self.theta)

    def require_minimum(self, result: Result) -> None:
        if not (self.batched or self.solved[0]):
            raise ValueError(
                f"result is not a minimum, so it has no standard errors. {result.message}"
            )


def _matrix(problem: Problem) -> Any:
    matrix = problem._model.matrix
    if matrix is None:
        raise TypeError(
            "Inference and its plots do not take a Dask X. Build the problem from X.compute()."
        )
    if isinstance(matrix, DenseMatrix):
        return matrix.array
    if isinstance(matrix, CsrMatrix):
        return to_scipy(matrix)
    return aslinearoperator(problem._arguments[0])
