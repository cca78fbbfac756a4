"""One interface to draws and to distributions, so that each Bayes action is written once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike
from scipy import special, stats
from scipy.optimize import elementwise

from semilog.losses._base import (
    NON_NEGATIVE,
    REAL,
    Array,
    Loss,
    check_labels,
    labels,
    real_array,
    refuse,
)
from semilog.losses._quadrature import Quadrature, signed_log

Function = Callable[[Array], Any]


class InfiniteMomentError(ValueError):
    """An expectation that the answer needs is infinite or undefined under the belief."""


def _finite(what: str, value: Any) -> Any:
    if value is None or not np.isfinite(value).all():
        where = np.argwhere(~np.isfinite(value))[0].tolist() if np.ndim(value) else ""
        raise InfiniteMomentError(
            f"{what} is infinite or undefined under belief{where}, or its tail falls too slowly "
            "to tell. Use a loss that grows more slowly, or a belief with lighter tails."
        )
    return value


def per_parameter(function: Function, start: Array) -> Callable[[Array, Array], Array]:
    """Adapt a function of all parameters to SciPy's solvers, which pass only the unfinished."""
    current = np.array(start, float)

    def subset(x: Array, index: Array) -> Array:
        current.flat[index] = x
        return np.ravel(function(current))[index]

    return subset


class Belief(ABC):
    """Beliefs about an array of parameters. Functions get values stacked on a new first axis."""

    #: One plausible value of the parameters, and so their shape.
    typical: Array

    @abstractmethod
    def mean(self) -> Array: ...

    @abstractmethod
    def variance(self) -> Array: ...

    @abstractmethod
    def covariance(self, ndim: int = 1) -> Array:
        """The covariance of the last `ndim` axes, flattened."""

    def _unavailable(self) -> NoReturn:
        raise TypeError(
            "This loss needs more of a multivariate belief than its mean and covariance. "
            "Pass draws, such as belief.rvs(10_000), or univariate distributions."
        )

    def expect(self, g: Function, what: str, breaks: Sequence[Any] = ()) -> Array:
        """E g(t), called `what` in errors. g may have kinks or jumps at `breaks`."""
        self._unavailable()

    def exponential_mean(self, k: float) -> Array:
        """log E exp(k t) / k."""
        self._unavailable()

    def quantile(self, levels: Any) -> Array:
        """The least t at which the distribution function reaches each level."""
        self._unavailable()

    def balance(self, above: Function, below: Function) -> Array:
        """The least a at which E[below(t); t <= a] reaches E[above(t); t > a]."""
        self._unavailable()

    def broadcast(self, shape: tuple[int, ...]) -> "Belief":
        """The same belief, for functions whose results have this shape."""
        return self


