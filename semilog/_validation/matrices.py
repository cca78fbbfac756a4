"""Turning any kind of matrix into one that the kernels can read."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from semilog._core.matrix.base import Matrix
from semilog._core.matrix.csr import CsrMatrix
from semilog._core.matrix.dense import DenseMatrix
from semilog._core.matrix.transposition import to_rows
from semilog._core.runtime.host import require_memory
from semilog._validation.arrays import FLOAT64, Flags, Floats, first_few, real_array

#: The largest entry must lie between this and its reciprocal, so that its square is a float.
LARGEST = 1e140
#: The least that the work vectors of a solve take, in bytes for each row and for each column.
ROW_BYTES, COLUMN_BYTES = 32, 128


class Columns(NamedTuple):
    """A frame's columns, left where they lie: their values, and their rows if sparse."""

    shape: tuple[int, int]
    values: Sequence[NDArray[Any]]
    rows: Sequence[NDArray[np.integer]] | None = None


class WithOnes(NamedTuple):
    """X and then a column of ones, which is never stored."""

    X: Any


def as_matrix(name: str, X: Any, threads: int, signed: bool = False) -> Matrix:
    """Wrap X, sharing its memory where possible. Its values are scanned but not yet judged."""
    if type(X) is not np.ndarray or X.dtype is not FLOAT64 or not X.flags.aligned:
        if sp.issparse(X):
            return as_csr(name, X, threads)
        if type(X) is Columns:
            return _from_columns(name, X, threads)
        if type(X) is WithOnes:
            matrix = as_matrix(name, X.X, threads)
            matrix.append_ones()
            return matrix
        if hasattr(X, "matvec"):
            # This imports scipy.sparse.linalg, which is slow.
            from semilog._validation.operators import as_operator, wrapped_matrix

            if (held := wrapped_matrix(X)) is not None:  # its entries allow faster methods
                matrix = as_matrix(name, held, threads)
                if is_clean(matrix, signed) or not matrix.finite:  # whose rows may not count
                    return matrix
            _check_size(name, X.shape)
            return as_operator(name, X, signed)
        X = real_array(name, X)
    check_shape(name, X.shape)
    if not X.flags.forc:
        _check_size(name, X.shape, n_copied=X.size)
        X = np.ascontiguousarray(X)
    return DenseMatrix(X, threads)


def to_scipy(matrix: CsrMatrix) -> sp.csr_array:
    parts = matrix.data, matrix.indices, matrix.indptr
    X = sp.csr_array(parts, shape=(matrix.n_rows, matrix.n_stored))
    if matrix.n_cols == matrix.n_stored:
        return X
    return sp.csr_array(sp.hstack([X, sp.csr_array(np.ones((matrix.n_rows, 1)))], "csr"))


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        remedy = f" For a single column, pass {name}.reshape(-1, 1)." if len(shape) == 1 else ""
        raise ValueError(f"{name} must have two dimensions, but its shape is {shape}.{remedy}")
    if 0 in shape:
        raise ValueError(f"{name} needs at least one row and one column, but its shape is {shape}.")


def _check_size(name: str, shape: tuple[int, ...], n_copied: int = 0) -> None:
    """A sparse matrix, an operator or a broadcast view can have any shape at no cost."""
    n_rows, n_cols = map(int, shape)
    require_memory(
        ROW_BYTES * n_rows + COLUMN_BYTES * n_cols + FLOAT64.itemsize * n_copied,
        f"{name}, of shape ({n_rows}, {n_cols}),",
        "If its indices are hashes or IDs, renumber them: numpy.unique(ids, return_inverse=True).",
    )


def as_csr(name: str, X: Any, threads: int) -> CsrMatrix:
    check_shape(name, X.shape)
    _check_size(name, X.shape)
    if X.format == "csr":
        matrix = _wrap_compressed(name, X, X.shape, threads)
        if matrix.canonical:
            return matrix
        X = to_scipy(matrix).copy()
    elif X.format == "csc":
        if parts := to_rows(X.shape, [_compressed_parts(name, X, X.shape[1])], threads):
            return CsrMatrix(*parts, X.shape[1], threads)
        # It is unsorted or broken. SciPy's conversions trust the indices, so check them first.
        X = to_scipy(_wrap_compressed(name, X, X.shape[::-1], threads)).T.tocsr()
    else:
        try:
            X = X.copy()  # the constructor checks a COO matrix
            if X.format == "bsr":
                X.check_format()
        except ValueError as error:
            raise ValueError(f"{name} is not a valid {X.format} matrix: {error}.") from error
        real_array(name, np.empty(0, X.dtype))
        # Duplicates are summed in the matrix's own type, as `toarray` sums them.
        X = X.tocsr()
    X.sum_duplicates()
    return _wrap_compressed(name, X, X.shape, threads)


def _from_columns(name: str, X: Columns, threads: int) -> Matrix:
    check_shape(name, X.shape)
    # Only now, as columns that have travelled to a Dask worker need not be aligned.
    columns = [np.require(values, FLOAT64, ["C", "A"]) for values in X.values]
    if X.rows is None:
        return DenseMatrix(columns, threads)
    index = sp.get_index_dtype(maxval=max(*X.shape, sum(map(len, X.rows))))
    pieces = [
        (values, np.require(rows, index, ["C", "A"]), np.array([0, len(values)], index))
        for values, rows in zip(columns, X.rows, strict=True)
    ]
    if parts := to_rows(X.shape, pieces, threads):
        return CsrMatrix(*parts, X.shape[1], threads)
    raise ValueError(f"{name} has a sparse column whose index is out of order. Rebuild it.")


