"""Problems held in Dask arrays. Nothing imports this until it has been given one."""

from semilog._dask._columns import ColumnBlockProblem, UncheckedColumns
from semilog._dask._rows import RowBlockProblem

__all__ = ["ColumnBlockProblem", "RowBlockProblem", "UncheckedColumns"]
