"""Deviances, and the losses that weigh a deviance from the truth against one from the data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from semilog._core.bindings.elementwise import KINDS, evaluate
from semilog._validation.arrays import real_array
from semilog._validation.labels import check_pair
from semilog.losses._base import (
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
    exported,
    same_as,
)
from semilog.losses._scalar import ScaleEntropy, WeightedSquared
from semilog.losses._smooth import Poisson

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


@exported
@dataclass(frozen=True)
class ExponentialFamily(ElementwiseLoss):
    """A family of your own for `Deviance`. Called as a loss, it gives half the unit deviance.

    Parameters
    ----------
    cumulant : callable
        b(η), elementwise.
    natural : callable
        η as a function of the mean: the inverse of b'.
    domain : Interval, default: all real numbers
        The possible means and observations.
    variance : callable, optional
        b''(η) as a function of the mean. With it, values keep their relative accuracy where truth
        and action nearly agree. Without it they carry the rounding error of `cumulant`.
    """

    cumulant: Function
    natural: Function
    domain: Interval = REAL
    variance: Function | None = None

    truth_domain, action_domain = same_as("domain"), same_as("domain")

    def __post_init__(self) -> None:
        check_function("cumulant", self.cumulant)
        check_function("natural", self.natural)

    def _fill(self, t: Array, a: Array, out: Array) -> Array | None:
        if evaluate(self._formula, (t, a), out) is None:
            return None
        inner = t
        if closed := self.domain.low_closed or self.domain.high_closed:  # η is infinite at an end
            inner = np.clip(t, *self.domain._interior)
        true, taken = self.natural(inner), self.natural(a)
        b_true = self.cumulant(true)
        np.subtract(true, taken, out=out)
        out *= t
        out -= b_true
        out += self.cumulant(taken)
        out[out < 0] = 0
        if closed:
            at_end = np.isinf(taken)
            out[at_end] = np.where(t[at_end] == a[at_end], 0, np.inf)
        if self.variance is not None:
            # Where the terms cancel, integrate (t - m) / variance(m) from a to t instead.
            near = out < 1e-4 * (abs(t * true) + abs(b_true) + abs(t))
            near &= abs(self.variance(t) / self.variance(a) - 1) < 0.1
            share, error = (_NODES[:, None] + 1) / 2, t[near] - a[near]
            heights = share * error / self.variance(t[near] - share * error)
            out[near] = np.einsum("i,ij", _WEIGHTS / 2, heights) * error
        return out


class _Binomial(ElementwiseLoss):
    kind = KINDS["binomial"]
    truth_domain = action_domain = UNIT


class _ShiftAll(ElementwiseLoss):
    kind, parameter = KINDS["shifted_poisson"], 0.5
    truth_domain = action_domain = NON_NEGATIVE


class _ShiftZeros(_ShiftAll):
    parameter = 0.0


#: Half of each named family's unit deviance, but all of the normal's.
_FAMILIES: dict[str, ElementwiseLoss] = {
    "normal": WeightedSquared(1.0),
    "poisson": Poisson(),
    "binomial": _Binomial(),
    "gamma": ScaleEntropy(),
}


@exported
@dataclass(frozen=True, eq=False)
class Deviance(ElementwiseLoss):
    """``2 τ (t (η(t) - η(a)) - b(η(t)) + b(η(a)))``, for an exponential family with cumulant b.

    Parameters
    ----------
    family : {"normal", "poisson", "binomial", "gamma"} or ExponentialFamily
        For the binomial, truth and action are proportions and `weight` is the number of trials.
    weight : array_like, default: 1
        τ > 0. It broadcasts with truth and action.
    shift : {None, "zeros", "all"}
        For the Poisson family: use ``D(t + ½, a + ½)`` where t is 0, or everywhere.
    """

    family: str | ExponentialFamily = "normal"
    weight: ArrayLike = 1.0
    shift: Literal["zeros", "all"] | None = None

    truth_domain, action_domain = same_as("_unit.truth_domain"), same_as("_unit.action_domain")
    _formula, _functions = same_as("_unit._formula"), same_as("_unit._functions")

    def __post_init__(self) -> None:
        named = isinstance(self.family, str) and self.family in _FAMILIES
        if not (named or isinstance(self.family, ExponentialFamily)):
            raise ValueError(
                f"family must be one of {', '.join(_FAMILIES)} or an ExponentialFamily, "
                f"got {self.family!r}."
            )
        if self.shift not in ((None, "zeros", "all") if self.family == "poisson" else (None,)):
            raise ValueError(
                f"shift must be None or, for the Poisson family, 'zeros' or 'all': {self.shift!r}."
            )
        weight = POSITIVE.check("weight", self.weight)
        self._set(weight=weight if weight.ndim else float(weight))

    @cached_property
    def _unit(self) -> ElementwiseLoss:
        if self.shift:
            return _ShiftAll() if self.shift == "all" else _ShiftZeros()
        return _FAMILIES[self.family] if isinstance(self.family, str) else self.family

    @cached_property
    def _built_in(self) -> bool:
        return super()._built_in and self._unit._built_in

    @cached_property
    def _factor(self) -> Any:
        return np.multiply(1.0 if self.family == "normal" else 2.0, self.weight)

    def _operands(self, t: Any, a: Any) -> tuple[Any, ...]:
        return (a, t, self._factor) if self.family == "gamma" else (t, a, self._factor)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weight": self._factor.shape} if self._factor.ndim else {}

    def _values(self, t: Any, a: Any) -> Any:
        if not self._functions:
            return evaluate(self._formula, self._operands(t, a))
        values = self._unit._values(t, a) if self._unit._built_in else self._unit(t, a)
        with np.errstate(over="ignore"):
            return None if values is None else values * self._factor


@dataclass(frozen=True, eq=False, init=False)
class _Anchored(Loss):
    """The sum over the last axis of ``truth_weight D(t, a) + data_weight D(data, a)``."""

    data: Array
    deviance: Deviance
    truth_weight: float
    data_weight: float

    truth_ndim = 1
    truth_domain = same_as("deviance.truth_domain")
    action_domain = same_as("deviance.action_domain")

    def __init__(
        self, data: ArrayLike, deviance: Deviance, truth_weight: float, data_weight: float
    ) -> None:
        self._set(deviance=deviance, truth_weight=truth_weight, data_weight=data_weight)
        self._set(data=Loss._check_truth(self, "data", data))

    @property
    def _threadsafe(self) -> bool:  # type: ignore[override]
        return self._built_in and self.deviance._threadsafe

    @property
    def _checks_each_draw(self) -> bool:  # type: ignore[override]
        return not self.truth_weight

    def _check_truth(self, name: str, values: ArrayLike) -> Array:
        array = super()._check_truth(name, values)
        if array.shape[-1] != self.data.shape[-1]:
            raise ValueError(f"{name} {array.shape} and data {self.data.shape} must end alike.")
        return array

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        check_pair("truth", truth, "action", action)
        truth, action = self._check_truth("truth", truth), real_array("action", action)
        from_truth = np.einsum("...i->...", self.deviance(truth, action))
        from_data = np.einsum("...i->...", self.deviance(self.data, action))
        with np.errstate(over="ignore"):
            return self.truth_weight * from_truth + self.data_weight * from_data


@exported
class Balanced(_Anchored):
    """Zellner's ``w ‖data - a‖² + (1 - w) ‖t - a‖²`` over the last axis, for 0 <= w <= 1."""

    def __init__(self, data: ArrayLike, w: float = 0.5) -> None:
        check_number("w", w, UNIT)
        super().__init__(data, Deviance(), 1 - w, w)


@exported
class DevianceCriterion(_Anchored):
    """``D(Z, a) + k D(data, a)`` summed over the last axis, where the truth Z is a replicate.

    Parameters
    ----------
    data : array_like
        The observations.
    deviance : Deviance, str or ExponentialFamily
        D, or its family.
    k : float, default: 1
        The positive weight of the observations against the replicate.
    """

    def __init__(
        self, data: ArrayLike, deviance: Deviance | str | ExponentialFamily, k: float = 1.0
    ) -> None:
        check_number("k", k, POSITIVE)
        super().__init__(
            data, deviance if isinstance(deviance, Deviance) else Deviance(deviance), 1, k
        )


@exported
class LMeasure(DevianceCriterion):
    """Gelfand and Ghosh's ``‖Z - a‖² + k ‖data - a‖²``, where the truth Z is a replicate."""

    def __init__(self, data: ArrayLike, k: float = 1.0) -> None:
        super().__init__(data, "normal", k)
