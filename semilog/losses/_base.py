"""What every loss has in common: its domain, its checks and its evaluation in blocks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import inf, nextafter
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from semilog._core.elementwise import all_between

Array = NDArray[Any]

BLOCK = 16384  # values at a time: the operands and a formula's temporaries stay in the L2 cache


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
    if isinstance(values, np.ma.MaskedArray):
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

    @abstractmethod
    def _fill(self, t: Array, a: Array, out: Array) -> None:
        """Write the losses of one block: valid, contiguous float64 vectors of one length."""

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        truth, action = real_array("truth", truth), real_array("action", action)
        if truth.shape != action.shape:
            common_shape(truth=truth.shape, action=action.shape)
        read: Any = ["readonly", "contig", "aligned"]
        blocks = np.nditer(
            [truth, action, None],
            ["external_loop", "buffered", "zerosize_ok"],
            [read, read, ["writeonly", "allocate", "contig"]],
            op_dtypes=[np.float64] * 3,
            casting="same_kind",
            buffersize=BLOCK,
        )
        truth_range, action_range = self.truth_domain.extremes, self.action_domain.extremes
        with blocks, np.errstate(all="ignore"):
            for t, a, out in blocks:
                if not (all_between(t, *truth_range) and all_between(a, *action_range)):
                    self.truth_domain.check("truth", truth)
                    self.action_domain.check("action", action)
                self._fill(t, a, out)
            result = blocks.operands[2]
        return result if result.ndim else result[()]
