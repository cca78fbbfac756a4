"""An order of the columns in which the Hessian is a narrow band with a small border."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from semilog._core.csr import CsrMatrix
from semilog._core.matrix import Matrix
from semilog._core.system import Layout
from semilog._validation.matrices import as_matrix, to_scipy

_WIDEST_BORDER = 16  # each of its columns costs a solve with the band
_CROWDED = 20  # a column with this many times the median's entries, as an intercept has, is border


def banded_layout(matrices: Sequence[Matrix | None], widest: int) -> Layout | None:
    """Return a layout whose band reaches no further than `widest`, if one can be found."""
    present = [matrix for matrix in matrices if matrix is not None]
    terms = [to_scipy(matrix) for matrix in present if isinstance(matrix, CsrMatrix)]
    if len(terms) < len(present):
        return None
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
    reaches = [_reach(pattern, order) for order in candidates]
    if min(reaches) > widest:
        return None
    order = inner[candidates[np.argmin(reaches)]]
    reordered = [as_matrix("X", term[:, order], 1) for term in terms]
    reach = max(matrix.reach for matrix in reordered)
    return Layout(reach, np.r_[order, border].astype(np.intp), reordered)


def _column_counts(X: sp.csr_array) -> np.ndarray:
    counts = np.zeros(X.shape[1], np.intp)
    np.add.at(counts, X.indices, 1)  # bincount would copy the indices
    return counts


def _spreads_too_fast(X: sp.csr_array, column: int, border: np.ndarray, widest: int) -> bool:
    """In a band, k steps through shared rows lead to at most 2 k widest other columns."""
    reached = np.zeros(X.shape[1])
    reached[column] = 1
    for steps in (1, 2, 3):
        reached = (X.T @ (X @ reached != 0).astype(float) != 0).astype(float)
        reached[border] = 0
        if reached.sum() > 2 * steps * widest + 1:
            return True
    return False


def _reach(pattern: sp.csr_array, order: np.ndarray) -> int:
    positions = np.argsort(order).astype(np.int32)[pattern.indices]
    starts = pattern.indptr[:-1][np.diff(pattern.indptr) > 0]
    if not len(starts):
        return 0
    return int(
        np.max(np.maximum.reduceat(positions, starts) - np.minimum.reduceat(positions, starts))
    )
