"""What a `Problem` asks of whatever holds its arrays."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from semilog._arguments import Arguments
from semilog._controls import Controls
from semilog._core.objective.model import Model
from semilog._result import Result
from semilog._validation.arrays import Floats, real_array, refuse_entries
from semilog._validation.options import Shape


class Backend(ABC):
    """A checked problem, or a batch of them.

    Its methods take theta and v as `vector` returns them, and answer as those of `Problem` do.
    With `log`, theta holds logarithms.
    """

    arguments: Arguments
    y: Any  # a NumPy or Dask array
    batched: bool
    options: dict[str, Any]  # the checked ones that are held in this process
    model: Model

    @abstractmethod
    def solve(self, controls: Controls, start: NDArray[Any] | None, bar: Any) -> Result:
        """`bar`, if not None, is a progress bar that counts the problems of a batch."""

    @abstractmethod
    def loss(self, theta: Floats, log: bool) -> Any: ...

    @abstractmethod
    def loss_and_gradient(self, theta: Floats, log: bool) -> tuple[Any, Floats]: ...

    @abstractmethod
    def hessian(self, theta: Floats, log: bool) -> Any: ...

    @abstractmethod
    def hessp(self, theta: Floats, v: Floats, log: bool) -> Floats: ...

    @abstractmethod
    def predict(self, theta: Floats) -> Any: ...

    @abstractmethod
    def row_losses(self, theta: Floats) -> Any: ...

    def refuse_conflict(self, result: Result) -> None:  # noqa: B027
        """Raise if a single problem's prediction bounds cannot all be kept."""

    @property
    def shape(self) -> Shape:
        model = self.model
        return Shape(len(self.y), model.n_cols, model.n_problems if self.batched else None)

    def start(self, theta0: Any) -> NDArray[Any]:
        """Check a warm start."""
        theta0 = self.arguments.axes.match_later("theta0", theta0)
        start = self.shape.field("theta0", theta0, self.model.n_cols)
        # In a batch, NaN is what an earlier solve left for a problem without data.
        bad = np.isinf(start) if start.ndim == 2 else ~np.isfinite(start)
        refuse_entries("theta0", start, bad, "be finite")
        return start

    def vector(self, name: str, value: Any) -> Floats:
        """Check a value for each coefficient. Return it with a column for each problem."""
        array, p = real_array(name, self.arguments.axes.match_later(name, value)), self.model.n_cols
        shape = (p, self.model.n_problems) if self.batched else (p,)
        if array.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, but its shape is {array.shape}.")
        return array.reshape(p, -1)


def problems_last(answers: Any, batched: bool) -> Any:
    """Move the first axis to where users have the problems, or drop it for a single one."""
    if batched:
        return answers.transpose(*range(1, answers.ndim), 0)
    return answers[0] if answers.ndim > 1 else answers.item()
