"""Losses that are expectations over the data which a truth would produce."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semilog._validation.labels import check_pair
from semilog.losses._base import (
    REAL,
    Array,
    ElementwiseLoss,
    Interval,
    Loss,
    check_function,
    common_shape,
    exported,
    in_blocks,
    refuse,
    same_as,
)
from semilog.losses._quadrature import Quadrature, log_density, quadrature
from semilog.losses._smooth import Linex, Squared
from semilog.losses._variables import as_frozen

Family = Callable[[Array], Any]
#: Maps a column of actions, and the rows of truths that they are for, to their losses.
RowLosses = Callable[[Array, Array], Array]


class Integrated(Loss):
    @abstractmethod
    def _integrate(self, t: Array, a: Array) -> Array:
        """The losses of two vectors: inf where the integral diverges, NaN where it fails."""

    @abstractmethod
    def _by_fixed_rule(self, t: Array, panels: int) -> RowLosses | None:
        """Approximate the losses of rows of truths on nodes that no action moves, if they fit."""

    def _values(self, t: Array, a: Array) -> Array:
        def fill(truths: Array, actions: Array, out: Array) -> Array:
            out[:] = self._integrate(truths, actions)
            return out

        return in_blocks(fill, t, a, size=512)  # each pair takes some hundreds of nodes

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        check_pair("truth", truth, "action", action)
        t, a = self._check_truth("truth", truth), self.action_domain.check("action", action)
        common_shape(truth=t.shape, action=a.shape)
        values = self._values(t, a)
        refuse("loss", np.isnan(values), "come from valid distributions that quadrature resolves")
        return values


@exported
@dataclass(frozen=True)
class Entropy(Integrated):
    """``E log(f(X | t) / f(X | a))`` for X drawn given t: the Kullback-Leibler divergence.

    Parameters
    ----------
    family : callable
        Maps an array of parameters to a scipy.stats distribution, continuous or discrete,
        as ``lambda t: scipy.stats.gamma(3, scale=t)`` does.
    domain : Interval, default: all real numbers
        The valid parameters.
    """

    family: Family
    domain: Interval = REAL

    truth_domain, action_domain = same_as("domain"), same_as("domain")

    def __post_init__(self) -> None:
        check_function("family", self.family)

    def _integrate(self, t: Array, a: Array, rough: Array | None = None) -> Array:
        true, taken = quadrature(self.family(t), t.shape), as_frozen(self.family(a))
        (low, high), (first, last), kinks = true.ends, taken.support(), (taken.median(),)

        def log_ratio(x: Array) -> Array:
            return true.log_density(x) - log_density(taken)(x)

        if rough is not None:
            # Near agreement, terms d of both signs cancel. exp(-d) - 1 + d has one sign, and the
            # same mean but for the weight that the action gives to values the truth rules out.
            noise = 1e-14 * np.sqrt(abs(rough) + 1e-16)
            shared = true.expect(lambda x: Linex()(0, np.nan_to_num(log_ratio(x))), kinks, noise)
            return shared + taken.cdf(low - true.discrete) + taken.sf(high)
        value = true.expect(log_ratio, kinks, noise=1e-14)
        value[(low < first) | (high > last)] = np.inf
        value[np.isnan(low) | np.isnan(first)] = np.nan
        if (near := value < 1e-4).any():
            value[near] = self._integrate(t[near], a[near], value[near])
        return value

    def _by_fixed_rule(self, t: Array, panels: int) -> RowLosses | None:
        true = quadrature(self.family(t), t.shape)
        if (rule := true.rule(panels)) is None:
            return None
        (x, weights), near = rule, np.zeros(len(t), bool)
        log_true = true.log_density(x)

        def losses(a: Array, rows: Array) -> Array:
            own = rows if len(rows) < len(t) else slice(None)
            d = log_true[:, own] - log_density(as_frozen(self.family(a)))(x[:, own])
            if near[own].any():  # as in _integrate
                d[:, near[own]] += np.expm1(-d[:, near[own]])
            return np.einsum("ijk,ijk->jk", weights[:, own], d)

        near[:] = losses(t.mean(1, keepdims=True), np.arange(len(t))).max(1) < 1e-3
        return losses


@exported
@dataclass(frozen=True)
class Predictive(Integrated):
    """``E loss(Z, a)`` for a future observation Z drawn given the truth.

    Parameters
    ----------
    loss : ElementwiseLoss
        The loss of predicting `a` when Z is observed.
    family : callable
        Maps an array of truths to the scipy.stats distribution of Z.
    domain : Interval, default: all real numbers
        The valid truths.
    """

    loss: ElementwiseLoss
    family: Family
    domain: Interval = REAL

    truth_domain, action_domain = same_as("domain"), same_as("loss.action_domain")

    def __post_init__(self) -> None:
        if not isinstance(self.loss, ElementwiseLoss):
            raise TypeError(f"loss must be an elementwise loss, got {self.loss!r}.")
        check_function("family", self.family)

    def _future(self, t: Array) -> Quadrature:
        future = quadrature(self.family(t), t.shape)
        future.check_support("family(truth)", self.loss.truth_domain)
        return future

    def _integrate(self, t: Array, a: Array) -> Array:
        future = self._future(t)
        if isinstance(self.loss, Squared) and self.loss._built_in:
            mean = future.mean()
            return future.variance(mean) + (mean - a) ** 2
        return future.expect(lambda z: self.loss(z, a), self.loss._breaks(a))

    def _by_fixed_rule(self, t: Array, panels: int) -> RowLosses | None:
        if (rule := self._future(t).rule(panels)) is None:
            return None
        z, weights = rule
        return lambda a, rows: np.einsum("ijk,ijk->jk", weights[:, rows], self.loss(z[:, rows], a))
