"""Turning what users pass into arrays of real numbers, and naming places in error messages."""

from collections.abc import Sequence
from itertools import zip_longest
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from semilog._validation.containers import any_wrapped, container
from semilog._validation.units import unit_of

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
FLOAT64, FLOAT32 = np.dtype(np.float64), np.dtype(np.float32)
SHOWN = 5  # places that a message lists; more would bury its remedy
_TEXT = (
    "text",
    "Parse the numbers, minding headers and decimal commas, or encode categories as indicator "
    "columns.",
)
#: By the kind of a dtype: what it holds, and what to do. A cast would spoil each of these.
_NOT_REAL = {
    "c": (
        "complex values",
        "To fit both parts, stack the imaginary rows of X and y under the real ones and use "
        "loss='squared'. Take .real only if the imaginary part is rounding, as after an FFT.",
    ),
    "M": ("dates", "Subtract a starting date, and divide by a unit of time."),
    "m": ("durations", "Divide them by a unit of time."),
    "V": ("records", "Put the fields in columns, as in a data frame."),
    **dict.fromkeys("UST", _TEXT),
}


def real_array(name: str, value: Any, *, keep_float32: bool = False) -> NDArray[Any]:
    """Return an aligned float array, copying only if it must. Masked and None entries are NaN."""
    if type(value) is not np.ndarray:
        if value is None:
            raise TypeError(f"{name} must be an array of real numbers, not None.")
        value = unwrapped(name, value)
        if sp.issparse(value):
            value = cast(sp.csr_array, value).toarray()  # every format has it
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise ValueError(
                f"{name} is not a rectangular array: its rows differ in length."
            ) from error
    dtype = value.dtype
    if (dtype == FLOAT64 or (keep_float32 and dtype == FLOAT32)) and value.flags.aligned:
        return value
    if dtype.kind == "O":
        return _from_objects(name, unwrapped(name, value))
    if dtype.kind not in "fiub":
        raise not_real(name, dtype.kind)
    # An image's 16-bit counts fit float32 exactly, in half the memory.
    return value.astype(FLOAT32 if keep_float32 and dtype.itemsize <= 2 else FLOAT64)


def unwrapped(name: str, value: Any) -> Any:
    """Take the numbers out of their containers, with NaN for the masked ones."""
    match container(value.__class__):
        case "masked" | "astropy":
            numbers = real_array(name, np.asarray(value), keep_float32=True)
            mask = getattr(value, "mask", None)
            return np.where(mask, np.nan, numbers) if mask is not None and np.any(mask) else numbers
        case "pint":
            return unwrapped(name, value.magnitude)
        case "xarray":
            if not hasattr(value, "dtype"):
                raise TypeError(
                    f"{name} is an xarray Dataset. Pass one of its variables, or to_dataarray()."
                )
            return unwrapped(name, value.data)
        case "dask array" | "dask frame":
            return unwrapped(name, value.compute())
        case "sequence" if any_wrapped(value):
            unit_of(name, value)  # which refuses a mixture
            return [unwrapped(name, item) for item in value]
        case None if type(value) is np.ndarray and value.dtype == object:
            if any_wrapped(items := value.ravel()):
                masked = [np.all(getattr(item, "mask", False)) for item in items]
                return np.where(np.reshape(masked, value.shape), np.nan, value)
    return value


def _from_objects(name: str, objects: NDArray[Any]) -> Floats:
    for kind in set(map(type, objects.flat)):
        if issubclass(kind, str | bytes | complex | np.complexfloating):
            raise not_real(name, "U" if issubclass(kind, str | bytes) else "c")
    try:
        return objects.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}.") from error


def not_real(name: str, kind: str, finding: str | None = None) -> TypeError:
    """The error for a dtype of this kind. `finding` says what was found, and where."""
    held, remedy = _NOT_REAL.get(kind, _TEXT)
    return TypeError(
        f"{name} must hold real numbers, but {finding or f'it holds {held}'}. {remedy}"
    )


def whole_number(name: str, value: Any, *, least: int) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return int(value)


def non_negative_number(name: str, value: Any) -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not float(value) >= 0:
        raise ValueError(f"{name} must be 0 or more, got {value}.")
    return float(value)


def first_few(places: NDArray[np.intp], labels: Sequence[Any] | None = None) -> str:
    """List the first positions, each with its label if there are labels."""
    shown = [f"{i}" if labels is None else f"{i} ({labels[i]!r})" for i in places[:SHOWN].tolist()]
    return ", ".join(shown) + (", ..." if len(places) > SHOWN else "")


def refuse_entries(
    name: str,
    values: NDArray[Any],
    bad: Flags,
    rule: str,
    origin: tuple[int, ...] = (),
    remedy: str = "",
) -> None:
    """Raise an error that shows the first bad entry, if any. Places count from `origin`."""
    if bad.any():
        place = np.unravel_index(np.argmax(bad), bad.shape)
        value = np.broadcast_to(values, bad.shape)[place]
        shown = map(sum, zip_longest(place, origin[: bad.ndim], fillvalue=0))
        index = f"[{', '.join(map(str, shown))}]" if values.ndim else ""
        raise ValueError(f"{name} must {rule}, but {name}{index} is {value:g}. {remedy}".strip())
