"""A solved problem as statistics sees it. Here the first axis runs over a batch's problems."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import aslinearoperator

from semilog._arrays import Floats
from semilog._core import evaluation
from semilog._core.csr import CsrMatrix
from semilog._core.dense import DenseMatrix
from semilog._derivatives import Points
from semilog._matrices import to_scipy
from semilog._options import by_problem
from semilog._problem import Problem
from semilog._result import Result
from semilog.stats._kappa import estimate_kappa
from semilog.stats._numerics import quietly

_SHAPES = {"semilog": 1.0, "modified": 2.0}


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
        self.problem, self.batched, self.public = problem, problem._batched, problem._join
        self.X, self.threads = _matrix(problem), problem._model.threads
        self.sizes = problem._shape(problem._model.matrix)
        self.theta = problem._vector("result.theta", result.theta).T.copy()
        self.y = by_problem(problem._y).T.astype(float)
        self._read(result)

        self.counted = self.weights > 0
        #: How many observations each row stands for, and the precision of each of them.
        self.repeats = self.weights if frequency_weights else self.counted
        unequal = "weights" in problem._options and not frequency_weights
        self.precisions = self.weights if unequal else np.ones((1, 1))
        #: The middle of a sandwich is held in this unit, since the weights' squares may not fit.
        self.unit = self.weights.max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
        self.frequency_weights, self.n_obs = frequency_weights, self.repeats.sum(axis=1)
        self.excess = np.maximum(
            self.losses.sum(axis=1) - problem._loss.floor * self.weights.sum(axis=1), 0
        )
        # A gap this small puts theta within a few hundredths of a standard error of the minimum.
        self.solved = result.converged | (result.gap < 1e-3 * self.excess / self.n_obs)
        self.free = self.lower < self.upper
        self.has_total = "total" in problem._options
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
        self.lower, self.upper = bounds[:, 0], bounds[:, 1]

        def record(points: Points) -> None:
            objective = points.objective
            objective.note = None
            evaluation.derivatives(
                objective, self.theta, values, np.empty((k, p)), prior=self.prior
            )
            evaluation.by_row(objective, self.theta, *rows, bounds=bounds)  # type: ignore[misc]

        self.problem._at(result.theta, "theta", record)
        exists = np.isfinite(values) & np.isfinite(self.theta).all(axis=1)
        np.copyto(rows[1:], 0, where=~(exists[:, None] & (self.weights > 0)))
        self.prior[~exists] = 0
        rounding = 1e-12 * np.sum(self.curvatures * self.mu**2, axis=1, where=self.weights > 0)
        outside = ((self.theta < self.lower) | (self.theta > self.upper)).any(axis=1)
        differs = abs(values - result.loss) > 1e-6 * abs(np.asarray(result.loss)) + rounding
        if (np.isfinite(result.loss) & (outside | differs)).any():
            raise ValueError(
                "result did not come from this problem: its theta has another loss here, or is "
                "out of bounds. Give Problem the X, y and options that were solved."
            )

    def option(self, name: str) -> Floats:
        """Return an option, or 0, in a shape that broadcasts with (k, N) or (k, p)."""
        return by_problem(self.problem._options.get(name, np.zeros(()))).T.astype(float)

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

    def without_likelihood(self) -> list[str]:
        """Name whatever keeps this fit from being maximum likelihood under an error model."""
        loss = self.problem._loss.name
        return (
            [f"loss={loss!r}"] * (loss not in _SHAPES)
            + ["prediction_bounds"] * ("low" in self.problem._options)
            + self.penalties
        )

    def require_model(self, purpose: str) -> float:
        """Return the error model's c, or refuse `purpose` if there is no such model."""
        if obstacles := self.without_likelihood():
            raise ValueError(
                f"{purpose} needs a likelihood, and a fit with {' and '.join(obstacles)} has none "
                "here. The default standard errors, conf_int and fitted_interval need none."
            )
        return _SHAPES[self.problem._loss.name]

    @quietly
    def likeliest_kappa(self, c: float) -> Floats:
        unequal = self.precisions is self.weights
        return estimate_kappa(self.excess / self.n_obs, c, self.weights if unequal else None)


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
