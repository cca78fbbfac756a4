"""Splitting a pandas, Polars, Dask or xarray object into its numbers and its labels."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from semilog._core.matrix.csr import CsrMatrix
from semilog._validation.arrays import FLOAT64, not_real, real_array, unwrapped
from semilog._validation.containers import container
from semilog._validation.matrices import Columns, as_matrix, to_scipy

_LABELLED = {"pandas", "polars", "xarray", "dask frame", "labelled"}
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_LONG = 4096  # rows past which copying a column takes longer than fetching it from its frame
_UNNAMED = re.compile(r"dim_\d+")  # what xarray calls a dimension that was given no name


class Labelled(NamedTuple):
    """An array, with a pandas Index, a list or None for each of its dimensions."""

    values: Any
    labels: Sequence[Any]
    dims: Sequence[Any] = ()  # xarray's name for each dimension, or None


def is_labelled(value: Any) -> bool:
    return container(value.__class__) in _LABELLED


def axes_of(value: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    """The labels and the names of the dimensions, without the cost of the numbers."""
    match container(value.__class__):
        case "pandas":
            return value.axes, ()
        case "dask frame":
            return [value.index.compute(), *([value.columns] if value.ndim == 2 else [])], ()
        case "polars" if hasattr(value, "height"):
            return [None, value.columns], ()
        case "xarray":
            coords = getattr(value, "coords", ())
            labels = [value[dim].to_index() if dim in coords else None for dim in value.dims]
            return labels, [None if _UNNAMED.fullmatch(str(dim)) else dim for dim in value.dims]
    return (), ()


def split(name: str, value: Any, *, apart: bool = False) -> Labelled:
    """Return the numbers, in place if memory allows, with NaN for each missing one.

    With `apart` they may be Columns, and not one array.
    """
    if type(value) is Labelled:
        return value
    library = container(value.__class__)
    if library == "dask frame":
        return split(name, value.compute(), apart=apart)
    if library == "xarray":
        return Labelled(unwrapped(name, value), *axes_of(value))
    if type(value).__name__ == "LazyFrame":
        raise TypeError(f"{name} is a Polars LazyFrame. Pass {name}.collect().")
    is_series = len(value.shape) == 1
    if is_series and name != "X" and value.dtype is FLOAT64:  # a frame is slow to make
        return Labelled(value.to_numpy(), [value.index])
    frame = value.to_frame() if is_series else value
    if library == "pandas":
        values, labels = _pandas_values(name, frame, is_series, apart), frame.axes
    else:
        values, labels = _polars_values(name, frame, is_series, apart), [None, frame.columns]
    if type(values) is Columns and not apart:
        values = to_scipy(cast(CsrMatrix, as_matrix(name, values, 1)))
    if is_series and name != "X":  # as X, a series is a single column
        return Labelled(real_array(name, values)[:, 0], labels[:1])
    return Labelled(values, labels)


def label_at(labels: Any, position: int) -> Any:
    """Iterating over an Index gives Python's own numbers, which print plainly."""
    return next(iter(labels[position : position + 1]))


def _not_numbers(name: str, column: Any, dtype: Any, kind: str, is_series: bool) -> TypeError:
    place = "it" if is_series else f"its column {column!r}"
    return not_real(name, kind, f"{place} has dtype {dtype}")


def _polars_values(name: str, frame: Any, is_series: bool, apart: bool) -> Any:
    import polars as pl

    for column, dtype in frame.schema.items():
        if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
            kind = "m" if dtype == pl.Duration else "M" if dtype.is_temporal() else "U"
            raise _not_numbers(name, column, dtype, kind, is_series)
    if set(frame.dtypes) != {pl.Float64}:
        frame = frame.cast(pl.Float64)
    if apart and len(frame) > _LONG:
        return Columns(frame.shape, [column.to_numpy() for column in frame])
    return frame.to_numpy()


def _pandas_values(name: str, frame: Any, is_series: bool, apart: bool) -> Any:
    import pandas as pd

    dtypes = frame.dtypes.tolist()
    doubtful = [j for j, dtype in enumerate(dtypes) if dtype.kind not in "fiub"]
    if doubtful:
        frame = frame.copy(deep=False)
    for j in doubtful:  # objects and decimals may yet be numbers
        column = frame.iloc[:, j]
        if dtypes[j].kind != "O" or pd.api.types.infer_dtype(column) not in _NUMBERS:
            label = label_at(frame.columns, j)
            raise _not_numbers(name, label, dtypes[j], dtypes[j].kind, is_series)
        frame.isetitem(j, np.where(column.isna(), np.nan, column.astype(object)).astype(float))
    if not frame.size:
        return np.empty(frame.shape)
    if 2 * sum(isinstance(dtype, pd.SparseDtype) for dtype in dtypes) >= len(dtypes):
        rows, values = zip(*(_entries(column.array) for _, column in frame.items()), strict=True)
        return Columns(frame.shape, values, rows)
    # The columns of a frame made from a C-order array interleave, and are best left as one.
    if apart and len(frame) > _LONG and np.asarray(frame.iloc[:, 0]).flags.contiguous:
        columns = [column.to_numpy(FLOAT64, na_value=np.nan) for _, column in frame.items()]
        return Columns(frame.shape, columns)
    return frame.to_numpy(FLOAT64, na_value=np.nan)


def _entries(column: Any) -> tuple[Any, Any]:
    """The rows and values of all but a column's zeros. Any other fill value is an entry."""
    fill = getattr(column, "fill_value", None)
    if isinstance(fill, int | float | np.generic) and fill == 0:
        return column.sp_index.to_int_index().indices, column.sp_values
    values = np.full(len(column), np.nan)
    present = ~column.isna()
    values[present] = column[present]
    rows = np.flatnonzero(values)
    return rows, values[rows]
