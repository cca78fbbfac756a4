"""The rearrangements of X that the interior method may ask for. A model is handed this module."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from semilog._core.matrix.base import Matrix
from semilog._core.matrix.csr import CsrMatrix
from semilog._core.matrix.dense import DenseMatrix
from semilog._validation.matrices import as_matrix, to_scipy

_WIDEST_BORDER = 16  # each of its columns costs a solve with the band
_CROWDED = 20  # a column with this many times the median's entries, as an intercept has, is border
#: Of the search that rules out a band before the costly ordering. Each takes two products with X,
#: and in a random pattern multiplies the columns reached, which in a band only add up.
_SEARCH_STEPS = 3


def transpose(matrix: DenseMatrix | CsrMatrix, threads: int) -> Matrix:
    held = to_scipy(matrix) if isinstance(matrix, CsrMatrix) else matrix.array
    return as_matrix("X.T", held.T, threads)


def banded_layout(
    matrices: Sequence[CsrMatrix | None], widest: int
) -> tuple[np.ndarray, list[Matrix | None]] | None:
    """Find an order in which the Hessian is a band no wider than `widest`, with a small border.

    Return the band's columns and then the border's, and each matrix on the band's columns.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee  # which is slow to import

    terms = [to_scipy(matrix) for matrix in matrices if matrix is not None]
    p = terms[0].shape[1]
    if max(np.diff(term.indptr).max() for term in terms) > widest + _WIDEST_BORDER:
        return None
    counts = np.asarray(sum(_column_counts(term) for term in terms))
    by_count = np.argsort(-counts, kind="stable")
    crowded = by_count[: min(_WIDEST_BORDER, p - 1)]
    border = crowded[counts[crowded] > _CROWDED * max(np.median(counts), 1)]
    if _spreads_too_fast(terms[0], by_count[len(border)], border, widest):
        return None
    inner = np.setdiff1d(np.arange(p), border)
    pattern = sp.csr_array(sp.vstack([term.astype(bool) for term in terms]))[:, inner]
    # Rows and columns together form a graph with no more edges than X has entries.
    blocks: list[list[Any]] = [[None, pattern.T], [pattern, None]]
    graph = sp.csr_array(sp.block_array(blocks))
    visited = reverse_cuthill_mckee(graph, symmetric_mode=True)
    del graph
    candidates: list[np.ndarray] = [np.arange(len(inner)), visited[visited < len(inner)]]
    bandwidths = [_bandwidth(pattern, order) for order in candidates]
    if min(bandwidths) > widest:
        return None
    order = inner[candidates[np.argmin(bandwidths)]]
    reordered = (as_matrix("X", term[:, order], 1) for term in terms)
    return np.r_[order, border].astype(np.intp), [m and next(reordered) for m in matrices]


def _column_counts(X: sp.csr_array) -> np.ndarray:
    counts = np.zeros(X.shape[1], np.intp)
    np.add.at(counts, X.indices, 1)  # bincount would copy the indices
    return counts


def _spreads_too_fast(X: sp.csr_array, column: int, border: np.ndarray, widest: int) -> bool:
    """In a band, k steps through shared rows lead to at most 2 k widest other columns."""
    reached = np.zeros(X.shape[1])
    reached[column] = 1
    for steps in range(1, _SEARCH_STEPS + 1):
        reached = (X.T @ (X @ reached != 0).astype(float) != 0).astype(float)
        reached[border] = 0
        if reached.sum() > 2 * steps * widest + 1:
            return True
    return False


def _bandwidth(pattern: sp.csr_array, order: np.ndarray) -> int:
    positions = np.argsort(order).astype(np.int32)[pattern.indices]
    starts = pattern.indptr[:-1][np.diff(pattern.indptr) > 0]
    if not len(starts):
        return 0
    return int(
        np.max(np.maximum.reduceat(positions, starts) - np.minimum.reduceat(positions, starts))
    )
