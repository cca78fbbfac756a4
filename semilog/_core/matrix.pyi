from typing import Any

from numpy.typing import NDArray

from semilog._arrays import Floats

class Matrix:
    n_rows: int
    n_cols: int
    n_stored: int
    reach: int
    finite: bool
    has_negatives: bool
    has_empty_rows: bool
    largest: float
    pass_cost: float
    gram_cost: float
    def append_ones(self) -> None: ...

class DenseMatrix(Matrix):
    @property
    def array(self) -> Floats: ...
    def __init__(self, held: Floats | list[Floats], threads: int) -> None: ...

class CsrMatrix(Matrix):
    data: Floats
    indices: NDArray[Any]
    indptr: NDArray[Any]
    in_range: bool
    canonical: bool
    def __init__(
        self, data: Floats, indices: NDArray[Any], indptr: NDArray[Any], n_cols: int, threads: int
    ) -> None: ...
