"""The one view of a fit from inside the library. `stats` and `plot` see a problem only so."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from semilog._backends import InMemory
from semilog._backends.base import problems_last
from semilog._backends.derivatives import Points
from semilog._core.bindings import evaluation
from semilog._core.matrix.csr import CsrMatrix
from semilog._core.matrix.dense import DenseMatrix
from semilog._problem import Problem
from semilog._result import Result
from semilog._validation.arrays import Floats
from semilog._validation.matrices import as_matrix, to_scipy
from semilog._validation.options import OPTIONS, by_problem

#: Nanoseconds. The solver's threads and those of NumPy's BLAS spin against each other, which a
#: shorter job feels.
_WORTH_THREADS = 5e7
#: The penalties that have rows, in the core's order, each with the name that messages give it.
_ROW_PENALTIES = {"prior": "prior", "penalty": "l2"}


class FitView:
    """A problem at a result's theta. The first axis of each array runs over a batch's problems.

    Attributes
    ----------
    X : array, CSR array or LinearOperator
    y, mu, weights, losses, slopes, curvatures : shape (k, N)
        `weights` is 0 in a row that does not count, and the last three are weighted.
    theta, lower, upper, gradient : shape (k, p)
        `gradient` is that of the whole objective.
    objective, exists : shape (k,)
        `exists` marks the problems whose theta and objective are finite.
    options : dict
        The checked options, in the shapes in which they were given.
    penalties : list of str
        The options that add something to the data's loss.
    penalty_rows, penalty_curvatures : shapes (m, p) and (k, m)
        The rows of every penalty in one matrix, and the weighted second derivative of each.
    penalty_slope : shape (k, p)
        The gradient of the linear penalty, which has no rows.
    gram_cost, pass_cost : float
        Nanoseconds for `gram`, and for a product with X and its transpose.
    """

    def __init__(self, problem: Problem, result: Result) -> None:
        if not (isinstance(problem, Problem) and isinstance(result, Result)):
            raise TypeError(
                "problem and result must be a semilog.Problem and the Result of solving it, got "
                f"{type(problem).__name__} and {type(result).__name__}."
            )
        if not isinstance(backend := problem._backend, InMemory):
            raise TypeError(
                "Inference and its plots do not take a Dask X. Build the problem from X.compute()."
            )
        arguments, model = backend.arguments, backend.model
        self.X, self.y = _matrix(backend), by_problem(backend.y).T.astype(float)
        self.loss, self.threads = arguments.loss, arguments.threads
        self.options = {
            name: value for name, value in backend.options.items() if isinstance(value, np.ndarray)
        }
        self._matrix = model.matrix
        self._terms = [name for key, name in _ROW_PENALTIES.items() if key in backend.options]
        self.sizes, self.batched = backend.shape, backend.batched
        self.names, self.targets = result.names, arguments.targets
        self.axes, self.row_labels = arguments.axes, arguments.row_labels
        self.gram_cost, self.pass_cost = model.matrix.gram_cost, model.matrix.pass_cost
        backend.at(backend.vector("result.theta", result.theta), False, self._evaluate)

    def __getstate__(self) -> dict[str, Any]:
        """A compiled matrix cannot be pickled, so `gram` makes another from X."""
        return vars(self) | {"_matrix": None}

    def _evaluate(self, points: Points) -> None:
        objective, theta = points.objective, points.theta
        (k, p), rows = theta.shape, np.empty((5, *self.y.shape))
        self.objective, bounds = np.empty(k), np.empty((k, 2, p))
        self.theta, self.gradient = theta, np.empty((k, p))
        self.mu, self.losses, self.slopes, self.curvatures, self.weights = rows
        self.lower, self.upper = bounds[:, 0], bounds[:, 1]
        objective.note = None
        matrices = [to_scipy(matrix) for matrix in evaluation.matrices(objective)[1:]]
        ends = np.cumsum([matrix.shape[0] for matrix in matrices], dtype=int)
        self.penalty_rows: Any = sp.vstack(matrices, "csr") if matrices else np.empty((0, p))
        self.penalty_curvatures = second = np.zeros((k, self.penalty_rows.shape[0]))
        self.penalty_slope = np.broadcast_to(self.option("l1"), (k, p))
        evaluation.derivatives(objective, theta, self.objective, self.gradient, penalties=second)
        evaluation.by_row(objective, theta, *rows, bounds=bounds)  # type: ignore[misc]
        self.exists = np.isfinite(self.objective) & np.isfinite(theta).all(axis=1)
        second[~self.exists] = self.gradient[~self.exists] = 0
        parts = dict(zip(self._terms, np.split(second, ends, axis=1)[:-1], strict=True))
        parts["l1"] = self.penalty_slope
        self.penalties = [name for name in OPTIONS if name in parts and parts[name].any()]

    def option(self, name: str) -> Floats:
        """Return an option, or 0, in a shape that broadcasts with (k, N) or (k, p)."""
        return by_problem(self.options.get(name, np.zeros(()))).T.astype(float)

    def public(self, values: Any) -> Any:
        """Return an array of this view's layout in the user's."""
        return problems_last(values, self.batched)

    def gram(self, weights: Floats) -> Floats:
        """Return Xᵀ diag(w) X for each row w of `weights`, by the solver's kernels."""
        k, p = len(weights), self.X.shape[1]
        if not weights.any():
            return np.zeros((k, p, p))
        if not np.isfinite(weights).all():
            raise ValueError(
                "The loss's derivatives overflow at this fit. Bring the weights or y nearer to 1."
            )
        if self._matrix is None:
            self._matrix = as_matrix("X", self.X, self.threads, signed=True)
        threads = self.threads if k * self.gram_cost > _WORTH_THREADS else 1
        return evaluation.gram(self._matrix, np.ascontiguousarray(weights, float), threads)


def _matrix(backend: InMemory) -> Any:
    matrix = backend.model.matrix
    if isinstance(matrix, DenseMatrix):
        return matrix.array
    if isinstance(matrix, CsrMatrix):
        return to_scipy(matrix)
    return aslinearoperator(backend.arguments.X)
