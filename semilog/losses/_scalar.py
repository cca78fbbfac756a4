"""The elementwise losses that `solve` does not take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semilog._core.bindings.elementwise import KINDS, evaluate
from semilog._validation.arrays import real_array
from semilog._validation.containers import is_wrapped
from semilog._validation.frames import axes_of
from semilog._validation.labels import check_labels
from semilog._validation.units import common_unit
from semilog.losses._base import (
    BLOCK,
    NON_NEGATIVE,
    POSITIVE,
    REAL,
    UNIT,
    Array,
    ElementwiseLoss,
    Function,
    Interval,
    Loss,
    check_function,
    check_number,
    common_shape,
    each_block,
    exported,
    operand,
    refuse,
)

#: A number, or an elementwise function of the truth. Neither may be negative.
Cost = float | Function


def cost_at(name: str, cost: Cost, t: Array) -> Any:
    """Evaluate a cost. It may overflow, as it can far out in a belief's tail."""
    if not callable(cost):
        return cost
    values = np.asarray(operand(f"{name}(truth)", cost(t)))
    if values.size and not values.min() >= 0:
        values, t = np.broadcast_arrays(values, t)
        first = np.argmin(values >= 0)
        raise ValueError(
            f"{name} must be 0 or more, but {name}({t.flat[first]}) is {values.flat[first]}."
        )
    return values


def _check_costs(domain: Interval, **costs: Cost) -> None:
    for name, cost in costs.items():
        if not callable(cost):
            check_number(name, cost, domain)


@exported
@dataclass(frozen=True)
class WeightedSquared(ElementwiseLoss):
    """``weight(t) * (t - a)**2``. To fit with it, give `solve` ``weights=weight(y)``.

    Parameters
    ----------
    weight : float or callable
        A positive number, or an elementwise function of the truth that is never negative.
    """

    weight: Cost

    kind = KINDS["weighted_squared"]

    def __post_init__(self) -> None:
        _check_costs(POSITIVE, weight=self.weight)

    def _operands(self, t: Any, a: Any) -> tuple[Any, ...]:
        return t, a, cost_at("weight", self.weight, t)


@exported
@dataclass(frozen=True)
class Linear(ElementwiseLoss):
    """``k0 * (t - a)`` where t >= a, and ``k1 * (a - t)`` elsewhere: the loss behind quantiles.

    Parameters
    ----------
    k0, k1 : float or callable
        The cost per unit of falling short and of overshooting: positive numbers, or elementwise
        functions of the truth that are never negative.
    """

    k0: Cost = 1.0
    k1: Cost = 1.0

    kind = KINDS["linear"]

    def __post_init__(self) -> None:
        _check_costs(POSITIVE, k0=self.k0, k1=self.k1)

    def _operands(self, t: Any, a: Any) -> tuple[Any, ...]:
        return t, a, cost_at("k0", self.k0, t), cost_at("k1", self.k1, t)


@exported
@dataclass(frozen=True)
class Absolute(Linear):
    """``abs(truth - action)``."""

    k0: Cost = field(default=1.0, init=False, repr=False)
    k1: Cost = field(default=1.0, init=False, repr=False)

    _operands = ElementwiseLoss._operands


@exported
@dataclass(frozen=True)
class LogQuadratic(ElementwiseLoss):
    """``log(action / truth)**2``."""

    kind = KINDS["log_squared"]
    truth_domain = action_domain = POSITIVE


class Swapped(ElementwiseLoss):
    """A compiled formula of the ratio, with truth and action exchanged."""

    truth_domain = action_domain = POSITIVE

    def _operands(self, t: Any, a: Any) -> tuple[Any, ...]:
        return a, t

    def _breaks(self, action: Any) -> tuple[Any, ...]:
        return () if self._built_in else (action,)


@exported
@dataclass(frozen=True)
class ScaleSquared(Swapped):
    """``(truth / action - 1)**2``."""

    kind = KINDS["relative"]


@exported
@dataclass(frozen=True)
class ScaleEntropy(Swapped):
    """``r - log r - 1`` with r = truth / action: the entropy loss for an exponential's mean."""

    kind = KINDS["reverse_entropy"]