def _compressed_parts(name: str, X: Any, n_lines: int) -> tuple[Floats, Any, Any]:
    """The data, indices and indptr of a CSR or CSC matrix, of which only indptr is checked."""
    narrow = X.indices.dtype == X.indptr.dtype == np.int32 and max(X.shape) < 2**31
    indices, indptr = (
        np.require(part, np.int32 if narrow else np.int64, ["C", "A"])
        for part in (X.indices, X.indptr)
    )
    data = np.ascontiguousarray(real_array(name, X.data))
    if not (
        indptr.shape == (n_lines + 1,)
        and indptr[0] == 0
        and indptr[-1] <= min(indices.size, data.size)
        and np.all(indptr[1:] >= indptr[:-1])
    ):
        raise ValueError(
            f"{name}.indptr must have {n_lines + 1} entries that rise from 0 to the number of "
            f"stored values and never decrease. Rebuild {name} from its coordinates."
        )
    return data[: indptr[-1]], indices[: indptr[-1]], indptr


def _wrap_compressed(name: str, X: Any, shape: tuple[int, int], threads: int) -> CsrMatrix:
    data, indices, indptr = _compressed_parts(name, X, shape[0])
    matrix = CsrMatrix(data, indices, indptr, shape[1], threads)
    if not matrix.in_range:
        k = np.flatnonzero((indices < 0) | (indices >= shape[1]))[0]
        raise ValueError(
            f"{name}.indices[{k}] is {indices[k]}, which is out of range for shape {X.shape}. "
            f"Rebuild {name} with the right shape."
        )
    return matrix


class Unusable(NamedTuple):
    """How many entries of a matrix cannot be used, and the first of them."""

    n_entries: int
    value: float
    row: int
    column: int

    def error(self, name: str, columns: Sequence[Any] | None = None) -> ValueError:
        n_entries, value, row, column = self
        return ValueError(
            f"{name} has {n_entries} unusable entries; the first is {value:g}, in row {row}, "
            f"column {first_few(np.array([column]), columns)}. {_remedy(name, value)}"
        )


def _remedy(name: str, value: float) -> str:
    if np.isnan(value) and name == "X":
        return "Fill in the missing entries, or pass invalid='omit' to leave their rows out."
    if not np.isfinite(value):
        return "Entries must be finite. Look for a division by 0, an overflow or a gap upstream."
    if abs(value) > LARGEST:
        return f"Entries must be at most {LARGEST:g} in size. Change the units."
    return (
        "Entries must be non-negative under this loss. If X was centred or standardised, pass it "
        "as it was before: its columns need no scaling. If its signs are real, use "
        "loss='squared'. Only an entry that is negative by rounding or noise may be set to 0."
    )


def _stored(matrix: Matrix) -> tuple[Floats, NDArray[np.intp]]:
    """The stored values, and their rows in a shape that broadcasts with them."""
    if isinstance(matrix, CsrMatrix):
        X = to_scipy(matrix)
        return X.data, np.repeat(np.arange(matrix.n_rows), np.diff(X.indptr))
    assert isinstance(matrix, DenseMatrix)  # an operator judges its own output
    return matrix.array, np.arange(matrix.n_rows)[:, None]


def _is_wild(values: Floats, signed: bool) -> Flags:
    return ~((values >= (-LARGEST if signed else 0)) & (values <= LARGEST))


def _rows_with(matrix: Matrix, test: Callable[[Floats], Any]) -> Flags:
    values, rows = _stored(matrix)
    found = np.zeros(matrix.n_rows, bool)
    found[np.broadcast_to(rows, values.shape)[test(values)]] = True
    return found


def rows_with_nan(matrix: Matrix) -> Flags:
    return _rows_with(matrix, np.isnan)


def wild_rows(matrix: Matrix, signed: bool) -> Flags:
    """Those whose entries `check_entries` replaces, so that they have no prediction."""
    return _rows_with(matrix, lambda values: _is_wild(values, signed))


def find_unusable(
    matrix: Matrix, signed: bool, ignored: Flags | None
) -> tuple[Floats, Flags, Unusable | None]:
    """Return the stored values, which of them are wild, and those outside the `ignored` rows."""
    values, rows = _stored(matrix)
    wild = _is_wild(values, signed)
    counted = wild if ignored is None else wild & ~ignored[rows]
    if not counted.any():
        return values, wild, None
    place = np.unravel_index(np.argmax(counted), counted.shape)
    i, j = (
        (rows[place], to_scipy(matrix).indices[place]) if isinstance(matrix, CsrMatrix) else place
    )
    return values, wild, Unusable(int(counted.sum()), float(values[place]), int(i), int(j))


def check_entries(
    name: str,
    matrix: Matrix,
    threads: int,
    *,
    signed: bool,
    ignored: Flags | None = None,
    columns: Sequence[Any] | None = None,
) -> Matrix:
    """Refuse bad entries, or return a matrix in which the `ignored` rows hold none."""
    if is_clean(matrix, signed):
        return matrix
    values, wild, unusable = find_unusable(matrix, signed, ignored)
    if unusable:
        raise unusable.error(name, columns)
    if not wild.any():
        raise ValueError(f"Every entry of {name} is below {1 / LARGEST:g}. Change the units.")
    values = np.where(wild, 0.0, values)
    if isinstance(matrix, CsrMatrix):
        X = to_scipy(matrix)
        return CsrMatrix(values, X.indices, X.indptr, matrix.n_cols, threads)
    return as_matrix(name, values, threads)


def is_clean(matrix: Matrix, signed: bool) -> bool:
    return (
        matrix.finite
        and (signed or not matrix.has_negatives)
        and (1 / LARGEST <= matrix.largest <= LARGEST or matrix.largest == 0)
    )
