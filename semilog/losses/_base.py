"""What every loss has in common: its domain, its checks and its evaluation in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from math import inf, isfinite, nextafter
from numbers import Real
from operator import add, attrgetter
from sys import float_info
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from semilog._core.bindings.elementwise import KINDS, all_between, count_parts, each_part, evaluate
from semilog._saved import State, attributes, public, stamped, unstamped
from semilog._validation.arrays import real_array, refuse_entries
from semilog._validation.labels import check_pair

Array = NDArray[Any]
Function = Callable[[Array], Any]

BLOCK = 32768  # values at a time: Python's overhead vanishes, and temporaries stay in cache

exported = public("semilog.losses")
#: What stored format 1 cached, some of it with the compiled formulas' numbers.
_CACHED_IN_VERSION_1 = frozenset(
    ["_checks_each_draw", "_factor", "_fence", "_formula", "_functions", "_threadsafe", "_unit"]
)


class Immutable:
    """Saved as its parameters alone. Whatever follows from them must be a `cached_property`."""

    def _set(self, **fields: Any) -> None:
        """Finish building a frozen instance."""
        for name, value in fields.items():
            object.__setattr__(self, name, read_only(value))

    def _parameters(self, state: State) -> State:
        return {
            name: value
            for name, value in state.items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __getstate__(self) -> State:
        return stamped(self._parameters(attributes(super().__getstate__())))

    def __setstate__(self, stored: Any) -> None:
        version, state = unstamped(self, stored)
        fields = getattr(self, "__dataclass_fields__", ())  # a user's subclass may hold more
        for name, value in self._parameters(state).items():
            if version > 1 or name not in _CACHED_IN_VERSION_1:
                object.__setattr__(self, name, read_only(value) if name in fields else value)


def read_only(value: Any) -> Any:
    """Replace an array by a copy that cannot be changed."""
    if isinstance(value, np.ndarray):
        value = np.array(value)
        value.flags.writeable = False
    return value


@exported
@dataclass(frozen=True)
class Interval(Immutable):
    """A set of real numbers, such as a loss's domain. It may not be empty.

    Its ends are open by default, and infinite ends always. ``Interval(x, x, True, True)`` is
    the single point x.
    """

    low: float = -inf
    high: float = inf
    low_closed: bool = False
    high_closed: bool = False

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise ValueError(f"low must not exceed high, got {self.low!r} and {self.high!r}.")
        if self.low == self.high and not all(self._ends[2:]):
            point = f"Interval({self.low:g}, {self.low:g}, low_closed=True, high_closed=True)"
            remedy = f"For the single point, use {point}." if isfinite(self.low) else "Widen it."
            raise ValueError(f"The interval {self} is empty: it leaves out its ends. {remedy}")

    def __str__(self) -> str:
        return f"{'(['[self.low_closed]}{self.low:g}, {self.high:g}{')]'[self.high_closed]}"

    @cached_property
    def _ends(self) -> tuple[float, float, bool, bool]:
        """The ends, and whether each is inside."""
        low, high = self.low, self.high
        return low, high, self.low_closed and isfinite(low), self.high_closed and isfinite(high)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest float inside."""
        low, high, low_closed, high_closed = self._ends
        return (
            low if low_closed else nextafter(low, inf),
            high if high_closed else nextafter(high, -inf),
        )

    @cached_property
    def _interior(self) -> tuple[float, float]:
        """The nearest floats to the ends that differ from them even if subnormals are flushed."""
        return (
            nextafter(self.low, inf) if self.low else float_info.min,
            nextafter(self.high, -inf) if self.high else -float_info.min,
        )

    @cached_property
    def _fence(self) -> tuple[float, float]:
        """The nearest floats outside."""
        return nextafter(self.extremes[0], -inf), nextafter(self.extremes[1], inf)

    def contains(self, values: ArrayLike) -> Any:
        """Return whether each value is inside."""
        # Not by `extremes`: another library may make the processor read a subnormal as 0.
        low, high, low_closed, high_closed = self._ends
        values = np.asarray(values, float)
        above = low <= values if low_closed else low < values
        return above & (values <= high if high_closed else values < high)

    def _holds(self, values: Array) -> bool:
        """Whether all of a float64 array is inside."""
        return all_between(values.ravel("K"), *self._ends)

    def check(self, name: str, values: ArrayLike) -> Array:
        """Return `values` as floats, or raise an error that names the first one outside."""
        array = real_array(name, values)
        if not self._holds(array):
            refuse(name, ~self.contains(array), f"lie in {self}", array)
        return array


REAL = Interval()
POSITIVE = Interval(0.0)
NON_NEGATIVE = Interval(0.0, low_closed=True)
UNIT = Interval(0.0, 1.0, True, True)
_NUMBERS = frozenset([float, int, bool, np.float64])


def operand(name: str, values: Any) -> Any:
    """Return a number or an array that the compiled passes take. They cast as they read."""
    kind = type(values)
    if kind in _NUMBERS or (kind is np.ndarray and values.dtype.kind in "fiub"):
        return values
    return real_array(name, values, keep_float32=True)


def refuse(name: str, wrong: Any, requirement: str, values: Array | None = None) -> None:
    """Raise a ValueError that names the first wrong place, and its value if that is a number."""
    if values is not None:
        refuse_entries(name, values, wrong, requirement)
    elif np.count_nonzero(wrong):
        place = np.argwhere(wrong)[0].tolist() or ""
        raise ValueError(f"{name} must {requirement}, but {name}{place} fails that.")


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


