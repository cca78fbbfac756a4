"""The one view of a fit from inside the library. `stats` and `plot` see a problem only so."""

from typing import Any

import numpy as np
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
from semilog._validation.matrices import to_scipy
from semilog._validation.options import by_problem

#: Nanoseconds. The solver's threads and those of NumPy's BLAS spin against each other, which a
#: shorter job feels.
_WORTH_THREADS = 5e7


class FitView:
    """A problem at a result's theta. The first axis of each array runs over a batch's problems.

    Attributes
    ----------
    X : array, CSR array or LinearOperator
    y, mu, weights, losses, slopes, curvatures : shape (k, N)
        `weights` is 0 in a row that does not count, and the last three are weighted.
    theta, lower, upper, gradient, prior : shape (k, p)
        `gradient` is that of the whole objective, and `prior` is the prior's curvature.
    objective : shape (k,)
    options : dict
        The checked options, in the shapes in which they were given.
    L : CSR array or None
        The matrix of the l2 penalty.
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
        self.L = to_scipy(backend.options["penalty"]) if "penalty" in backend.options else None
        self._matrix, self._has_prior = model.matrix, "prior" in backend.options
        self.sizes, self.batched = backend.shape, backend.batched
        self.names, self.targets = result.names, arguments.targets
        self.axes, self.row_labels = arguments.axes, arguments.row_labels
        self.gram_cost, self.pass_cost = model.matrix.gram_cost, model.matrix.pass_cost
        backend.at(backend.vector("result.theta", result.theta), False, self._evaluate)

    def _evaluate(self, points: Points) -> None:
        objective, theta = points.objective, points.theta
        (k, p), rows = theta.shape, np.empty((5, *self.y.shape))
        self.objective, bounds = np.empty(k), np.empty((k, 2, p))
        self.theta, self.gradient, self.prior = theta, np.empty((k, p)), np.zeros((k, p))
        self.mu, self.losses, self.slopes, self.curvatures, self.weights = rows
        self.lower, self.upper = bounds[:, 0], bounds[:, 1]
        objective.note = None
        penalties = np.zeros((k, sum(m.n_rows for m in evaluation.matrices(objective)[1:])))
        evaluation.derivatives(objective, theta, self.objective, self.gradient, penalties=penalties)
        if self._has_prior:
            self.prior = penalties[:, :p]
        evaluation.by_row(objective, theta, *rows, bounds=bounds)  # type: ignore[misc]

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
        threads = self.threads if k * self.gram_cost > _WORTH_THREADS else 1
        return evaluation.gram(self._matrix, np.ascontiguousarray(weights, float), threads)


def _matrix(backend: InMemory) -> Any:
    matrix = backend.model.matrix
    if isinstance(matrix, DenseMatrix):
        return matrix.array
    if isinstance(matrix, CsrMatrix):
        return to_scipy(matrix)
    return aslinearoperator(backend.arguments.X)
