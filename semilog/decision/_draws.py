"""A belief given as draws. Every pass over them goes a block at a time, on threads where it may."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from semilog._core.bindings.elementwise import KINDS, add_weighted
from semilog.decision._beliefs import Belief
from semilog.losses._base import (
    BLOCK,
    NON_NEGATIVE,
    REAL,
    Array,
    ElementwiseLoss,
    Function,
    Interval,
    Loss,
    each_block,
    refuse,
)

_TIE = 1 - 1e-14  # a running sum this near its target has reached it, but for rounding


def _first_to_reach(masses: Array, target: Array) -> Array:
    """Where each row's running sum reaches its target, or else where it last rises."""
    each, size = np.arange(len(masses))[:, None], masses.shape[1]
    if size > 256:  # a running sum is slow, so find the run of 64 first
        runs = np.add.reduceat(masses, np.arange(0, size, 64), -1)
        run = _first_to_reach(runs, target)
        places = 64 * run + np.arange(64)
        within = np.where(places < size, masses[each, np.minimum(places, size - 1)], 0)
        passed = np.sum(runs, -1, where=np.arange(runs.shape[1]) < run, keepdims=True)
        return 64 * run + _first_to_reach(within, target - passed)
    reached = masses.cumsum(-1)
    return (reached >= np.minimum(target, reached[:, -1:])).argmax(-1, keepdims=True)


