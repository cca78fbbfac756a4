"""Products of one matrix with a stack of others, one for each problem of a batch."""

from typing import Any, NamedTuple

import numpy as np

from semilog._validation.arrays import Floats
from semilog.stats._numerics import CACHE, blocks


def times(V: Any, M: Floats) -> Floats:
    """Return V times a matrix, or each of a stack of them."""
    if V.ndim == 1:
        return M if np.array_equal(V, np.arange(M.shape[1])) else M[:, V]
    if isinstance(V, np.ndarray) or M.ndim == 2:
        return V @ M
    k, p, r = M.shape
    product = V @ M.transpose(1, 0, 2).reshape(p, k * r)
    return product.reshape(V.shape[0], k, r).transpose(1, 0, 2)


class Rows(NamedTuple):
    """A part Aᵀ D A of each problem's Hessian: the data's, or that of all the penalties.

    `which` picks the problems, and M has a matrix for each of them.
    """

    A: Any
    curvatures: Floats

    def root(self, M: Floats, which: Any) -> Floats:
        """Return √D A M."""
        return np.sqrt(self.curvatures[which])[..., None] * times(self.A, M)

    def root_transposed(self, M: Floats, which: Any) -> Floats:
        """Return Aᵀ √D M."""
        return times(self.A.T, np.sqrt(self.curvatures[which])[..., None] * M)

    def product(self, M: Floats, which: Any) -> Floats:
        """Return Aᵀ D A M."""
        return times(self.A.T, self.curvatures[which][..., None] * times(self.A, M))

    def add_to(self, H: Floats, which: slice) -> Floats:
        """Add Aᵀ D A to H in place. One sparse product serves many problems."""
        if isinstance(self.A, np.ndarray):
            return np.add(H, self.A.T @ (self.curvatures[which, :, None] * self.A), out=H)
        columns, curvatures = self.A.T.tocsr(), self.curvatures[which]
        for some in blocks(len(H), columns.nnz, CACHE):
            entries = curvatures[some, columns.indices] * columns.data
            weighted = columns[np.tile(np.arange(H.shape[1]), len(entries))]
            weighted.data = entries.ravel()
            stack = (weighted @ self.A).tocoo()
            H[some][*np.divmod(stack.row, H.shape[1]), stack.col] += stack.data
        return H
