from typing import Any

from semilog._core.matrix.base import Matrix

class OperatorMatrix(Matrix):
    def __init__(self, products: Any) -> None: ...
