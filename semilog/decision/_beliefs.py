"""One interface to beliefs, so that each Bayes action is written once. Draws are in _draws.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from scipy import special, stats
from scipy.optimize import elementwise

from semilog._core.bindings.elementwise import KINDS
from semilog.losses import Linex, Predictive
from semilog.losses._base import Array, Function, Loss, refuse
from semilog.losses._quadrature import NODES, Quadrature, quadrature, true_form
from semilog.losses._scalar import Swapped


# Not losses, but moments that are computed as the losses are: z, log z and z log z for z = a / t.
class _Ratio(Swapped):
    kind = KINDS["quotient"]


class LogRatio(Swapped):
    kind = KINDS["log_quotient"]


class RatioLog(Swapped):
    kind = KINDS["quotient_log"]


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


def _resolved(what: str, value: Array) -> Array:
    if np.isnan(value).any():
        raise ValueError(
            f"Quadrature cannot resolve {what} under this belief. "
            "Pass draws, such as belief.rvs(10_000)."
        )
    return _finite(what, value)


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

    def variance(self) -> Array:
        self._unavailable()

    def covariance(self, ndim: int = 1) -> Array:
        """The covariance of the last `ndim` axes, flattened."""
        self._unavailable()

    def _unavailable(self) -> NoReturn:
        raise TypeError(
            "This loss needs more of a multivariate belief than its mean and covariance. "
            "Pass draws, such as belief.rvs(10_000), or univariate distributions."
        )

    def expect(self, g: Function, what: str, breaks: Sequence[Any] = (), cost: int = 1) -> Array:
        """E g(t), called `what` in errors. g may have kinks or jumps at `breaks`.

        `cost` is the number of values that g works on for each t.
        """
        self._unavailable()

    def mean_of(self, loss: Loss, action: Any, what: str) -> Array:
        """E loss(t, action)."""
        return self.expect(lambda t: loss(t, action), what, loss._breaks(action))

    def _harmonic_mean(self, unit: Array) -> Array:
        return unit / self.mean_of(_Ratio(), unit, "E[1/t]")

    def harmonic_mean(self) -> Array:
        return self._harmonic_mean(self.typical)

    def tilted_mean(self, weight: Function) -> Array:
        """E[weight(t) t] / E[weight(t)]."""
        total = self.expect(lambda t: weight(t) + 0 * t, "E[weight(t)]")
        refuse("belief", total == 0, "reach truths of positive weight")
        return self.expect(lambda t: weight(t) / total * t, "E[weight(t) t]")

    def exponential_mean(self, k: float) -> Array:
        """log E exp(k t) / k. About the mean no term is negative, so a small k loses no digits."""
        mean = self.mean()
        return mean + np.log1p(self.mean_of(Linex(k), mean, f"E[exp({k:g} t)]")) / k

    def quantile(self, level: float) -> Array:
        """The least t at which the distribution function reaches the level."""
        self._unavailable()

    def balance(self, above: Function, below: Function) -> Array:
        """The least a at which E[below(t); t <= a] reaches E[above(t); t > a]."""
        self._unavailable()

    def broadcast(self, shape: tuple[int, ...]) -> "Belief":
        """The same belief, for functions whose results have this shape."""
        return self


class _Integrable(Belief):
    """A belief whose expectations come from quadrature."""

    #: That of the belief, or of a distribution with about its centre and spread.
    quadrature: Quadrature

    def _root(self, excess: Function) -> Array:
        """Where a rising function of the action crosses 0."""
        centre, unit = self.typical, abs(self.quadrature.span * self.quadrature.pace).max(0)
        f = per_parameter(lambda x: excess(centre + unit * x), np.zeros(centre.shape))
        index = (np.arange(centre.size).reshape(centre.shape),)
        # bracket_root moves both ends in one call, which `excess` cannot answer. Splitting its
        # calls takes more code than this loop, and makes a Bayes action 3% to 27% slower.
        ends = np.full(centre.shape, -1.0), np.full(centre.shape, 1.0)
        for end in ends:
            while (short := (f(end, *index) * np.sign(end) < 0) & (abs(end) < 1e150)).any():
                end[short] *= 4
        root = elementwise.find_root(f, ends, args=index, tolerances={"xatol": 1e-11})
        refuse("belief", ~root.success, "have a point at which k0 and k1 balance")
        step = unit * root.x
        on_lattice = self.quadrature.discrete & (abs(step - step.round()) < 1e-9 * unit)
        return centre + np.where(on_lattice, step.round(), step)

    def balance(self, above: Function, below: Function) -> Array:
        def excess(a: Array) -> Array:
            return self.expect(lambda t: np.where(t <= a, below(t), -above(t)), "E[k(t)]", (a,))

        # With no cost on one side the loss falls all the way to the other end of the support.
        for name, cost, end in zip(("k0", "k1"), (above, below), self.quadrature.ends, strict=True):
            free = self.expect(lambda t, k=cost: k(t) + 0 * t, "E[k(t)]") == 0  # type: ignore[misc]
            refuse("belief", free & np.isinf(end), f"reach {name} > 0, or there is no minimum")
        return self._root(excess)


class Distribution(_Integrable):
    """A univariate distribution. Arrays of its parameters describe independent truths."""

    def __init__(self, frozen: Any, shape: tuple[int, ...] = ()) -> None:
        self.frozen, self.quadrature = frozen, quadrature(frozen, shape)
        self.typical = self.quadrature.median

    def mean(self) -> Array:
        return _finite("E[t]", self.quadrature.mean())

    def variance(self) -> Array:
        return _finite("Var t", self.quadrature.variance(self.mean()))

    def covariance(self, ndim: int = 1) -> Array:
        variance = self.variance()
        return variance[..., None] * np.eye(variance.shape[-1])

    def expect(self, g: Function, what: str, breaks: Sequence[Any] = (), cost: int = 1) -> Array:
        return _resolved(what, self.quadrature.expect(g, breaks))

    def exponential_mean(self, k: float) -> Array:
        what, centre = f"E[exp({k:g} t)]", self.typical
        total, exponent = self.quadrature.scaled(lambda t: (1, k * (t - centre)), faintest=-np.inf)
        log = np.log(_resolved(what, total)) + exponent
        if (small := abs(log) < 0.01).any():  # there the logarithm has few correct digits
            fine = self.expect(lambda t: np.expm1(k * (t - centre) * small), what)
            log = np.where(small, np.log1p(fine), log)
        return centre + log / k

    def quantile(self, level: float) -> Array:
        return self.quadrature.frozen.ppf(level) + np.zeros(self.typical.shape)

    def by_parameter(self, decide: Callable[[Array, Array], Array], size: int) -> Array:
        """As for draws, with a fixed rule's nodes in their place."""
        rule = self.quadrature.rule(1) or (self.typical[None], np.ones(self.typical.shape)[None])
        nodes, weights = (part.reshape(len(part), -1).T for part in rule)
        step = max(size // nodes.shape[1], 1)
        found = [
            decide(nodes[i : i + step], weights[i : i + step]) for i in range(0, len(nodes), step)
        ]
        return np.concatenate(found, -1).reshape(-1, *self.typical.shape)

    def broadcast(self, shape: tuple[int, ...]) -> "Distribution":
        return self if shape == self.typical.shape else Distribution(self.frozen, shape)


class Future(_Integrable):
    """The belief about a future observation: a family, mixed over a belief about the truth."""

    def __init__(self, loss: Predictive, belief: Belief) -> None:
        self.loss, self.belief = loss, belief
        self.quadrature = loss._future(belief.quantile(0.5))
        self.typical = self.quadrature.median

    def _mix(self, of_future: Callable[[Quadrature], Array], what: str) -> Array:
        mixed = self.belief.expect(lambda t: of_future(self.loss._future(t)), what, cost=NODES)
        return _resolved(what, mixed)

    def mean(self) -> Array:
        return self._mix(lambda future: future.mean(), "E[Z]")

    def expect(self, g: Function, what: str, breaks: Sequence[Any] = (), cost: int = 1) -> Array:
        return self._mix(lambda future: future.expect(g, breaks), what)

    def quantile(self, level: float) -> Array:
        def excess(a: Array) -> Array:
            below = self.belief.expect(lambda t: true_form(self.loss.family(t)).cdf(a), "P(Z < a)")
            refuse("family(truth)", np.isnan(below), "have valid parameters")
            return below - level

        return self._root(excess)


# SciPy does not export the frozen classes.
_NORMAL: Any = type(stats.multivariate_normal())
_STUDENT: Any = type(stats.multivariate_t())
_WISHART: Any = type(stats.wishart(1, 1))
_INVERSE_WISHART: Any = type(stats.invwishart(1, 1))


class Joint(Belief):
    """A multivariate distribution, known through its mean and covariance."""

    def __init__(self, frozen: Any) -> None:
        self.frozen, self.matrices = frozen, isinstance(frozen, _WISHART | _INVERSE_WISHART)
        self.unbounded = isinstance(frozen, _NORMAL | _STUDENT)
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
