"""The elementwise losses that `solve` does not take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semilog.losses._base import (
    NON_NEGATIVE,
    POSITIVE,
    UNIT,
    Array,
    ElementwiseLoss,
    Interval,
    Loss,
    check_function,
    check_number,
    common_shape,
    real_array,
    refuse,
)
from semilog.losses._smooth import Relative, ReverseEntropy

Function = Callable[[Array], Any]
#: A number, or an elementwise function of the truth. Neither may be negative.
Cost = float | Function


def cost_at(name: str, cost: Cost, t: Array) -> Any:
    """Evaluate a cost. It may overflow, as it can far out in a belief's tail."""
    if not callable(cost):
        return cost
    values = real_array(f"{name}(truth)", cost(t))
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


def _subtract(t: Array, a: Array, out: Array) -> Any:
    """Write t - a, halved where it would overflow. Return the divisors, or None if all are 1."""
    try:
        with np.errstate(over="raise"):
            np.subtract(t, a, out=out)
    except FloatingPointError:
        divisor = 1.0 + np.isinf(t - a)
        np.subtract(t / divisor, a / divisor, out=out)
        return divisor
    return None


@dataclass(frozen=True)
class WeightedSquared(ElementwiseLoss):
    """``weight(t) * (t - a)**2``. To fit with it, give `solve` ``weights=weight(y)``.

    Parameters
    ----------
    weight : float or callable
        A positive number, or an elementwise function of the truth that is never negative.
    """

    weight: Cost

    def __post_init__(self) -> None:
        _check_costs(POSITIVE, weight=self.weight)

    def _fill(self, t: Array, a: Array, out: Array) -> None:
        divisor = _subtract(t, a, out)
        out *= cost_at("weight", self.weight, t) * out
        if divisor is not None:
            out *= divisor**2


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

    def __post_init__(self) -> None:
        _check_costs(POSITIVE, k0=self.k0, k1=self.k1)

    def _fill(self, t: Array, a: Array, out: Array) -> None:
        divisor = _subtract(t, a, out)
        if self.k0 == self.k1 == 1:
            np.abs(out, out=out)
        else:
            over = -1.0 * cost_at("k1", self.k1, t) * out
            np.maximum(over, cost_at("k0", self.k0, t) * out, out=out)
        if divisor is not None:
            out *= divisor


@dataclass(frozen=True)
class Absolute(Linear):
    """``abs(truth - action)``."""

    k0: Cost = field(default=1.0, init=False, repr=False)
    k1: Cost = field(default=1.0, init=False, repr=False)


@dataclass(frozen=True)
class LogQuadratic(ElementwiseLoss):
    """``log(action / truth)**2``."""

    truth_domain = action_domain = POSITIVE

    def _fill(self, t: Array, a: Array, out: Array) -> None:
        np.abs(np.subtract(t, a, out=out), out=out)
        out /= np.minimum(t, a)
        np.log1p(out, out=out)
        if out.max() == np.inf:
            np.copyto(out, np.log(t) - np.log(a), where=np.isinf(out))
        out *= out


@dataclass(frozen=True)
class ScaleSquared(ElementwiseLoss):
    """``(truth / action - 1)**2``."""

    truth_domain = action_domain = POSITIVE

    def _fill(self, t: Array, a: Array, out: Array) -> None:
        Relative()._fill(a, t, out)


@dataclass(frozen=True)
class ScaleEntropy(ElementwiseLoss):
    """``r - log r - 1`` with r = truth / action: the entropy loss for an exponential's mean."""

    truth_domain = action_domain = POSITIVE

    def _fill(self, t: Array, a: Array, out: Array) -> None:
        ReverseEntropy()._fill(a, t, out)


@dataclass(frozen=True)
class LocationInvariant(ElementwiseLoss):
    """``g(truth - action)``, for an elementwise function `g`."""

    g: Function

    def __post_init__(self) -> None:
        check_function("g", self.g)

    def _fill(self, t: Array, a: Array, out: Array) -> None:
        out[:] = self.g(np.subtract(t, a, out=out))


@dataclass(frozen=True)
class ScaleInvariant(ElementwiseLoss):
    """``g(truth / action)``, for an elementwise function `g`."""

    g: Function

    truth_domain = action_domain = POSITIVE

    def __post_init__(self) -> None:
        check_function("g", self.g)

    def _fill(self, t: Array, a: Array, out: Array) -> None:
        out[:] = self.g(np.divide(t, a, out=out))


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

    action_domain = UNIT

    def __post_init__(self) -> None:
        if not (isinstance(self.null, Interval) or callable(self.null)):
            raise TypeError(f"null must be an Interval or a function, got {self.null!r}.")
        _check_costs(NON_NEGATIVE, k0=self.k0, k1=self.k1)

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        action = real_array("action", action)
        if action.dtype != bool:
            refuse("action", (action != 0) & (action != 1), "be 0 or 1", action)
        return super().__call__(truth, action)

    def _breaks(self, action: Any) -> tuple[Any, ...]:
        return (self.null.low, self.null.high) if isinstance(self.null, Interval) else ()

    def _fill(self, t: Array, a: Array, out: Array) -> None:
        holds = self.null.contains(t) if isinstance(self.null, Interval) else self.null(t)
        holds, rejected = np.asarray(holds, bool), a == 1
        np.multiply(holds & rejected, cost_at("k1", self.k1, t), out=out)
        out += ~(holds | rejected) * cost_at("k0", self.k0, t)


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

    def __post_init__(self) -> None:
        if self.contains is not None:
            check_function("contains", self.contains)

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        t = self._check_truth("truth", truth)
        if self.contains is not None:
            return np.logical_not(self.contains(t, action)).astype(float)
        ends = real_array("action", action)
        if ends.shape[-1:] != (2,):
            raise ValueError(f"action must hold (low, high) on its last axis, got {ends.shape}.")
        low, high = ends[..., 0], ends[..., 1]
        common_shape(truth=t.shape, intervals=low.shape)
        missed = (t < low) | (t > high)
        refuse("action", ~(low <= high), "have low <= high", ends)
        return missed.astype(float)

    def _breaks(self, action: Any) -> tuple[Any, ...]:
        return () if self.contains else tuple(np.moveaxis(action, -1, 0))
