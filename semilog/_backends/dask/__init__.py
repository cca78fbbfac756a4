"""Problems held in Dask arrays. Nothing imports this until it has been given one."""

from semilog._backends.dask.columns import ColumnBlockProblem, UncheckedColumns
from semilog._backends.dask.rows import RowBlockProblem

__all__ = ["ColumnBlockProblem", "RowBlockProblem", "UncheckedColumns"]
