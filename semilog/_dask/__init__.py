"""Problems held in Dask arrays. Nothing imports this until it has been given one."""

from typing import Any

import dask.array as da

from semilog._core.model import RowLoss
from semilog._dask._columns import ColumnBlockProblem
from semilog._dask._rows import RowBlockProblem
from semilog._problem import Problem


def distribute(
    problem: Problem, X: Any, y: Any, given: dict[str, Any], loss: RowLoss, threads: int
) -> None:
    """Make a new Problem one of the subclass that suits its arrays, and finish preparing it."""
    kind = RowBlockProblem if isinstance(X, da.Array) else ColumnBlockProblem
    # Choosing the class in __new__ instead would slow down every small problem.
    problem.__class__ = kind
    assert isinstance(problem, kind)
    problem._distribute(X, y, given, loss, threads)
