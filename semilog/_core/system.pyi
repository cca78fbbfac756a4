from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from semilog._core.matrix import Matrix

class Layout:
    reach: int
    n_border: int
    def __init__(
        self, reach: int, order: NDArray[Any] | None = None, matrices: Sequence[Matrix] = ()
    ) -> None: ...
