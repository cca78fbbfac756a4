from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

_T = TypeVar("_T")
_Open: TypeAlias = tuple[float, float]
_Formula: TypeAlias = tuple[int, float, _Open, _Open, _Open]

KINDS: dict[str, int]

def evaluate(
    formula: _Formula, operands: tuple[Any, ...], out: NDArray[np.float64] | None = None
) -> Any: ...
def add_weighted(
    formula: _Formula,
    operands: tuple[Any, ...],
    weights: NDArray[np.float64],
    sums: NDArray[np.float64],
) -> bool: ...
def all_between(
    values: NDArray[np.float64],
    low: float,
    high: float,
    low_closed: bool = True,
    high_closed: bool = True,
) -> bool: ...
def count_parts(cost: float) -> int: ...
def each_part(function: Callable[[int], _T], parts: int, cost: float) -> list[_T]: ...
