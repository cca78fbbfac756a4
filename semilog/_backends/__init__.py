"""The ways in which a problem can be held: in memory, or as Dask blocks of rows or of columns."""

from numpy import ndarray

from semilog._arguments import Arguments
from semilog._backends.base import Backend
from semilog._backends.memory import InMemory
from semilog._validation.containers import container

__all__ = ["Backend", "InMemory", "make_backend"]


def make_backend(arguments: Arguments, *, exposed: bool, solved_at_once: bool = False) -> Backend:
    """Check the arrays, and hold them as suits their types.

    `exposed` says that the caller's code can run, and change the arrays, before their last use.
    """
    X, y = arguments.X, arguments.y
    if type(X) is not ndarray and container(X.__class__) == "dask array":
        from semilog._backends.dask.rows import RowBlocks  # Dask is optional

        return RowBlocks(arguments)
    # A single Dask column of y is smaller than an X in memory, and is simply computed.
    if type(y) is not ndarray and container(y.__class__) == "dask array" and y.ndim == 2:
        from semilog._backends.dask.columns import ColumnBlocks

        backend = ColumnBlocks(arguments)
        if not solved_at_once:  # else y is read once, by tasks that both check and solve
            backend.check()
        return backend
    return InMemory(arguments, exposed)
