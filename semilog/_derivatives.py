"""One problem's loss and derivatives at a point, in theta or in its logarithm."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from semilog._arrays import Floats
from semilog._core import evaluation
from semilog._core.matrix import CsrMatrix
from semilog._core.objective import Objective
from semilog._matrices import to_scipy


class Point:
    """An objective, turned to one problem, at theta. With `log`, derivatives are in log(theta)."""

    def __init__(self, objective: Objective, problem: int, argument: Floats, log: bool) -> None:
        evaluation.load(objective, problem)
        self.objective, self.problem, self.log = objective, problem, log
        with np.errstate(over="ignore"):
            self.theta = np.exp(argument) if log else np.array(argument)

    def loss(self) -> float:
        self.objective.note = None
        return evaluation.evaluate(self.objective, self.theta, None)

    def _evaluate(self) -> tuple[float, Floats]:
        """The loss and the gradient in theta. Optimisers ask many times at one point."""
        key = self.problem, self.theta.tobytes()
        if self.objective.note is None or self.objective.note[0] != key:
            self.objective.note, gradient = None, np.empty_like(self.theta)
            value = evaluation.evaluate(self.objective, self.theta, gradient)
            self.objective.note = (
                key,
                value,
                gradient if value < np.inf else np.full_like(gradient, np.nan),
            )
        return self.objective.note[1:]

    def loss_and_gradient(self) -> tuple[float, Floats]:
        self.objective.note = None  # X may be shared with a caller who has changed it
        value, gradient = self._evaluate()
        return value, gradient * self.theta if self.log else gradient.copy()

    def hessp(self, v: Floats) -> Floats:
        value, gradient = self._evaluate()
        if value == np.inf:
            return gradient.copy()
        if not self.log:
            return evaluation.product(self.objective, np.ascontiguousarray(v))
        return self.theta * (evaluation.product(self.objective, self.theta * v) + gradient * v)

    def hessian(self) -> Any:
        model, theta = self.objective.model, self.theta
        value, gradient = self._evaluate()
        sparse = isinstance(model.matrix, CsrMatrix)
        H: Any
        if sparse and len(theta) ** 2 > max(4 * model.matrix.data.size, 2**20):
            terms = [
                to_scipy(m) for m in (model.matrix, model.identity, model.penalty) if m is not None
            ]
            curvatures = evaluation.curvatures(self.objective)
            H = sum(A.T @ (sp.diags_array(d) @ A) for A, d in zip(terms, curvatures, strict=True))
        else:
            H = evaluation.hessian(self.objective)
        if value == np.inf:
            H = H * np.nan
        if self.log:
            H = sp.diags_array(theta) @ H @ sp.diags_array(theta) + sp.diags_array(theta * gradient)
        return sp.csr_array(H) if sparse else np.asarray(H)

    def predict(self) -> Floats:
        return evaluation.predict(self.objective, self.theta)

    def rows(self) -> Floats:
        """Each row's weighted loss, slope and curvature in its prediction, as a (3, N) array."""
        return evaluation.row_derivatives(self.objective, self.theta)
