from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from semilog._arrays import Floats
from semilog._controls import Controls
from semilog._core.model import Model
from semilog._core.objective import Objective

OUTCOME: np.dtype[np.void]

def is_small(model: Model) -> bool: ...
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
    objectives: list[Objective],
    controls: Controls,
    starts: list[NDArray[Any] | None],
    threads: int,
) -> list[tuple[Any, ...]]: ...
