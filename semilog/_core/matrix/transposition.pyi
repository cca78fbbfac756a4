from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

Compressed = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]

def to_rows(
    shape: tuple[int, int], pieces: Sequence[Compressed], threads: int
) -> Compressed | None: ...
