from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from semilog._arrays import Floats
from semilog._controls import Controls
from semilog._core.model import Model
from semilog._core.objective import Objective

_Result = TypeVar("_Result")
OUTCOME: np.dtype[np.void]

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
