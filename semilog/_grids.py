"""Penalty matrices for coefficients that lie on a grid."""

from collections.abc import Sequence
from math import prod

import numpy as np
import scipy.sparse as sp

from semilog._arrays import whole_number


def difference_operator(shape: int | Sequence[int], order: int = 1) -> sp.csr_array:
    """Return the differences between neighbours on a grid, for use as ``l2_operator``.

    Parameters
    ----------
    shape : int or sequence of int
        The grid. theta is this grid flattened in C order, as ``image.ravel()`` does.
    order : int, default 1
        1 penalises slopes and 2 penalises bends.

    Returns
    -------
    scipy.sparse.csr_array
        ``L @ theta`` is ``numpy.diff`` of the grid along each axis in turn, flattened and joined.

    Examples
    --------
    >>> import semilog
    >>> semilog.difference_operator(3).toarray()
    array([[-1.,  1.,  0.],
           [ 0., -1.,  1.]])
    """
    sides = [whole_number("shape", side, least=1) for side in np.ravel(shape).tolist()]
    if not sides:
        raise ValueError("shape must have at least one side, as in shape=(rows, columns).")
    order = whole_number("order", order, least=1)
    blocks = []
    for axis, side in enumerate(sides):
        line = sp.eye_array(side, format="csr")
        for _ in range(min(order, side)):
            line = line[1:] - line[:-1]
        before, after = sp.eye_array(prod(sides[:axis])), sp.eye_array(prod(sides[axis + 1 :]))
        blocks.append(sp.kron(sp.kron(before, line, format="csr"), after, format="csr"))
    return sp.csr_array(sp.vstack(blocks))
