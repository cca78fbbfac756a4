"""The transposed matrix, which the core asks for when X has fewer rows than columns."""

from semilog._core.csr import CsrMatrix
from semilog._core.dense import DenseMatrix
from semilog._core.matrix import Matrix
from semilog._validation.matrices import as_matrix, to_scipy


def transpose(matrix: DenseMatrix | CsrMatrix, threads: int) -> Matrix:
    held = to_scipy(matrix) if isinstance(matrix, CsrMatrix) else matrix.array
    return as_matrix("X.T", held.T, threads)
