"""pandas and Polars objects as arguments: their numbers, and the matching of their labels.

Neither library is imported until one of its objects has been passed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from semilog._arrays import FLOAT64, real_array
from semilog._core.csr import CsrMatrix
from semilog._matrices import Columns, as_matrix, to_scipy

#: What each argument's dimensions run over.
_DIMENSIONS: dict[str, tuple[str | None, ...]] = {
    "X": ("rows", "columns"),
    "l2_operator": (None, "columns"),
    **dict.fromkeys(
        ["y", "weights", "sample_weight", "noise_floor", "offset", "prediction_bounds"],
        ("rows", "targets"),
    ),
    **dict.fromkeys(["y_pred", "prediction"], ("rows", "targets")),
    **dict.fromkeys(
        ["lower", "upper", "prior", "prior_weight", "l1", "theta0", "theta", "v"],
        ("columns", "targets"),
    ),
    **dict.fromkeys(["total", "l2", "kappa"], ("targets",)),
}
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_LONG = 4096  # rows past which copying a column takes longer than fetching it from its frame


class Labelled(NamedTuple):
    """An array, with a pandas Index, a list or None for each of its dimensions."""

    values: Any
    labels: Sequence[Any]


@dataclass(frozen=True)
class Axis:
    """The labels of the rows, columns or targets, as the argument `owner` first gave them."""

    noun: str
    owner: str
    labels: Any

    def __getitem__(self, position: int) -> Any:
        return _label(self.labels, position)

    def order(self, name: str, labels: Any) -> Any:
        """Return where each of this axis's labels is in `labels`, or None if they agree."""
        if type(labels) is type(self.labels) is list:
            if labels == self.labels:
                return None
            places = {label: place for place, label in enumerate(labels)}
            order = np.array([places.get(label, -1) for label in self.labels])
        else:
            import pandas as pd

            ours, theirs = (pd.Index(x) if type(x) is list else x for x in (self.labels, labels))
            if ours.equals(theirs):
                return None
            if not (ours.is_unique and theirs.is_unique):
                raise self.mismatch(name, labels, "Repeated labels cannot be matched")
            order = theirs.get_indexer(ours) if ours.nlevels == theirs.nlevels else np.array([-1])
        if (order < 0).any():
            lacking = self[np.argmax(order < 0).item()]
            raise self.mismatch(name, labels, f"{name} lacks {lacking!r}")
        if len(labels) > len(order):
            extra = _label(labels, np.setdiff1d(np.arange(len(labels)), order)[0])
            raise self.mismatch(name, labels, f"{self.owner} lacks {extra!r}")
        return None if np.array_equal(order, np.arange(len(order))) else order

    def mismatch(self, name: str, labels: Any, reason: str) -> ValueError:
        pairs = enumerate(zip(self.labels, labels, strict=False))
        where = next(
            (
                f"position {i} is {a!r} in {self.owner} but {b!r} in {name}"
                for i, (a, b) in pairs
                if repr(a) != repr(b)  # unlike !=, this can compare missing labels
            ),
            f"{self.owner} has {len(self.labels)} and {name} has {len(labels)}",
        )
        return ValueError(
            f"The labels of {name} disagree with the {self.noun} of {self.owner}: {where}. "
            f"{reason}. Give both the same labels in the same order, as with reindex, or use "
            "to_numpy() to pair them by position."
        )


