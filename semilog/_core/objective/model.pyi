from typing import Any

from numpy.typing import NDArray

from semilog.losses import SmoothLoss

class RowLoss:
    def __init__(self, loss: SmoothLoss) -> None: ...

class Model:
    matrix: Any  # a Matrix, or None if `remote` is not
    remote: Any
    n_cols: int
    n_problems: int
    threads: int
    def __init__(
        self,
        data: Any,
        y: NDArray[Any] | None,
        loss: RowLoss,
        n_problems: int,
        threads: int,
        options: dict[str, Any],
        structure: Any = None,
    ) -> None: ...
    def is_plainly_valid(self) -> bool: ...
