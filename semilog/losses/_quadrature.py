"""Expectations under scipy.stats distributions, with a check of the tails.

Each side of the median is mapped to w >= 0 by ``t = anchor + (median - anchor) exp(±w)``. The
anchor is the end of the support or, where there is none, a point one quartile inside. A tail that
follows a power law, at infinity or at an end, then becomes an exponential in w. Probes out to
w = 345 (a factor of 1e150) show whether it decays, where it becomes negligible, and what is left
beyond them. SciPy integrates the rest over v, where ``w = pace sinh v`` fits the bulk and the far
tail onto one short range. Everything is held as logarithms, so only the answer can overflow.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from semilog.losses._base import Array, Function, Interval, refuse
from semilog.losses._variables import as_frozen

FARTHEST = 345.0
PROBES = 96
PANELS = 6  # integrated at once on each stretch, so that the first pass is already fine
NODES = 128  # about the size of one pass over an integral's nodes, for sizing blocks
NEGLIGIBLE = 40.0  # exp(-40) is below rounding
TOLERANCE = 1e-11
MOST_TERMS = 2**21  # summed on each side of a discrete distribution; the rest are integrated
MOST_NODES = 2**24  # of a fixed rule, over all its distributions
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(48)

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


def log_density(frozen: Any) -> Function:
    return frozen.logpmf if hasattr(frozen, "logpmf") else frozen.logpdf


def true_form(frozen: Any) -> Any:
    """SciPy repeats the von Mises density along the whole line. Take the turn around `loc`."""
    if getattr(getattr(frozen, "dist", None), "name", None) != "vonmises":
        return as_frozen(frozen)
    from scipy.stats import vonmises_line

    return vonmises_line(*frozen.args, **frozen.kwds)


def _support(frozen: Any) -> tuple[Any, Any]:
    low, high = frozen.support()
    if getattr(getattr(frozen, "dist", None), "name", None) == "pearson3":  # SciPy omits its end
        mean, variance, skew = frozen.stats("mvs")
        end = mean - 2 * np.sqrt(variance) / skew
        low, high = np.where(skew > 0.01, end, low), np.where(skew < -0.01, end, high)
    return low, high


class Quadrature:
    """Integrals under one univariate distribution, whose parameters broadcast to `shape`.

    Arrays have one axis for nodes, one for the two sides of the median, and then `shape`.
    """

    def __init__(self, frozen: Any, shape: tuple[int, ...] = ()) -> None:
        frozen = true_form(frozen)
        if not all(hasattr(frozen, method) for method in ("ppf", "support")):
            raise TypeError(f"Expected a frozen univariate scipy.stats distribution: {frozen!r}.")
        self.discrete = hasattr(frozen, "logpmf")
        with np.errstate(all="ignore"):
            ends = _support(frozen)
            self.frozen, self.log_density = frozen, log_density(frozen)
            self.shape = np.broadcast_shapes(shape, np.shape(ends[0]))
            self.ends = np.stack([np.broadcast_to(end, self.shape) for end in ends])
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
        refuse(name, np.isnan(self.ends[0]), "have valid parameters")
        inside = (domain.low <= self.ends) & (self.ends <= domain.high)
        if self.discrete:
            inside &= domain.contains(self.ends) | np.isinf(self.ends)
        refuse(f"{name}.support()", ~inside, f"lie in {domain}", self.ends)

    def _place(self, v: Array) -> Array:
        w = self.pace * np.sinh(v)
        t = self.anchor + self.span * np.exp(np.where(self.inward, -w, w))
        if self.discrete:
            t = np.clip(self.median + np.round(t - self.median), *self.ends)
        return t

    def _terms(self, g: LogIntegrand, t: Array, log_weight: Array) -> tuple[Array, Array]:
        """The sign and log of g(t) times its weight. g never sees a t that has no weight."""
        counted = log_weight > -np.inf
        flat = np.where(counted, t, self.median).reshape(2 * len(t), *self.shape)
        sign, log = (np.broadcast_to(part, flat.shape).reshape(t.shape) for part in g(flat))
        return np.where(counted, sign, 0), np.where(counted, log + log_weight, -np.inf)

    def _log_weight(self, t: Array) -> Array:
        """The log density per unit of w."""
        return self.log_density(t) + np.log(abs(t - self.anchor))

    def _probe(self, count: int) -> tuple[Array, Array, Array]:
        v = self.limit * (self.column(np.arange(count)) + 0.5) / count
        t = self._place(v)
        return v, t, self._log_weight(t)

    @cached_property
    def _probes(self) -> tuple[Array, Array, Array]:
        return self._probe(PROBES)

    def _logarithmic_rest(self, g: LogIntegrand, v: Array) -> Array:
        """The rest beyond v, in units of the height there, of a tail exp(-rate w) (α + β w)."""
        gap = self.pace * np.sinh(v) / 8
        t = self._place(np.arcsinh(gap * self.column([5, 6, 7, 8]) / self.pace))
        logs = self._terms(g, t, self._log_weight(t))[1]
        h = np.exp(logs - logs[3])
        # Three evenly spaced heights give the fall over one gap, as a root of a quadratic.
        fall = (h[1:3] - np.sqrt(h[1:3] ** 2 - h[:2] * h[2:])) / h[:2]
        rate = -np.log(fall)
        earlier, rest = gap * (1 + (1 - fall * h[2]) / rate) / rate
        return np.where((rate > 1e-8 * gap).all(0) & (abs(earlier / rest - 1) < 1e-6), rest, np.inf)

    def tails(self, g: LogIntegrand, faintest: float = -700.0, error: float = 1e-6) -> _Tail:
        """Probe both tails for as far as g is finite and the log density exceeds `faintest`.

        A tail counts as finite if what is left beyond the probes is known to within `error`.
        """
        index, (v, t, log_weight) = self.column(np.arange(PROBES)), self._probes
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
        decays = (rate > 1e-14 / error) & (doubt < error * np.maximum(rest, 1))
        vanishes = ended | np.isinf(logs).any(0)
        if self.discrete:  # probes coincide where only a few values have any mass
            vanishes |= np.isfinite(self.ends) | (np.diff(w, axis=0) == 0).any(0)
        if not (decays | vanishes).all():  # losses such as t log t put a logarithm in the tail
            other = np.exp(logs[2] - peak) * self._logarithmic_rest(g, _pick(v, last))
            rest = np.where(decays, rest, np.fmin(other, np.inf))
        rest = np.where(vanishes, 0, np.where(np.isinf(rest), np.inf, rest * _pick(sign, last)))
        rest = np.where((broken & (log_weight > -NEGLIGIBLE)).any(0), np.inf, rest)
        return _Tail(_pick(v, reach), peak, rest)

    def _v(self, t: Any) -> Array:
        w = np.log((t - self.anchor) / self.span) * np.where(self.inward, -1, 1)
        return np.arcsinh(w / self.pace)

    def _integrate(
        self, g: LogIntegrand, tail: _Tail, breaks: Sequence[Any], noise: Any, start: Any = 0.0
    ) -> Array:
        from scipy.integrate import cubature

        places: list[Any] = [0, np.inf, *map(self._v, breaks)]
        cuts = [np.fmin(np.fmax(v, start), tail.reach) for v in places]
        edges = np.sort(cuts, axis=0)
        widths = np.repeat(np.diff(edges, axis=0) / PANELS, PANELS, axis=0)
        starts = edges[0] + np.cumsum(widths, axis=0) - widths
        # One absolute tolerance serves every element once each is divided by its own.
        unit = (TOLERANCE + 8 * self.grain) * self.pace.min(0) + noise * np.exp(-tail.peak)
        wanted = np.isfinite(tail.rest).all(0) & (self.grain < 1e-3)

        def heights_at(x: Array) -> Array:
            v = (starts + widths * self.column(x, 1)).reshape(-1, *tail.reach.shape)
            t = self._place(v)
            sign, log = self._terms(g, t, self._log_weight(t))
            heights = sign * np.exp(log - tail.peak) * self.pace * np.cosh(v)
            total = (heights.reshape(-1, *widths.shape) * widths).sum((1, 2))
            return np.where(wanted, total / unit, 0)

        known: dict[float, Array] = {}

        def integrand(x: Array) -> Array:  # SciPy asks for each node two or three times
            keys = x[:, 0].round(14).tolist()
            if not known.keys() >= set(keys):
                known.clear()
                known.update(zip(keys, heights_at(x), strict=True))
            return np.array([known[key] for key in keys])

        result = cubature(integrand, [0.0], [1.0], atol=1, rtol=TOLERANCE, max_subdivisions=200)
        settled = wanted & (result.error < 1e4 + 1e-7 * abs(result.estimate))
        return np.where(settled, result.estimate * unit, np.nan) + tail.rest.sum(0)

    def _counts(self, reach: Array) -> Array:
        """How many values of a discrete distribution lie on each side, out to `reach`."""
        counts = abs(self._place(reach) - self.median) + 1
        return np.where(np.isfinite(self.ends), counts + abs(self.span), counts)

    def _lattice(self, steps: Array, counts: Array) -> tuple[Array, Array]:
        t = self.median + self.side * self.column(steps) - (self.side < 0)
        return t, np.where(self.column(steps) <= counts, self.log_density(t), -np.inf)

    def _sum(self, g: LogIntegrand, tail: _Tail, breaks: Sequence[Any]) -> Array:
        counts = np.where(np.isfinite(tail.rest), self._counts(tail.reach), 0)
        most, total = int(min(counts.max(), MOST_TERMS)), np.zeros(self.shape)
        step = 2**16 // total.size + 1
        for start in range(0, most + 1, step):
            steps = np.arange(start, min(start + step, most + 1))
            sign, log = self._terms(g, *self._lattice(steps, counts))
            total = total + (sign * np.exp(log - tail.peak)).sum((0, 1))
        if (counts > most).any():  # so far out, the steps from value to value are mere noise
            beyond = self._v(self.median + self.side * (most + 0.5) - (self.side < 0))
            tail = tail._replace(reach=np.fmin(tail.reach, self._v(self.ends + self.side / 2)))
            total += self._integrate(g, tail, breaks, 1e-8 * np.exp(tail.peak), beyond)
        return total

    def rule(self, panels: int) -> tuple[Array, Array] | None:
        """Nodes and weights, on a new first axis, for smooth functions. None if too many."""
        if 2 * panels * len(_ROOTS) * self.median.size > MOST_NODES:
            return None
        v, _, log_weight = self._probe(32)
        reach = np.where(log_weight > -36, v, 0).max(0) + self.limit / 32
        if self.discrete:
            counts = self._counts(reach)
            if not 2 * counts.max() * self.median.size <= MOST_NODES:
                return None
            t, log_weight = self._lattice(np.arange(counts.max() + 1), counts)
            weights = np.exp(log_weight)
        else:
            width = reach / panels
            v = width * self.column(np.add.outer(np.arange(panels), (_ROOTS + 1) / 2))
            t = self._place(v)
            widths = self.pace * np.cosh(v) * width * self.column(np.tile(_WEIGHTS / 2, panels))
            weights = np.exp(self._log_weight(t)) * widths
        counted = weights > 1e-30
        t, weights = np.where(counted, t, self.median), np.where(counted, weights, 0)
        used = counted.reshape(2 * len(t), -1).any(1)
        return t.reshape(-1, *self.shape)[used], weights.reshape(-1, *self.shape)[used]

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
            if not self.median.size:
                return self.median, tail.peak
            if self.discrete:
                total = self._sum(g, tail, breaks)
            else:
                total = self._integrate(g, tail, breaks, noise)
        return np.where(np.isinf(tail.rest).any(0), np.inf, total), tail.peak

    def expect(self, g: Function, breaks: Sequence[Any] = (), noise: Any = 0.0) -> Any:
        """Return E g(t), with inf and NaN as in `scaled`."""
        total, exponent = self.scaled(lambda t: signed_log(g(t)), breaks, noise)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(np.isinf(total), total, total * np.exp(exponent))[()]

    def _moment(self, order: int, centre: Array, reported: Any) -> Array:
        """SciPy's value, unless the tails show it to be wrong. It is inf if it diverges."""
        # SciPy has finite numbers for some infinite moments, NaN for some finite ones, and
        # integrates some heavy tails badly.
        rest = self.tails(lambda t: signed_log((t - centre) ** order), error=0.01).rest.sum(0)
        value = np.where(np.isfinite(rest), reported, np.inf)
        if (doubtful := np.isnan(value) | (np.isfinite(value) & (abs(rest) > 1e-9))).any():
            own = self.expect(lambda t: (t - centre) ** order)
            if order == 1:
                own = own + centre
            wrong = doubtful & np.isfinite(own) & ~np.isclose(value, own, 1e-6, 0)
            value = np.where(wrong, own, value)
        return np.where(np.isfinite(value), value, np.inf)

    def mean(self) -> Array:
        with np.errstate(all="ignore"):
            return self._moment(1, self.median, self.frozen.mean())

    def variance(self, mean: Array) -> Array:
        with np.errstate(all="ignore"):
            centre = np.where(np.isinf(mean), self.median, mean)
            return self._moment(2, centre, self.frozen.var())