@dataclass
class Axes:
    """The labels met so far, by noun: "rows" and "columns" of X, and "targets", those of y."""

    known: dict[str, Axis] = field(default_factory=dict)

    @classmethod
    def of_fit(cls, **labels: list[Any] | None) -> "Axes":
        """The labels that a fit had, to which new data are matched."""
        return cls({noun: Axis(noun, "the fit", own) for noun, own in labels.items() if own})

    def names(self, noun: str, owner: str) -> list[Any] | None:
        axis = self.known.get(noun)
        return list(axis.labels) if axis is not None and axis.owner == owner else None

    def row_labels(self) -> Axis | None:
        """The labels to show in messages, unless they merely count from 0."""
        axis = self.known.get("rows")
        if axis is None or (getattr(axis.labels, "start", None) == 0 and axis.labels.step == 1):
            return None
        return axis

    def match(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Replace each frame or series by an array in the order of X and y, which come first."""
        if not any_labelled(None, None, arguments):
            return dict(arguments)
        bare = [
            name
            for name, value in arguments.items()
            if name != "X" and _DIMENSIONS[name][0] == "rows" and _lacks_row_labels(name, value)
        ]
        return {name: self._match(name, value, bare) for name, value in arguments.items()}

    def match_later(self, name: str, value: Any) -> Any:
        """Match a method's argument, leaving this object as it is."""
        return Axes(dict(self.known))._match(name, value, []) if is_labelled(value) else value

    def _match(self, name: str, value: Any, bare: list[str]) -> Any:
        if name == "prediction_bounds" and type(value) in (tuple, list):
            return [self._match(f"{name}[{k}]", side, bare) for k, side in enumerate(value)]
        if not is_labelled(value):
            return value
        if name == "prediction_bounds" and len(value.shape) == 2:
            raise TypeError("prediction_bounds must be a pair (a, b). Pass the frame's columns.")
        values, labels = split(name, value)
        nouns = _DIMENSIONS[name.partition("[")[0]]
        for dimension, (noun, own) in enumerate(zip(nouns, labels, strict=False)):
            if noun is None or own is None:
                continue
            axis = self.known.setdefault(noun, Axis(noun, name, own))
            if axis.labels is own or (order := axis.order(name, own)) is None:
                continue
            # Reordering is safe only if it is plain which order the unlabelled arguments follow.
            if axis.owner not in ("X", "y", "the fit"):
                unlabelled = "y" if noun == "targets" else "X"
                raise axis.mismatch(name, own, f"{unlabelled} has no labels to settle the order")
            if name == "y" and noun == "rows" and bare:
                raise axis.mismatch(name, own, f"{bare[0]} has no labels and could follow either")
            values = values[:, order] if dimension else values[order]
        return values


def is_labelled(value: Any) -> bool:
    return _library(value.__class__) is not None


def any_labelled(X: Any, y: Any, options: dict[str, Any]) -> bool:
    pair = options.get("prediction_bounds")
    sides = pair if isinstance(pair, tuple | list) else ()
    return any(map(is_labelled, (X, y, *options.values(), *sides)))


def as_design(X: Any) -> Any:
    """Split X for the solver, which can read a frame's columns wherever they lie."""
    return split("X", X, apart=True) if is_labelled(X) else X


def split(name: str, value: Any, *, apart: bool = False) -> Labelled:
    """Return the numbers, in place if memory allows, with NaN for each missing one.

    With `apart` they may be Columns, and not one array.
    """
    if type(value) is Labelled:
        return value
    if type(value).__name__ == "LazyFrame":
        raise TypeError(f"{name} is a Polars LazyFrame. Pass {name}.collect().")
    is_series = len(value.shape) == 1
    if is_series and name != "X" and value.dtype is FLOAT64:  # a frame is slow to make
        return Labelled(value.to_numpy(), [value.index])
    frame = value.to_frame() if is_series else value
    if _library(value.__class__) == "pandas":
        values, labels = _pandas_values(name, frame, is_series, apart), frame.axes
    else:
        values, labels = _polars_values(name, frame, is_series, apart), [None, frame.columns]
    if type(values) is Columns and not apart:
        values = to_scipy(cast(CsrMatrix, as_matrix(name, values, 1)))
    if is_series and name != "X":  # as X, a series is a single column
        return Labelled(real_array(name, values)[:, 0], labels[:1])
    return Labelled(values, labels)


@lru_cache(maxsize=64)
def _library(kind: type) -> str | None:
    for base in kind.__mro__:
        library = base.__module__.partition(".")[0]
        if base is Labelled or (
            library in ("pandas", "polars")
            and base.__name__ in ("DataFrame", "Series", "LazyFrame")
        ):
            return library
    return None


def _label(labels: Any, position: int) -> Any:
    """Iterating over an Index gives Python's own numbers, which print plainly."""
    return next(iter(labels[position : position + 1]))


def _lacks_row_labels(name: str, value: Any) -> bool:
    if name == "prediction_bounds" and type(value) in (tuple, list):
        return any(_lacks_row_labels("", side) for side in value)
    is_array = isinstance(value, list | tuple) or getattr(value, "shape", ()) != ()
    return is_array and _library(value.__class__) != "pandas"


def _not_numbers(name: str, column: Any, dtype: Any, is_series: bool) -> TypeError:
    place = "it" if is_series else f"its column {column!r}"
    return TypeError(
        f"{name} must hold real numbers, but {place} has dtype {dtype}. Convert it to float, "
        "encode it as indicator columns, or leave it out."
    )


def _polars_values(name: str, frame: Any, is_series: bool, apart: bool) -> Any:
    import polars as pl

    for column, dtype in frame.schema.items():
        if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
            raise _not_numbers(name, column, dtype, is_series)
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
            raise _not_numbers(name, _label(frame.columns, j), dtypes[j], is_series)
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
