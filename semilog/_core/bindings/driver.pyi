from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from semilog._controls import Controls
from semilog._core.objective.model import Model
from semilog._core.objective.objective import Objective
from semilog._validation.arrays import Floats

_Result = TypeVar("_Result")

def solve_one(
    objective: Objective, controls: Controls, theta0: NDArray[Any] | None
) -> tuple[Any, ...]: ...
def solve_batch(
    model: Model,
    controls: Controls,
    theta0: NDArray[Any] | None,
    progress: Callable[[int], None] | None,
) -> tuple[Floats, NDArray[np.void]]: ...
def solve_each(
    jobs: Iterable[tuple[Objective, NDArray[Any] | None, Any]],
    controls: Controls,
    make_result: Callable[[tuple[Any, ...], Any], _Result],
    threads: int,
    progress: Callable[[int], None] | None,
) -> list[_Result]: ...