class _Mixed(Quadrature):
    """Integrals under a ``scipy.stats.Mixture``, taken one component at a time.

    The whole density may have gaps, jumps and narrow distant modes, which one integral would miss.
    """

    def __init__(self, mixture: Any, shape: tuple[int, ...]) -> None:
        super().__init__(mixture, shape)
        pairs = zip(mixture.weights, mixture.components, strict=True)
        self.parts = [(share, Quadrature(part, self.shape)) for share, part in pairs if share]
        ends = np.array([part.ends for _, part in self.parts])
        self.ends = np.stack([ends[:, 0].min(0), ends[:, 1].max(0)])

    def rule(self, panels: int) -> tuple[Array, Array] | None:
        nodes, weights = [], []
        for share, part in self.parts:
            if (rule := part.rule(panels)) is None:
                return None
            nodes.append(rule[0])
            weights.append(share * rule[1])
        return np.concatenate(nodes), np.concatenate(weights)

    def scaled(self, *args: Any, **options: Any) -> tuple[Array, Array]:
        totals, exponents = np.swapaxes([p.scaled(*args, **options) for _, p in self.parts], 0, 1)
        shares = self.column([share for share, _ in self.parts], -1)
        exponent = exponents.max(0, where=totals != 0, initial=exponents.min(initial=0))
        with np.errstate(all="ignore"):
            total = (shares * totals * np.exp(np.minimum(exponents - exponent, 0))).sum(0)
        return np.where(np.isinf(totals).any(0), np.inf, total), exponent

    def mean(self) -> Array:
        return np.sum([share * part.mean() for share, part in self.parts], 0)

    def variance(self, mean: Array) -> Array:
        total = np.zeros(self.shape)
        with np.errstate(all="ignore"):
            for share, part in self.parts:
                own = part.mean()
                total = total + share * (part.variance(own) + (own - mean) ** 2)
        return np.fmin(total, np.inf)


def quadrature(distribution: Any, shape: tuple[int, ...] = ()) -> Quadrature:
    """The integrals under a frozen distribution, or under one of SciPy's newer objects."""
    mixed = hasattr(distribution, "components") and hasattr(distribution, "icdf")
    return (_Mixed if mixed else Quadrature)(distribution, shape)
