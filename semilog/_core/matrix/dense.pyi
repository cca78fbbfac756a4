from semilog._core.matrix.base import Matrix
from semilog._validation.arrays import Floats

class DenseMatrix(Matrix):
    @property
    def array(self) -> Floats: ...
    def __init__(self, held: Floats | list[Floats], threads: int) -> None: ...