@dataclass(frozen=True)
class Invariant(ElementwiseLoss):
    """A user's function of the compiled difference or quotient."""

    g: Function

    def __post_init__(self) -> None:
        check_function("g", self.g)

    def _apply(self, values: Array) -> Array:
        if isinstance(self.g, np.ufunc):
            return self.g(values, out=values)
        values[:] = self.g(values)
        return values

    def _fill(self, t: Array, a: Array, out: Array) -> Array | None:
        return None if evaluate(self._formula, (t, a), out) is None else self._apply(out)

    def _values(self, t: Any, a: Any) -> Any:
        if self._threadsafe and np.broadcast(t, a).size > BLOCK:
            return super()._values(t, a)
        # Where threads cannot share g, they can still make the pass before it.
        if (values := evaluate(self._formula, (t, a))) is None:
            return None
        flat = (values := np.asarray(values)).ravel("K")
        each_block(lambda b: self._apply(flat[b]), flat.size, BLOCK)
        return values[()]


@exported
@dataclass(frozen=True)
class LocationInvariant(Invariant):
    """``g(truth - action)``, for an elementwise function `g`."""


@exported
@dataclass(frozen=True)
class ScaleInvariant(Invariant):
    """``g(truth / action)``, for an elementwise function `g`."""

    kind = KINDS["quotient"]
    truth_domain = action_domain = POSITIVE


@exported
@dataclass(frozen=True)
class ZeroOne(ElementwiseLoss):
    """The loss of a test. The action is 1 (or True) to reject the null hypothesis, else 0.

    Parameters
    ----------
    null : Interval or callable
        The truths for which the null hypothesis holds, or an elementwise test for them.
    k0, k1 : float or callable
        The cost of keeping a false null (type II) and of rejecting a true one (type I):
        numbers or elementwise functions of the truth, never negative.
    """

    null: Interval | Function
    k0: Cost = 1.0
    k1: Cost = 1.0

    kind, action_domain = KINDS["zero_one"], UNIT

    def __post_init__(self) -> None:
        if not (isinstance(self.null, Interval) or callable(self.null)):
            raise TypeError(f"null must be an Interval or a function, got {self.null!r}.")
        _check_costs(NON_NEGATIVE, k0=self.k0, k1=self.k1)

    @cached_property
    def _formula(self) -> Any:
        # A test of the user's turns each truth into 1 where the null holds, and 0 elsewhere.
        null = self.null if isinstance(self.null, Interval) else POSITIVE
        return self.kind, 1.0, REAL._fence, UNIT._fence, null._fence

    def _operands(self, t: Any, a: Any) -> tuple[Any, ...]:
        tested = t if isinstance(self.null, Interval) else np.asarray(self.null(t), bool)
        return tested, a, cost_at("k0", self.k0, t), cost_at("k1", self.k1, t)

    def _check_action(self, action: Any) -> None:
        action = real_array("action", action)
        refuse("action", (action != 0) & (action != 1), "be 0 or 1", action)

    def _breaks(self, action: Any) -> tuple[Any, ...]:
        return (self.null.low, self.null.high) if isinstance(self.null, Interval) else ()


@exported
@dataclass(frozen=True)
class ConfidenceSet(Loss):
    """1 where the set given as the action misses the truth, else 0. Its risk is 1 - coverage.

    Parameters
    ----------
    contains : callable, optional
        ``contains(truth, action)``, for sets of any kind. By default the last axis of the action
        holds the two ends of a closed interval, and either may be infinite.
    """

    contains: Callable[[Array, Any], Any] | None = None

    _formula = KINDS["missed"], 1.0, REAL._fence, REAL._fence, REAL._fence

    def __post_init__(self) -> None:
        if self.contains is not None:
            check_function("contains", self.contains)

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        if self.contains is not None:
            return np.logical_not(self.contains(REAL.check("truth", truth), action)).astype(float)
        if is_wrapped(truth) and is_wrapped(action):
            common_unit({"truth": truth, "action": action})
            check_labels("truth", axes_of(truth)[0], "action", axes_of(action)[0][:-1])
        truths, ends = operand("truth", truth), np.asarray(operand("action", action))
        if ends.shape[-1:] != (2,):
            raise ValueError(f"action must hold (low, high) on its last axis, got {ends.shape}.")
        low, high = ends[..., 0], ends[..., 1]
        if getattr(truths, "shape", ()) != low.shape:
            common_shape(truth=np.shape(truths), intervals=low.shape)
        values = evaluate(self._formula, (truths, low, high))
        if values is None:
            REAL.check("truth", truths)
            refuse("action", ~(low <= high), "have low <= high")
        return values

    def _breaks(self, action: Any) -> tuple[Any, ...]:
        return () if self.contains else tuple(np.moveaxis(action, -1, 0))
