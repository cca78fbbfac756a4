import numpy as np
from numpy.typing import NDArray

KINDS: dict[str, int]
STEPS: dict[str, int]

def loss_values(
    kind: int,
    parameter: float,
    truth: NDArray[np.float64],
    action: NDArray[np.float64],
    out: NDArray[np.float64],
    truth_range: tuple[float, float],
    action_range: tuple[float, float],
) -> bool: ...
def all_between(values: NDArray[np.float64], least: float, greatest: float) -> bool: ...
