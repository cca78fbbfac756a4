"""Turning what users pass into arrays of real numbers, and naming places in error messages."""

from collections.abc import Sequence
from itertools import zip_longest
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Floats = NDArray[np.float64]
FLOAT64, FLOAT32 = np.dtype(np.float64), np.dtype(np.float32)


def real_array(name: str, value: Any, *, keep_float32: bool = False) -> NDArray[Any]:
    """Return an aligned float array, copying only if it must. Masked and None entries are NaN."""
    if type(value) is not np.ndarray:
        if sp.issparse(value):
            value = cast(sp.csr_array, value).toarray()  # every format has it
        elif isinstance(value, np.ma.MaskedArray):
            return np.where(np.ma.getmaskarray(value), np.nan, real_array(name, value.data))
        elif value is None:
            raise TypeError(f"{name} must be an array of real numbers, not None.")
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise ValueError(
                f"{name} is not a rectangular array: its rows differ in length."
            ) from error
    dtype = value.dtype
    if (dtype == FLOAT64 or (keep_float32 and dtype == FLOAT32)) and value.flags.aligned:
        return value
    if dtype.kind == "O" and not any(isinstance(x, str | bytes | complex) for x in value.flat):
        try:
            return value.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold real numbers: {error}.") from error
    if dtype.kind not in "fiub":
        held = {"c": "complex values", "O": "text or complex values", "U": "text", "S": "text"}
        raise TypeError(
            f"{name} must hold real numbers, but it holds {held.get(dtype.kind, dtype)}. "
            "Convert it to float first."
        )
    # An image's 16-bit counts fit float32 exactly, in half the memory.
    return value.astype(FLOAT32 if keep_float32 and dtype.itemsize <= 2 else FLOAT64)


def whole_number(name: str, value: Any, *, least: int) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return int(value)


def non_negative_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not float(value) >= 0:
        raise ValueError(f"{name} must be 0 or more, got {value}.")
    return float(value)


def first_few(places: NDArray[np.intp], labels: Sequence[Any] | None = None) -> str:
    """List up to five positions, each with its label if there are labels."""
    shown = [f"{i}" if labels is None else f"{i} ({labels[i]!r})" for i in places[:5].tolist()]
    return ", ".join(shown) + (", ..." if len(places) > 5 else "")


def refuse_entries(
    name: str,
    values: NDArray[Any],
    bad: NDArray[np.bool_],
    rule: str,
    origin: tuple[int, ...] = (),
) -> None:
    """Raise an error that shows the first bad entry, if any. Places count from `origin`."""
    if bad.any():
        place = np.unravel_index(np.argmax(bad), bad.shape)
        value = np.broadcast_to(values, bad.shape)[place]
        shown = map(sum, zip_longest(place, origin[: bad.ndim], fillvalue=0))
        index = f"[{', '.join(map(str, shown))}]" if values.ndim else ""
        raise ValueError(f"{name} must {rule}, but {name}{index} is {value:g}.")