def each_block(
    work: Callable[[slice], Any],
    n: int,
    step: int,
    cost: float = 0,
    gather: Callable[[Any], Any] = list,
) -> Any:
    """Gather `work` over slices of range(n) in a fixed order. `cost`, in ns, sets the threads."""
    parts, failed = max(min(count_parts(cost), n), 1), set[int]()

    def one_part(part: int) -> Any:
        first, last = n * part // parts, n * (part + 1) // parts
        # Only the earliest part's error is raised, so later parts stop. Ctrl-C arrives in part 0.
        starts = (i for i in range(first, last, step) if failed.isdisjoint(range(part)))
        try:
            with np.errstate(all="ignore"):
                return gather(work(slice(i, min(i + step, last))) for i in starts)
        except BaseException:
            failed.add(part)
            raise

    return reduce(add, each_part(one_part, parts, cost)) if parts > 1 else one_part(0)


def in_blocks(
    fill: Callable[[Array, Array, Array], Any],
    t: Any,
    a: Any,
    size: int = BLOCK,
    threads: bool = False,
) -> Any:
    """Broadcast without copies: call ``fill(t, a, out)`` on vectors, until it returns None."""
    whole: Any = np.nditer(
        [t, a, None],
        ["external_loop", "buffered", "zerosize_ok", "ranged", "delay_bufalloc"],
        op_dtypes=[np.float64] * 3,
        casting="same_kind",
        buffersize=size,
    )
    result = whole.operands[2]
    parts = count_parts(cost := threads * result.size / 4)
    iterators = [whole] + [whole.copy() for _ in range(1, parts)]

    def fill_part(part: int) -> bool:
        with iterators[part] as blocks, np.errstate(all="ignore"):
            blocks.iterrange = result.size * part // parts, result.size * (part + 1) // parts
            return all(fill(*block) is not None for block in blocks)

    return result[()] if all(each_part(fill_part, parts, cost)) else None


@exported
class Loss(Immutable, ABC):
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
    #: Whether threads may share it. Of a user's functions, only ufuncs are known to allow that.
    _threadsafe = False
    #: Whether draws need `_check_truth`, and not only the checks that come with a pass over them.
    _checks_each_draw = False

    @abstractmethod
    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        """Return the loss of taking `action` when `truth` holds, with NumPy broadcasting."""

    @cached_property
    def _built_in(self) -> bool:
        """Whether what is known of its class applies: a user's subclass may replace the call."""
        owner = next(kind for kind in type(self).__mro__ if "__call__" in vars(kind))
        return owner.__module__.startswith("semilog.")

    def _check_truth(self, name: str, values: ArrayLike) -> Array:
        array = self.truth_domain.check(name, values)
        if array.ndim < self.truth_ndim:
            kind = "a vector" if self.truth_ndim == 1 else "a matrix"
            raise ValueError(f"{name} must be {kind} or a stack of them, got shape {array.shape}.")
        return array

    def _breaks(self, action: Any) -> tuple[Any, ...]:
        """The truths at which the loss may have a kink or a jump."""
        return (action,)


def same_as(path: str) -> Any:
    """An attribute that is another one, such as the domain of a loss that is wrapped."""
    return cached_property(attrgetter(path))


@exported
class ElementwiseLoss(Loss):
    """A loss of one number against another, computed in one pass with its domain checks."""

    #: The compiled formula or, where the user's functions finish the job, its first step.
    kind: ClassVar[int] = KINDS["difference"]

    @property
    def parameter(self) -> float:
        """The constant that the compiled formula takes."""
        return 1.0

    @cached_property
    def _formula(self) -> Any:
        fences = self.truth_domain._fence, self.action_domain._fence, REAL._fence
        return self.kind, self.parameter, *fences

    @cached_property
    def _functions(self) -> list[Function]:
        """Those that the user gave."""
        return [value for value in vars(self).values() if callable(value)]

    @property
    def _compiled(self) -> bool:
        return self._threadsafe and not self._functions

    @cached_property
    def _threadsafe(self) -> bool:  # type: ignore[override]
        return self._built_in and all(
            isinstance(function, np.ufunc) for function in self._functions
        )

    def _operands(self, t: Any, a: Any) -> tuple[Any, ...]:
        """What the compiled formula takes."""
        return t, a

    def _fill(self, t: Array, a: Array, out: Array) -> Array | None:
        """Write and return the losses of one block, or return None if it leaves the domain."""
        if not self.truth_domain._holds(t):  # before a function sees it
            return None
        return evaluate(self._formula, self._operands(t, a), out)

    def _values(self, t: Any, a: Any) -> Any:
        if self._functions:
            return in_blocks(self._fill, t, a, threads=self._threadsafe)
        return evaluate(self._formula, self._operands(t, a))

    def _check_action(self, action: Any) -> None:
        self.action_domain.check("action", action)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of its own arrays, which broadcast with truth and action."""
        return {}

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        t, a = operand("truth", truth), operand("action", action)
        if t is not truth and a is not action:
            check_pair("truth", truth, "action", action)
        try:
            values = self._values(t, a)
        except ValueError:
            common_shape(truth=np.shape(t), action=np.shape(a), **self._shapes())
            raise
        if values is None:
            self.truth_domain.check("truth", t)
            self._check_action(a)
        return values
