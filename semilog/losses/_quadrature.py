"""Expectations under frozen scipy.stats distributions, with a check of the tails.

Each side of the median is mapped to w >= 0 by ``t = anchor + (median - anchor) exp(±w)``. The
anchor is the end of the support or, where there is none, a point one quartile inside. A tail that
follows a power law, at infinity or at an end, then becomes an exponential in w. Probes out to
w = 345 (a factor of 1e150) show whether it decays, where it becomes negligible, and what is left
beyond them. SciPy integrates the rest over v, where ``w = pace sinh v`` fits the bulk and the far
tail onto one short range. Everything is held as logarithms, so only the answer can overflow.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from semilog.losses._base import Array, Interval, refuse

FARTHEST = 345.0
PROBES = 96
PANELS = 6  # integrated at once on each stretch, so that the first pass is already fine
NEGLIGIBLE = 40.0  # exp(-40) is below rounding
TOLERANCE = 1e-11
MOST_TERMS = 2**21  # of a discrete distribution, on each side

#: Maps values, stacked on a new first axis, to the sign and log magnitude of the integrand.
LogIntegrand = Callable[[Array], tuple[Any, Array]]


class _Tail(NamedTuple):
    reach: Array  # the v beyond which nothing is left but `rest`
    peak: Array  # the log of the integrand's largest value
    rest: Array  # in units of exp(peak); inf if the tail does not decay


def signed_log(values: Any) -> tuple[Any, Array]:
    return np.sign(values), np.log(np.abs(values))


def _pick(values: Array, index: Array) -> Array:
    return np.take_along_axis(values, index[None], 0)[0]


class Quadrature:
    """Integrals under one univariate distribution, whose parameters broadcast to `shape`.

    Arrays have one axis for nodes, one for the two sides of the median, and then `shape`.
    """

    def __init__(self, frozen: Any, shape: tuple[int, ...] = ()) -> None:
        if not all(hasattr(frozen, method) for method in ("ppf", "support")):
            raise TypeError(f"Expected a frozen univariate scipy.stats distribution: {frozen!r}.")
        self.frozen, self.discrete = frozen, hasattr(frozen, "logpmf")
        self.log_density = frozen.logpmf if self.discrete else frozen.logpdf
        with np.errstate(all="ignore"):
            self.shape = np.broadcast_shapes(shape, np.shape(frozen.support()[0]))
            self.ends = np.stack([np.broadcast_to(end, self.shape) for end in frozen.support()])
            self.side = self.column([-1.0, 1.0], -1)
            quartiles = frozen.ppf(self.column([0.25, 0.5, 0.75], -1))
            quartiles = np.broadcast_to(quartiles, (3, *self.shape))
            self.median = quartiles[1]
            spread = np.maximum(abs(quartiles[::2] - self.median), self.discrete)
            self.inward = np.isfinite(self.ends) & (not self.discrete)
            self.anchor = np.where(self.inward, self.ends, self.median - self.side * spread)
            self.span = self.median - self.anchor
            self.pace = np.minimum(spread / abs(self.span), 1)
            self.grain = np.spacing(abs(self.median)) / spread.min(0)  # rounding of the nodes
            # Stop short of an end while the distance to it still has seven digits.
            room = np.log(abs(self.span) / np.maximum(1e-9 * abs(self.anchor), 1e-300))
            farthest = np.where(self.inward, np.clip(room, 1, FARTHEST), FARTHEST)
            self.limit = np.arcsinh(farthest / self.pace)

    def column(self, values: Any, extra: int = 0) -> Array:
        return np.reshape(values, (-1,) + (1,) * (len(self.shape) + 1 + extra))

    def check_support(self, name: str, domain: Interval) -> None:
        """Refuse a distribution that is invalid, or gives weight to values outside `domain`."""
        low, high = self.ends
        refuse(name, np.isnan(low), "have valid parameters")
        inside = (low >= domain.low) & (high <= domain.high)
        if self.discrete:
            inside &= (domain.contains(self.ends) | np.isinf(self.ends)).all(0)
        refuse(name, ~inside, f"have its support in {domain}", np.moveaxis(self.ends, 0, -1))

    def _place(self, v: Array) -> Array:
        w = self.pace * np.sinh(v)
        t = self.anchor + self.span * np.exp(np.where(self.inward, -w, w))
        if self.discrete:
            t = np.clip(self.median + np.round(t - self.median), *self.ends)
        return t

    def _terms(self, g: LogIntegrand, t: Array, log_weight: Array) -> tuple[Array, Array]:
        """The sign and log of g(t) times its weight. g never sees a t that has no weight."""
        counted = log_weight > -np.inf
        flat = np.where(counted, t, self.median).reshape(-1, *self.shape)
        sign, log = (np.broadcast_to(part, flat.shape).reshape(t.shape) for part in g(flat))
        return np.where(counted, sign, 0), np.where(counted, log + log_weight, -np.inf)

    def _log_weight(self, t: Array) -> Array:
        """The log density per unit of w."""
        return self.log_density(t) + np.log(abs(t - self.anchor))

    def tails(self, g: LogIntegrand, faintest: float = -700.0) -> _Tail:
        """Probe both tails for as far as g is finite and the log density exceeds `faintest`."""
        index = self.column(np.arange(PROBES))
        v = self.limit * (index + 0.5) / PROBES
        t = self._place(v)
        log_weight = self._log_weight(t)
        weighty = np.isfinite(log_weight) & (log_weight > faintest)
        sign, log = self._terms(g, t, np.where(weighty, log_weight, -np.inf))
        broken = np.logical_or.accumulate(~(log < np.inf), 0)
        log = np.where(broken, -np.inf, log)
        last = np.where(weighty & ~broken, index, 0).max(0)
        peak = log.max((0, 1))
        peak = np.where(np.isfinite(peak), peak, 0)
        matters = (log > peak - NEGLIGIBLE) | (weighty & (log_weight > -NEGLIGIBLE))
        # A density that drops to 0 from a sizeable value has reached an end that SciPy left out.
        after = np.minimum(last + 1, PROBES - 1)
        ended = (_pick(log_weight, last) > -NEGLIGIBLE) & (_pick(log_weight, after) == -np.inf)
        reach = np.minimum(np.where(matters, index, 0).max(0) + 1, last + ended)

        # The last three probes give two rates of decay, which agree in a power-law tail.
        ending = np.maximum(last - self.column([2, 1, 0]), 0)
        logs = np.take_along_axis(log, ending, 0)
        w = np.log(abs(np.take_along_axis(t, ending, 0) - self.anchor))
        earlier, rate = -np.diff(logs, axis=0) / abs(np.diff(w, axis=0))
        rest = np.exp(logs[2] - peak) / rate
        doubt = np.where(earlier > 0, rest * abs(rate / earlier - 1), rest)
        decays = (rate > 1e-8) & (doubt < 1e-6 * np.maximum(rest, 1))
        rest = np.where(decays, rest * _pick(sign, last), np.inf)
        vanishes = ended | np.isinf(logs).any(0)
        if self.discrete:  # probes coincide where only a few values have any mass
            vanishes |= np.isfinite(self.ends) | (np.diff(w, axis=0) == 0).any(0)
        rest = np.where(vanishes, 0, rest)
        rest = np.where((broken & (log_weight > -NEGLIGIBLE)).any(0), np.inf, rest)
        return _Tail(_pick(v, reach), peak, rest)

    def _integrate(self, g: LogIntegrand, tail: _Tail, breaks: Sequence[Any], noise: Any) -> Array:
        from scipy.integrate import cubature

        cuts = [np.zeros_like(tail.reach), tail.reach]
        for point in breaks:
            w = np.log((point - self.anchor) / self.span) * np.where(self.inward, -1, 1)
            cuts.append(np.fmin(np.fmax(np.arcsinh(w / self.pace), 0), tail.reach))
        edges = np.sort(cuts, axis=0)
        widths = np.repeat(np.diff(edges, axis=0) / PANELS, PANELS, axis=0)
        starts = np.cumsum(widths, axis=0) - widths
        # One absolute tolerance serves every element once each is divided by its own.
        unit = (TOLERANCE + 8 * self.grain) * self.pace.min(0) + noise * np.exp(-tail.peak)
        wanted = np.isfinite(tail.rest).all(0) & (self.grain < 1e-3)

        def integrand(x: Array) -> Array:
            v = (starts + widths * self.column(x, 1)).reshape(-1, *tail.reach.shape)
            t = self._place(v)
            sign, log = self._terms(g, t, self._log_weight(t))
            heights = sign * np.exp(log - tail.peak) * self.pace * np.cosh(v)
            total = (heights.reshape(-1, *widths.shape) * widths).sum((1, 2))
            return np.where(wanted, total / unit, 0)

        result = cubature(integrand, [0.0], [1.0], atol=1, rtol=TOLERANCE, max_subdivisions=200)
        settled = wanted & (result.error < 1e4 + 1e-7 * abs(result.estimate))
        return np.where(settled, result.estimate * unit, np.nan) + tail.rest.sum(0)

    def _sum(self, g: LogIntegrand, tail: _Tail) -> Array:
        counts = abs(self._place(tail.reach) - self.median) + 1
        counts = np.where(np.isfinite(self.ends), counts + abs(self.span), counts)
        counts = np.where(np.isfinite(tail.rest), counts, 0)
        total = np.where((counts <= MOST_TERMS).all(0), 0.0, np.nan)
        most, step = int(np.where(np.isnan(total), 0, counts).max()), 2**16 // total.size + 1
        for start in range(0, most + 1, step):
            steps = self.column(np.arange(start, min(start + step, most + 1)))
            t = self.median + self.side * steps - (self.side < 0)
            log_mass = np.where(steps <= counts, self.log_density(t), -np.inf)
            sign, log = self._terms(g, t, log_mass)
            total = total + (sign * np.exp(log - tail.peak)).sum((0, 1))
        return total

    def scaled(
        self,
        g: LogIntegrand,
        breaks: Sequence[Any] = (),
        noise: Any = 0.0,
        faintest: float = -700.0,
    ) -> tuple[Array, Array]:
        """Return (m, e) with E g = m exp(e); m is inf if it diverges, and NaN if it is unresolved.

        g may have kinks or jumps at `breaks`, and an absolute rounding error of `noise`.
        """
        with np.errstate(all="ignore"):
            tail = self.tails(g, faintest)
            total = self._sum(g, tail) if self.discrete else self._integrate(g, tail, breaks, noise)
        return np.where(np.isinf(tail.rest).any(0), np.inf, total), tail.peak

    def expect(
        self, g: Callable[[Array], Any], breaks: Sequence[Any] = (), noise: Any = 0.0
    ) -> Any:
        """Return E g(t), with inf and NaN as in `scaled`."""
        total, exponent = self.scaled(lambda t: signed_log(g(t)), breaks, noise)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(np.isinf(total), total, total * np.exp(exponent))[()]
