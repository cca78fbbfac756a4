"""Penalty matrices for coefficients that lie on a grid."""

from collections.abc import Sequence
from math import comb, prod

import numpy as np
import scipy.sparse as sp

from semilog._core.runtime.host import require_memory
from semilog._validation.arrays import whole_number

_HIGHEST_ORDER = 1029  # whose binomial coefficients are floats
_ENTRY_BYTES = 40  # the least that an entry takes, with its copies, while the matrix is built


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
    sides = [whole_number("shape", side, least=1) for side in np.array(shape, object).flat]
    if not sides:
        raise ValueError("shape must have at least one side, as in shape=(rows, columns).")
    order = whole_number("order", order, least=1)
    n_rows = sum(prod(sides) // side * max(side - order, 0) for side in sides)
    if n_rows and order > _HIGHEST_ORDER:
        raise ValueError(f"order must be at most {_HIGHEST_ORDER}, got {order}. Try 1 or 2.")
    require_memory(
        _ENTRY_BYTES * max(n_rows * (order + 1), prod(sides)),
        f"The operator for shape={tuple(sides)}",
        "Use a coarser grid.",
    )
    blocks = [sp.csr_array((0, prod(sides)))]
    for axis, side in enumerate(sides):
        if side <= order:
            continue
        stencil = [(-1.0) ** (order - k) * comb(order, k) for k in range(order + 1)]
        line = sp.diags_array(stencil, offsets=range(order + 1), shape=(side - order, side))
        before, after = sp.eye_array(prod(sides[:axis])), sp.eye_array(prod(sides[axis + 1 :]))
        blocks.append(sp.kron(sp.kron(before, line, format="csr"), after, format="csr"))
    return sp.csr_array(sp.vstack(blocks))