class Draws(Belief):
    """Draws of any real type on the first axis, with positive weights that sum to 1.

    `threads` says whether the functions that they will meet may be shared by threads. Their
    entries are checked by the first compiled pass, such as the mean's, which calls `complain` if
    one is outside `domain`.
    """

    def __init__(
        self,
        values: Array,
        weights: Array | None,
        threads: bool,
        domain: Interval = REAL,
        complain: Callable[[], Any] = lambda: None,
        shape: tuple[int, ...] = (),
    ) -> None:
        self.domain, self.complain = domain, complain
        self.values, self.threads, self.typical = values, threads, np.asarray(values[0], float)
        self.equal = weights is None
        self.weights = np.full(len(values), 1 / len(values)) if weights is None else weights
        self.width = max(prod(shape), self.typical.size, 1)
        self.pass_cost = 0.1 * len(values) * self.width

    def total(self, of_block: Callable[[Array, Array], Any], cost: int = 1) -> Array:
        """Sum ``of_block(draws, weights)`` over blocks."""
        self.mean()
        # If draws are adjacent in memory, a few cache lines of them are the least worth reading.
        adjacent = self.values.strides[0] == self.values.itemsize
        step = max(2 * BLOCK // (self.width * cost), 1 if cost > 1 else 32 if adjacent else 4)

        def work(b: slice) -> Any:
            return of_block(np.asarray(self.values[b], float), self.weights[b])

        return np.asarray(
            each_block(work, len(self.values), step, self.threads * self.pass_cost, sum)
        )

    def expect(self, g: Function, what: str, breaks: Sequence[Any] = (), cost: int = 1) -> Array:
        return self.total(lambda t, w: np.einsum("i,i...->...", w, g(t)), cost)

    def fused(self, formula: Any, operands: Callable[[Array], tuple[Any, ...]]) -> Array:
        """The mean of a compiled formula, which checks the domain, with no temporaries."""
        shape = np.broadcast(*operands(self.typical)).shape

        def work(b: slice) -> Array:
            sums, weights = np.zeros(shape), self.weights[b].reshape(-1, *[1] * len(shape))
            if add_weighted(formula, operands(self.values[b]), weights, sums):
                return sums
            self.complain()
            return sums + np.nan  # it was the action that overflowed

        step = max(2**17 // self.width, 2048)  # a block of few parameters is read once for each
        return np.asarray(each_block(work, len(self.values), step, self.pass_cost, sum))

    def mean_of(self, loss: Loss, action: Any, what: str) -> Array:
        if not isinstance(loss, ElementwiseLoss) or not loss._compiled:
            return super().mean_of(loss, action, what)
        return self.fused(loss._formula, lambda t: loss._operands(t, action))

    @cached_property
    def _mean(self) -> Array:
        fence, first = self.domain._fence, self.typical
        mean = self.fused((KINDS["truth"], 0.0, fence, fence, fence), lambda t: (t,))
        # Rounding must not take the mean outside draws that are all but equal.
        doubtful = np.isinf(mean) | (abs(mean - first) < 1e-9 * abs(first))
        if doubtful.any():
            draws = self.values[:, doubtful]
            mean[doubtful] = np.clip(mean[doubtful], draws.min(0), draws.max(0))
        return mean

    def mean(self) -> Array:
        return self._mean

    def variance(self) -> Array:
        mean, fence = self.mean(), REAL._fence
        return self.fused((KINDS["squared"], 0.0, fence, fence, fence), lambda t: (t, mean))

    def covariance(self, ndim: int = 1) -> Array:
        errors = (self.values - self.mean()).reshape(*self.values.shape[:-ndim], -1)
        errors = np.moveaxis(errors, 0, -1)
        return (errors * self.weights) @ errors.mT

    def harmonic_mean(self) -> Array:
        mean = super().harmonic_mean()  # 0 if it overflowed, which it cannot in the least's units
        return mean if mean.all() else self._harmonic_mean(self.values.min(0))

    def tilted_mean(self, weight: Function) -> Array:
        def sums(t: Array, w: Array) -> Array:
            tilt = np.broadcast_to(weight(t), t.shape)
            return np.array([np.einsum("i,i...", w, part) for part in (tilt, tilt * t)])

        both = self.total(sums)
        if ((abs(both) > 1e-290) & np.isfinite(both)).all():
            return both[1] / both[0]
        return super().tilted_mean(weight)  # two passes, whose products stay in range

    def exponential_mean(self, k: float) -> Array:
        result = super().exponential_mean(k)
        if np.isfinite(result).all():
            return result
        top = np.asarray(self.values.max(0) if k > 0 else self.values.min(0), float)
        far = top + np.log(self.expect(lambda t: np.exp(k * (t - top)), "")) / k
        return np.where(np.isfinite(result), result, far)

    def by_parameter(
        self, decide: Callable[[Array, Array], Array], size: int, threads: bool = False
    ) -> Array:
        """Join ``decide(rows, weights)`` over copied blocks, with a row for each parameter."""
        self.mean()
        columns = self.values.reshape(len(self.values), -1)

        def work(b: slice) -> Array:
            rows = np.empty((b.stop - b.start, len(columns)))
            tile = max(4096 // len(rows), 256)  # of the transposition, so both sides stay in cache
            for i in range(0, len(columns), tile):
                rows[:, i : i + tile] = columns[i : i + tile, b].T
            return decide(rows, self.weights).copy()

        found = each_block(
            work, columns.shape[1], max(size // len(columns), 1), threads * self.pass_cost
        )
        result = np.concatenate(found or [[]], -1)
        return result.reshape(result.shape[:-1] + self.typical.shape)

    def quantile(self, level: float) -> Array:
        def select(rows: Array, weights: Array) -> Array:
            if self.equal:
                rank = max(ceil(_TIE * level * len(self.values)) - 1, 0)
                rows.partition(rank)
                return rows[:, rank]
            order = rows.argsort()
            place = _first_to_reach(weights[order], np.array(_TIE * level))
            return np.take_along_axis(rows, np.take_along_axis(order, place, -1), -1)[:, 0]

        return self.by_parameter(select, 4 * BLOCK, True)

    def balance(self, above: Function, below: Function) -> Array:
        def select(t: Array, weights: Array) -> Array:
            if self.equal:
                t.sort()
            else:
                order = t.argsort()
                t, weights = np.take_along_axis(t, order, -1), weights[order]
            masses = np.multiply(weights, above(t), out=np.empty_like(t))
            target = _TIE * masses.sum(-1, keepdims=True)
            masses += weights * below(t)
            found = np.take_along_axis(t, _first_to_reach(masses, target), -1)[:, 0]
            return np.where(masses.sum(-1) < np.inf, found, np.nan)

        action = self.by_parameter(select, 2 * BLOCK, self.threads)
        refuse("belief", np.isnan(action), "keep k0 + k1 finite at every draw")
        return action

    def broadcast(self, shape: tuple[int, ...]) -> "Draws":
        if shape == self.typical.shape:
            return self
        values = np.expand_dims(self.values, tuple(range(1, len(shape) - self.typical.ndim + 1)))
        weights = None if self.equal else self.weights
        return Draws(values, weights, self.threads, self.domain, self.complain, shape)


def _numbered(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return (0,)
    try:
        return normalize_axis_tuple(axis, ndim, "belief")
    except TypeError:
        raise TypeError(
            f"axis must be an integer or a tuple of them, got {axis!r}. "
            "Names need draws in an xarray DataArray."
        ) from None


def as_draws(loss: Loss, values: Array, weights: ArrayLike | None, axis: Any) -> Draws:
    """Check a user's draws and weights, and put the draws on the first axis."""
    axes = _numbered(axis, values.ndim)
    if not axes or values.ndim < len(axes) + loss.truth_ndim:
        raise ValueError(
            f"belief needs an axis of draws and {loss.truth_ndim} more for {type(loss).__name__}, "
            f"got shape {values.shape} and axis={axes}."
        )
    firsts = tuple(range(len(axes)))
    moved = values if axes == firsts else np.moveaxis(values, axes, firsts)
    drawn = moved.shape[: len(axes)]
    if not (count := prod(drawn)):
        raise ValueError("belief holds no draws.")
    kept = flat = moved.reshape(count, *moved.shape[len(axes) :])
    if weights is not None:
        weights = NON_NEGATIVE.check("weights", weights)
        if weights.shape != drawn or not weights.any():
            raise ValueError(
                f"weights must have shape {drawn} and not all be 0, got shape {weights.shape}."
            )
        weights = given = weights.ravel() / weights.max()
        if not weights.all():  # a draw of weight 0 is ignored, whatever it holds
            kept, weights = kept[given > 0], given[given > 0]
        weights = weights / weights.sum()

    def check() -> None:
        every = moved
        if len(kept) < count:
            every = flat[np.where(given, np.arange(count), given.argmax())].reshape(moved.shape)
        if max(axes) < values.ndim - loss.truth_ndim:  # errors give places in the caller's layout
            loss._check_truth("belief", np.moveaxis(every, firsts, axes))
        else:
            loss._check_truth("belief (draws first)", every)

    draws = Draws(kept, weights, loss._threadsafe, loss.truth_domain, check)
    if loss._checks_each_draw or not draws.domain._holds(draws.typical):
        check()
    elif loss.truth_ndim:
        loss._check_truth("belief", kept[:1])
    return draws
