from typing import Any

from numpy.typing import NDArray

from semilog._core.matrix.base import Matrix
from semilog._validation.arrays import Floats

class CsrMatrix(Matrix):
    data: Floats
    indices: NDArray[Any]
    indptr: NDArray[Any]
    in_range: bool
    canonical: bool
    def __init__(
        self, data: Floats, indices: NDArray[Any], indptr: NDArray[Any], n_cols: int, threads: int
    ) -> None: ...
