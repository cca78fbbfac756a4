"""The elementwise losses that `solve` does not take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semilog._core.elementwise import KINDS, STEPS, all_between
from semilog.losses._base import (
    NON_NEGATIVE,
    POSITIVE,
    REAL,
    UNIT,
    Array,
    ElementwiseLoss,
    Interval,
    Loss,
    check_function,
    check_number,
    common_shape,
    in_blocks,
    real_array,
    refuse,
)

Function = Callable[[Array], Any]
#: A number, or an elementwise function of the truth. Neither may be negative.
Cost = float | Function


def _apply(g: Function, values: Array) -> None:
    if isinstance(g, np.ufunc):
        g(values, out=values)
    else:
        values[:] = g(values)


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


def _halve_overflows(t: Array, a: Array, difference: Array) -> Any:
    """Halve t - a where it overflowed, and return an index to those places."""
    if all_between(difference, *REAL.extremes):
        return slice(0)
    huge = np.isinf(difference)
    difference[huge] = t[huge] / 2 - a[huge] / 2
    return huge


@dataclass(frozen=True)
class WeightedSquared(ElementwiseLoss):
    """``weight(t) * (t - a)**2``. To fit with it, give `solve` ``weights=weight(y)``.

    Parameters
    ----------
    weight : float or callable
        A positive number, or an elementwise function of the truth that is never negative.
    """

    weight: Cost

    kind = STEPS["difference"]

    def __post_init__(self) -> None:
        _check_costs(POSITIVE, weight=self.weight)

    def _finish(self, t: Array, a: Array, out: Array) -> None:
        huge = _halve_overflows(t, a, out)
        out *= cost_at("weight", self.weight, t) * out
        out[huge] *= 4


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

    kind = STEPS["difference"]

    def __post_init__(self) -> None:
        _check_costs(POSITIVE, k0=self.k0, k1=self.k1)

    def _finish(self, t: Array, a: Array, out: Array) -> None:
        huge = _halve_overflows(t, a, out)
        over = -1.0 * cost_at("k1", self.k1, t) * out
        out *= cost_at("k0", self.k0, t)  # in place: a second temporary costs page faults
        np.maximum(over, out, out=out)
        out[huge] *= 2


@dataclass(frozen=True)
class Absolute(Linear):
    """``abs(truth - action)``."""

    k0: Cost = field(default=1.0, init=False, repr=False)
    k1: Cost = field(default=1.0, init=False, repr=False)

    kind, _finish = STEPS["distance"], ElementwiseLoss._finish


@dataclass(frozen=True)
class LogQuadratic(ElementwiseLoss):
    """``log(action / truth)**2``."""

    kind = STEPS["gap"]  # the greater over the lesser, less 1
    truth_domain = action_domain = POSITIVE

    def _finish(self, t: Array, a: Array, out: Array) -> None:
        np.log1p(out, out=out)
        if out.max() == np.inf:
            np.copyto(out, np.log(t) - np.log(a), where=np.isinf(out))
        out *= out


class _Swapped(ElementwiseLoss):
    """One of the solver's losses of the ratio, with truth and action exchanged."""

    truth_domain = action_domain = POSITIVE

    def _fill(self, t: Array, a: Array, out: Array) -> bool:
        return super()._fill(a, t, out)


@dataclass(frozen=True)
class ScaleSquared(_Swapped):
    """``(truth / action - 1)**2``."""

    kind = KINDS["relative"]


@dataclass(frozen=True)
class ScaleEntropy(_Swapped):
    """``r - log r - 1`` with r = truth / action: the entropy loss for an exponential's mean."""

    kind = KINDS["reverse_entropy"]


@dataclass(frozen=True)
class LocationInvariant(ElementwiseLoss):
    """``g(truth - action)``, for an elementwise function `g`."""

    g: Function

    kind = STEPS["difference"]

    def __post_init__(self) -> None:
        check_function("g", self.g)

    def _finish(self, t: Array, a: Array, out: Array) -> None:
        _apply(self.g, out)


@dataclass(frozen=True)
class ScaleInvariant(ElementwiseLoss):
    """``g(truth / action)``, for an elementwise function `g`."""

    g: Function

    truth_domain = action_domain = POSITIVE

    def __post_init__(self) -> None:
        check_function("g", self.g)

    def _finish(self, t: Array, a: Array, out: Array) -> None:
        _apply(self.g, np.divide(t, a, out=out))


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

    def _finish(self, t: Array, a: Array, out: Array) -> None:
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
        if self.contains is not None:
            return np.logical_not(self.contains(REAL.check("truth", truth), action)).astype(float)
        truths, ends = real_array("truth", truth), real_array("action", action)
        if ends.shape[-1:] != (2,):
            raise ValueError(f"action must hold (low, high) on its last axis, got {ends.shape}.")
        common_shape(truth=truths.shape, intervals=ends.shape[:-1])

        def fill(t: Array, low: Array, high: Array, out: Array) -> None:
            if not (all_between(t, *REAL.extremes) and (low <= high).all()):
                REAL.check("truth", truths)
                refuse("action", ~(ends[..., 0] <= ends[..., 1]), "have low <= high", ends)
            out[:] = (t < low) | (t > high)

        return in_blocks(fill, truths, ends[..., 0], ends[..., 1])

    def _breaks(self, action: Any) -> tuple[Any, ...]:
        return () if self.contains else tuple(np.moveaxis(action, -1, 0))