class Draws(Belief):
    """Draws on the first axis, with positive weights that sum to 1."""

    def __init__(self, values: Array, weights: Array | None, shape: tuple[int, ...] = ()) -> None:
        self.values, self.equal, self.typical = values, weights is None, values[0]
        self.weights = np.full(len(values), 1 / len(values)) if weights is None else weights
        # Taking a few draws at a time keeps temporaries in cache. If the draws are adjacent in
        # memory, a few cache lines of them are the least worth reading.
        least = 128 if values.strides[0] == values.itemsize else 1
        self.step = max(2**16 // max(prod(shape), self.typical.size, 1), least)

    def expect(self, g: Function, what: str, breaks: Sequence[Any] = ()) -> Array:
        blocks = (slice(i, i + self.step) for i in range(0, len(self.values), self.step))
        parts = (np.einsum("i,i...->...", self.weights[b], g(self.values[b])) for b in blocks)
        return np.asarray(sum(parts))

    def mean(self) -> Array:
        return np.clip(self.expect(lambda t: t, "E[t]"), self.values.min(0), self.values.max(0))

    def variance(self) -> Array:
        mean = self.mean()
        return self.expect(lambda t: np.square(t - mean), "Var t")

    def covariance(self, ndim: int = 1) -> Array:
        errors = (self.values - self.mean()).reshape(*self.values.shape[:-ndim], -1)
        errors = np.moveaxis(errors, 0, -1)
        return (errors * self.weights) @ np.swapaxes(errors, -1, -2)

    def exponential_mean(self, k: float) -> Array:
        top = self.values.max(0) if k > 0 else self.values.min(0)
        rough = top + np.log(self.expect(lambda t: np.exp(k * (t - top)), "")) / k
        # For small k that logarithm has few correct digits; one correction restores them.
        return rough + np.log1p(self.expect(lambda t: np.expm1(k * (t - rough)), "")) / k

    def quantile(self, levels: Any) -> Array:
        weights = None if self.equal else self.weights
        return np.quantile(self.values, levels, 0, method="inverted_cdf", weights=weights)

    def balance(self, above: Function, below: Function) -> Array:
        t = np.moveaxis(self.values, 0, -1)
        if self.equal:
            t, weights = np.sort(t), self.weights
        else:
            order = np.argsort(t)
            t, weights = np.take_along_axis(t, order, -1), self.weights[order]
        pull = np.broadcast_to(weights * above(t), t.shape)
        reached = np.cumsum(pull + weights * below(t), -1)
        refuse("k0 + k1", ~(reached[..., -1] < np.inf), "be finite at every draw")
        # Rounding must not carry the target past the last draw that has weight.
        target = np.minimum(pull.sum(-1), reached[..., -1])[..., None]
        return np.take_along_axis(t, np.argmax(reached >= target, -1, keepdims=True), -1)[..., 0]

    def broadcast(self, shape: tuple[int, ...]) -> "Draws":
        values = np.expand_dims(self.values, tuple(range(1, len(shape) - self.typical.ndim + 1)))
        return Draws(values, None if self.equal else self.weights, shape)


class Distribution(Belief):
    """A univariate distribution. Arrays of its parameters describe independent truths."""

    def __init__(self, frozen: Any, shape: tuple[int, ...] = ()) -> None:
        self.frozen, self.quadrature = frozen, Quadrature(frozen, shape)
        self.typical = self.quadrature.median

    def _moment(self, order: int, what: str, reported: Callable[[], Any]) -> Array:
        # SciPy has closed forms, but for some infinite moments it reports a finite number.
        rest = self.quadrature.tails(lambda t: signed_log((t - self.typical) ** order)).rest
        _finite(what, rest.sum(0))
        return _finite(what, np.broadcast_to(reported(), self.typical.shape).copy())

    def mean(self) -> Array:
        return self._moment(1, "E[t]", self.frozen.mean)

    def variance(self) -> Array:
        return self._moment(2, "Var t", self.frozen.var)

    def covariance(self, ndim: int = 1) -> Array:
        variance = self.variance()
        return variance[..., None] * np.eye(variance.shape[-1])

    def _resolved(self, what: str, value: Array) -> Array:
        if np.isnan(value).any():
            raise ValueError(
                f"Quadrature cannot resolve {what} under this belief. "
                "Pass draws, such as belief.rvs(10_000)."
            )
        return _finite(what, value)

    def expect(self, g: Function, what: str, breaks: Sequence[Any] = ()) -> Array:
        return self._resolved(what, self.quadrature.expect(g, breaks))

    def exponential_mean(self, k: float) -> Array:
        what, centre = f"E[exp({k:g} t)]", self.typical
        total, exponent = self.quadrature.scaled(lambda t: (1, k * (t - centre)), faintest=-np.inf)
        log = np.log(self._resolved(what, total)) + exponent
        if (small := abs(log) < 0.01).any():  # there the logarithm has few correct digits
            fine = self.expect(lambda t: np.expm1(k * (t - centre) * small), what)
            log = np.where(small, np.log1p(fine), log)
        return centre + log / k

    def quantile(self, levels: Any) -> Array:
        levels = np.reshape(levels, np.shape(levels) + (1,) * self.typical.ndim)
        return self.frozen.ppf(levels) + np.zeros(self.typical.shape)

    def balance(self, above: Function, below: Function) -> Array:
        def excess(a: Array) -> Array:
            return self.expect(lambda t: np.where(t <= a, below(t), -above(t)), "E[k(t)]", (a,))

        centre, unit = self.typical, abs(self.quadrature.span * self.quadrature.pace).max(0)
        f = per_parameter(lambda x: excess(centre + unit * x), np.zeros(centre.shape))
        index = (np.arange(centre.size).reshape(centre.shape),)
        # bracket_root moves both ends in one call, so the ends take turns here instead.
        ends = np.full(centre.shape, -1.0), np.full(centre.shape, 1.0)
        for end in ends:
            while (short := (f(end, *index) * np.sign(end) < 0) & (abs(end) < 1e150)).any():
                end[short] *= 4
        root = elementwise.find_root(f, ends, args=index, tolerances={"xatol": 1e-11})
        refuse("belief", ~root.success, "have a point at which k0 and k1 balance")
        action = centre + unit * root.x
        return centre + np.round(action - centre) if self.quadrature.discrete else action

    def broadcast(self, shape: tuple[int, ...]) -> "Distribution":
        return self if shape == self.typical.shape else Distribution(self.frozen, shape)


# SciPy does not export the frozen classes.
_NORMAL: Any = type(stats.multivariate_normal())
_STUDENT: Any = type(stats.multivariate_t())
_WISHART: Any = type(stats.wishart(1, 1))
_INVERSE_WISHART: Any = type(stats.invwishart(1, 1))


class Joint(Belief):
    """A multivariate distribution, known through its mean and covariance."""

    def __init__(self, frozen: Any) -> None:
        self.frozen, self.matrices = frozen, isinstance(frozen, _WISHART | _INVERSE_WISHART)
        if isinstance(frozen, _NORMAL):
            mean = frozen.mean
        elif isinstance(frozen, _STUDENT):
            mean = frozen.loc if frozen.df > 1 else None
        elif self.matrices or (hasattr(frozen, "mean") and hasattr(frozen, "cov")):
            mean = frozen.mean()
        else:
            self._unavailable()
        self.typical = np.array(_finite("E[t]", mean), float, ndmin=1 + self.matrices)

    def mean(self) -> Array:
        return self.typical

    def variance(self) -> Array:
        if self.matrices:
            return np.reshape(_finite("Var t", self.frozen.var()), self.typical.shape)
        return np.diagonal(self.covariance(), 0, -2, -1)

    def covariance(self, ndim: int = 1) -> Array:
        frozen = self.frozen
        if ndim != 1 + self.matrices:
            self._unavailable()
        if self.matrices:
            self.variance()
            mean, p, free = self.typical, frozen.dim, frozen.df - frozen.dim
            crossed = np.einsum("ik,jl->ijkl", mean, mean)
            crossed = (crossed + crossed.swapaxes(2, 3)).reshape(p * p, p * p)
            if isinstance(frozen, _WISHART):
                return crossed / frozen.df
            return (2 * np.outer(mean, mean) + (free - 1) * crossed) / (free * (free - 3))
        if isinstance(frozen, _STUDENT):
            return _finite("Var t", frozen.shape / max(1 - 2 / frozen.df, 0))
        return frozen.cov() if callable(frozen.cov) else frozen.cov

    def log_det_gap(self) -> float:
        """log det E[Σ] - E[log det Σ], for a Wishart or an inverse Wishart distribution."""
        df, p = self.frozen.df, self.frozen.dim
        logs = special.digamma((df - np.arange(p)) / 2)
        if isinstance(self.frozen, _WISHART):
            return np.sum(np.log(df / 2) - logs)
        return np.sum(logs - np.log((df - p - 1) / 2))


def as_belief(
    loss: Loss, belief: Any, weights: ArrayLike | None, axis: int, **paired: Any
) -> Belief:
    """Check a user's belief against the loss's domain, and the labels of what it is paired with."""
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be an object from semilog.losses, such as Squared(): {loss!r}.")
    if hasattr(belief, "icdf"):
        raise TypeError("belief must be a frozen distribution, as stats.norm(0, 1) is, or draws.")
    if not hasattr(belief, "rvs"):
        draws = _as_draws(loss, real_array("belief", belief), weights, axis)
        if axes := labels(belief):
            check_labels("belief and weights", [axes.pop(axis)], labels(weights))
            for name, other in paired.items():
                check_labels(f"belief and {name}", axes, labels(other))
        return draws
    if weights is not None or axis != 0:
        raise ValueError("weights and axis describe draws. Leave them out for a distribution.")
    if callable(belief):
        if not hasattr(belief, "ppf") or belief.numargs:
            raise TypeError("belief must be frozen: call the distribution with its parameters.")
        belief = belief()
    if hasattr(getattr(belief, "dist", None), "xk"):  # rv_discrete(values=...)
        table = belief.dist
        return _as_draws(loss, table.xk + (belief.support()[0] - table.xk[0]), table.pk, 0)
    result: Belief
    if hasattr(belief, "ppf"):
        result = Distribution(belief)
        result.quadrature.check_support("belief", loss.truth_domain)
    else:
        result = Joint(belief)
        if isinstance(belief, _NORMAL | _STUDENT) and loss.truth_domain != REAL:
            raise ValueError(f"belief must have its support in {loss.truth_domain}.")
    if loss.truth_ndim == 2 and not getattr(result, "matrices", False):
        raise TypeError("belief must be draws of matrices, a Wishart or an inverse Wishart.")
    if loss.truth_ndim:
        loss._check_truth("belief", result.typical)
    return result


def _as_draws(loss: Loss, values: Array, weights: ArrayLike | None, axis: int) -> Draws:
    if values.ndim <= loss.truth_ndim:
        raise ValueError(
            f"belief needs an axis of draws and {loss.truth_ndim} more for {type(loss).__name__}, "
            f"got shape {values.shape}."
        )
    axis = normalize_axis_index(axis, values.ndim, "belief")
    if not (count := values.shape[axis]):
        raise ValueError("belief holds no draws.")
    if weights is not None:
        weights = NON_NEGATIVE.check("weights", weights)
        if weights.shape != (count,) or not weights.any():
            raise ValueError(
                f"weights must have shape ({count},) and not all be 0, got shape {weights.shape}."
            )
        weights = weights / weights.max()
        if not weights.all():  # a draw of weight 0 is ignored, whatever it holds
            values = values.take(np.where(weights, np.arange(count), weights.argmax()), axis)
    if axis < values.ndim - loss.truth_ndim:  # then errors give places in the caller's own layout
        draws = np.moveaxis(loss._check_truth("belief", values), axis, 0)
    else:
        draws = loss._check_truth("belief (draws first)", np.moveaxis(values, axis, 0))
    if weights is None:
        return Draws(draws, None)
    kept = slice(None) if weights.all() else weights > 0
    return Draws(draws[kept], weights[kept] / weights.sum())
