"""What every loss has in common: its domain, its checks and its evaluation in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, nextafter
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from semilog._core.elementwise import STEPS, all_between, loss_values

Array = NDArray[Any]

BLOCK = 65536  # values at a time: Python's overhead vanishes, and temporaries stay in cache


@dataclass(frozen=True)
class Interval:
    """A set of real numbers, such as a loss's domain. Infinite ends are open."""

    low: float = -inf
    high: float = inf
    low_closed: bool = False
    high_closed: bool = False

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise ValueError(f"low must not exceed high, got {self.low!r} and {self.high!r}.")

    def __str__(self) -> str:
        return f"{'(['[self.low_closed]}{self.low:g}, {self.high:g}{')]'[self.high_closed]}"

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest float inside."""
        return (
            self.low if self.low_closed and self.low > -inf else nextafter(self.low, inf),
            self.high if self.high_closed and self.high < inf else nextafter(self.high, -inf),
        )

    def contains(self, values: ArrayLike) -> Any:
        """Return whether each value is inside."""
        least, greatest = self.extremes
        values = np.asarray(values, float)
        return (least <= values) & (values <= greatest)

    def check(self, name: str, values: ArrayLike) -> Array:
        """Return `values` as floats, or raise an error that names the first one outside."""
        array = real_array(name, values).astype(float, copy=False)
        if not all_between(np.require(array.ravel("K"), requirements="A"), *self.extremes):
            refuse(name, ~self.contains(array), f"lie in {self}", array)
        return array


REAL = Interval()
POSITIVE = Interval(0.0)
NON_NEGATIVE = Interval(0.0, low_closed=True)
UNIT = Interval(0.0, 1.0, True, True)


def real_array(name: str, values: ArrayLike) -> Array:
    """View `values` as an array of real numbers, of any type and layout."""
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):  # numpy.ma is slow to import
        refuse(name, values.mask, "not be masked")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers.") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got dtype {array.dtype}.")
    return array


def refuse(name: str, wrong: Any, requirement: str, values: Array | None = None) -> None:
    """Raise a ValueError that names the first wrong entry, if there is one."""
    if count := np.count_nonzero(wrong):
        first = np.unravel_index(np.argmax(wrong), np.shape(wrong))
        place = f"{name}[{', '.join(map(str, first))}]" if first else name
        found = "fails that" if values is None else f"is {values[first]}"
        others = f" (one of {count} such entries)" if count > 1 else ""
        raise ValueError(f"{name} must {requirement}, but {place} {found}{others}.")


def check_number(name: str, value: Any, domain: Interval) -> None:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be one real number, got {value!r}.")
    domain.check(name, float(value))


def check_function(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function, got {value!r}.")


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Broadcast the shapes of named arguments."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"The shapes of {listed} do not broadcast together.") from None


def labels(values: Any) -> list[Any]:
    """The axes of a pandas object; other arrays have none."""
    return list(getattr(values, "axes", ()))


def check_labels(names: str, first: Sequence[Any], second: Sequence[Any]) -> None:
    """Refuse to pair pandas axes by position, from the last one back, if their labels differ."""
    if not all(x.equals(y) for x, y in zip(first[::-1], second[::-1], strict=False)):
        raise ValueError(
            f"{names} have different labels, or the same in another order. "
            "Align them with reindex, or pass arrays to pair them by position."
        )


def in_blocks(fill: Callable[..., None], *operands: Array, size: int = BLOCK) -> Any:
    """Broadcast without copies: call ``fill(*blocks, out)`` on contiguous float64 vectors."""
    read: Any = ["readonly", "contig", "aligned"]
    blocks = np.nditer(
        [*operands, None],
        ["external_loop", "buffered", "zerosize_ok"],
        [read] * len(operands) + [["writeonly", "allocate", "contig"]],
        op_dtypes=[np.float64] * (len(operands) + 1),
        casting="same_kind",
        buffersize=size,
    )
    with blocks, np.errstate(all="ignore"):
        for block in blocks:
            fill(*block)
        result = blocks.operands[-1]
    return result if result.ndim else result[()]


class Loss(ABC):
    """An immutable loss, called as ``loss(truth, action)``.

    Attributes
    ----------
    truth_domain, action_domain : Interval
        Where each entry must lie. Anything else, NaN included, raises a `ValueError`.
    truth_ndim : int
        How many trailing axes make up one truth: 0 for a number, 1 for a vector, 2 for a matrix.
    """

    truth_domain: Interval = REAL
    action_domain: Interval = REAL
    truth_ndim: ClassVar[int] = 0

    @abstractmethod
    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        """Return the loss of taking `action` when `truth` holds, with NumPy broadcasting."""

    def _check_truth(self, name: str, values: ArrayLike) -> Array:
        array = self.truth_domain.check(name, values)
        if array.ndim < self.truth_ndim:
            kind = "a vector" if self.truth_ndim == 1 else "a matrix"
            raise ValueError(f"{name} must be {kind} or a stack of them, got shape {array.shape}.")
        return array

    def _breaks(self, action: Any) -> tuple[Any, ...]:
        """The truths at which the loss may have a kink or a jump."""
        return (action,)

    def _set(self, **attributes: Any) -> None:
        """Finish building a frozen instance. Arrays become read-only copies."""
        for name, value in attributes.items():
            if isinstance(value, np.ndarray):
                value = value.copy()
                value.flags.writeable = False
            object.__setattr__(self, name, value)


class ElementwiseLoss(Loss):
    """A loss of one number against another, checked and computed a block at a time."""

    #: The compiled formula, or first step, that shares a pass with the domain checks.
    kind: ClassVar[int] = STEPS["check"]

    @property
    def parameter(self) -> float:
        """The constant that the compiled formula takes."""
        return 1.0

    def _fill(self, t: Array, a: Array, out: Array) -> bool:
        """Write the losses of one block. Return whether it lay in the domain."""
        ranges = self.truth_domain.extremes, self.action_domain.extremes
        if valid := loss_values(self.kind, self.parameter, t, a, out, *ranges):
            self._finish(t, a, out)
        return valid

    def _finish(self, t: Array, a: Array, out: Array) -> None:
        """Turn what the compiled pass left in `out` into the losses."""

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        check_labels("truth and action", labels(truth), labels(action))
        truths, actions = real_array("truth", truth), real_array("action", action)
        if truths.shape != actions.shape:
            common_shape(truth=truths.shape, action=actions.shape)

        def fill(t: Array, a: Array, out: Array) -> None:
            if not self._fill(t, a, out):
                self.truth_domain.check("truth", truths)
                self.action_domain.check("action", actions)

        return in_blocks(fill, truths, actions)
