from semilog._arrays import Floats
from semilog._core.matrix import Matrix

class DenseMatrix(Matrix):
    @property
    def array(self) -> Floats: ...
    def __init__(self, held: Floats | list[Floats], threads: int) -> None: ...
