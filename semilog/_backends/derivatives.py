"""Each problem's loss and derivatives at its own point, in theta or in its logarithm."""

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from semilog._core.bindings import evaluation
from semilog._core.matrix.csr import CsrMatrix
from semilog._core.objective.objective import Objective
from semilog._validation.arrays import Floats
from semilog._validation.matrices import to_scipy

#: A sparse Hessian is formed dense, which is quicker, if that takes memory of the order of X's
#: (in entries for each one of X), or only 8 MB.
_DENSE_PER_ENTRY, _DENSE_ANYWAY = 4, 2**20
_STRIP = 3e7  # multiplications of a sparse product: about a fifth of a second


class Points:
    """An objective at one theta for each problem. With `log`, derivatives are in log(theta).

    Arrays have the problems first.
    """

    def __init__(self, objective: Objective, argument: Floats, log: bool) -> None:
        self.objective, self.log = objective, log
        self.theta = np.array(argument, order="C")
        if log:
            with np.errstate(over="ignore"):
                np.exp(self.theta, out=self.theta)

    def loss(self) -> Floats:
        self.objective.note, value = None, np.empty(len(self.theta))
        evaluation.derivatives(self.objective, self.theta, value)
        return value

    def _evaluate(self, v: Floats | None = None, second: Floats | None = None) -> Any:
        """The loss and the gradient in theta. Optimisers ask many times at one point."""
        key = self.theta.tobytes() if len(self.theta) == 1 else None
        note, self.objective.note = self.objective.note, None
        if fresh := note is None or note[0] != key:
            note = key, np.empty(len(self.theta)), np.empty_like(self.theta)
        _, value, gradient = note
        theta = self.theta if fresh else None
        evaluation.derivatives(self.objective, theta, value, gradient, v, second)
        self.objective.note = note if key else None
        return value, gradient

    def loss_and_gradient(self) -> tuple[Floats, Floats]:
        self.objective.note = None  # X may be shared with a caller who has changed it
        value, gradient = self._evaluate()
        return value.copy(), gradient * self.theta if self.log else gradient.copy()

    def hessp(self, v: Floats) -> Floats:
        product = np.empty_like(self.theta)
        direction = np.ascontiguousarray(self.theta * v if self.log else v)
        gradient = self._evaluate(direction, product)[1]
        return self.theta * (product + gradient * v) if self.log else product

    def hessian(self) -> Floats:
        theta, (k, p) = self.theta, self.theta.shape
        H = np.empty((k, p, p))
        gradient = self._evaluate(None, H)[1]
        if self.log:
            H *= theta[:, None]
            H *= theta[..., None]
            H[:, range(p), range(p)] += theta * gradient
        return H

    def sparse_hessian(self) -> sp.csr_array:
        """The Hessian of a single problem with a sparse X."""
        model, theta = self.objective.model, self.theta[0]
        assert isinstance(model.matrix, CsrMatrix)
        if len(theta) ** 2 <= max(_DENSE_PER_ENTRY * model.matrix.data.size, _DENSE_ANYWAY):
            return sp.csr_array(self.hessian()[0])
        (value,), (gradient,) = self._evaluate()
        terms = [to_scipy(matrix) for matrix in evaluation.matrices(self.objective)]
        # A row with n entries fills n * n of the Hessian. If those cannot fit, fail now.
        np.empty(int(max(np.diff(A.indptr).max() for A in terms)) ** 2)
        curvatures = evaluation.curvatures(self.objective)
        H: Any = sum(map(_sparse_gram, terms, curvatures))
        if value == np.inf:
            H = H * np.nan
        if self.log:
            H = sp.diags_array(theta) @ H @ sp.diags_array(theta) + sp.diags_array(theta * gradient)
        return sp.csr_array(H)

    def by_row(self, name: str) -> Floats:
        """Each row's "prediction" or its weighted loss, "losses"."""
        shape = len(self.theta), self.objective.model.matrix.n_rows
        out: dict[str, Any] = {name: np.empty(shape)}
        evaluation.by_row(self.objective, self.theta, **out)
        return out[name]


def _sparse_gram(A: sp.csr_array, weights: Floats) -> Any:
    """A' diag(weights) A, in strips between which Ctrl-C is seen."""
    weighted, lengths = sp.csr_array(A.T @ sp.diags_array(weights)), np.diff(A.indptr).astype(float)
    edges = np.linspace(0, A.shape[1], 2 + int(lengths @ lengths / _STRIP)).astype(int)
    return sp.vstack([weighted[first:last] @ A for first, last in pairwise(edges)], "csr")
