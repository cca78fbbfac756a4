"""The laws of ζ and ε, against published constants and 40-digit quadrature."""

import pickle
import subprocess
import sys
from functools import cache

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from semilog.stats import (
    corrected_error,
    corrected_ratio,
    original_error,
    original_ratio,
    semilog_error,
    semilog_ratio,
)
from semilog.stats._kappa import estimate_kappa
from semilog.stats._tables import Interpolant

SHAPES = [(1, 0.01), (2, 0.01), (1, 1), (2, 30), (1, 1e8), (2, 1e8), (1e-6, 40), (0.2, 3), (9, 1e5)]
shapes = pytest.mark.parametrize(("c", "kappa"), SHAPES)
families = pytest.mark.parametrize("family", [semilog_ratio, semilog_error], ids=lambda f: f.name)


@pytest.fixture(autouse=True)
def precision():
    with mp.workdps(40):
        yield


@cache
class Exact:
    """The law of t = log ζ, straight from its definition."""

    rule = mp.calculus.quadrature.GaussLegendre(mp.mp).calc_nodes(4, 150)

    def __init__(self, c, kappa):
        self.c, self.kappa = mp.mpf(c), mp.mpf(kappa)
        self.mode = mp.lambertw(self.c * mp.e).real - 1
        self.nodes = self.outward(self.mode, -1) + self.outward(self.mode, 1)
        self.total = mp.fsum(mass for _, mass in self.nodes)

    def log_kernel(self, t):
        return -self.kappa * (mp.exp(t) - self.c) * t

    def outward(self, t, direction):
        """Nodes and masses of ever wider panels, until the density has fallen by e^-120."""
        slope = self.kappa * abs(mp.exp(t) * (1 + t) - self.c)
        step = direction / (1 + slope + mp.sqrt(self.kappa * (self.c + 1)))
        last, nodes = self.log_kernel(t) - 120, []
        while self.log_kernel(t) > last:
            for x, weight in self.rule:
                node = t + step * (x + 1) / 2
                nodes.append((node, weight * abs(step) / 2 * mp.exp(self.log_kernel(node))))
            t, step = t + step, step * 2 if t < -50 else mp.sign(step) * min(2 * abs(step), 2)
        return nodes

    def tails(self, t):
        direction = 1 if t > self.mode else -1
        tail = mp.fsum(mass for _, mass in self.outward(t, direction)) / self.total
        return [mp.log1p(-tail), mp.log(tail)][::direction]

    def mean(self, function):
        return mp.fsum(function(t) * mass for t, mass in self.nodes) / self.total


def close(actual, expected, rtol=1e-10):
    assert_allclose(actual, np.array(expected, float), rtol=rtol)


def log_normaliser(c, kappa):
    return -semilog_ratio.logpdf(1, c, kappa)


def test_published_constants():
    normalisers = np.exp(log_normaliser([1, 2, 1], [1, 1, 25]))
    close(normalisers, [1.99545595750014, 1.75182888431384, 0.356053009756139], 1e-14)
    for law, mean, median, low, at_one, high in [
        (corrected_ratio, 0.877909070219968, 0.739669830951380, 5.011421846e-7,
         0.647113253594611, 1.504233181e-11),
        (original_ratio, 1.36776452521181, 1.25226132887735, 2.854186963e-13,
         0.358752911616562, 1.764433484e-10),
    ]:  # fmt: skip
        close([law.mean(), law.median(), law.cdf(1)], [mean, median, at_one], 1e-14)
        close([law.cdf(1e-6), law.sf(10)], [low, high], 1e-9)
    close(semilog_ratio.cdf(1, 1, 25), 0.528274050389897, 1e-14)
    close([corrected_error.mean(), original_error.mean()], [np.inf, 1.13907013143108], 1e-14)
    close(1e8 * semilog_ratio.var(1, 1e8), 0.5, 1e-7)


def test_named_densities_have_the_papers_forms():
    x = np.array([0.1, 0.7, 1, 3, 20])
    close(corrected_ratio.pdf(x), x**-x / 1.99545595750014)
    close(corrected_error.pdf(x), x ** (1 / x - 2) / 1.99545595750014)
    close(original_ratio.pdf(x), x ** (1 - x) / 1.75182888431384)
    close(original_error.pdf(x), x ** (1 / x - 3) / 1.75182888431384)


@families
@shapes
def test_probabilities_match_mpmath(family, c, kappa):
    law, exact, sign = family(c, kappa), Exact(c, kappa), family._sign
    x = np.r_[law.ppf([1e-290, 1e-8, 0.45]), law.isf([1e-290, 0.02]), 1e-300, 0.05, 1e6]
    x = x[(x > 1e-305) & (x < 1e305) & ((x > 1e-20) | (sign > 0))]
    logs = [mp.log(value) for value in x]
    tails = [exact.tails(sign * t)[::sign] for t in logs]
    expected = {
        "pdf": [exact.log_kernel(sign * t) - mp.log(exact.total) - t for t in logs],
        "cdf": [lower for lower, _ in tails],
        "sf": [upper for _, upper in tails],
    }
    # Integrated directly, then read from a curve, and from a surface over κ.
    for copies, other in (1, [2 * kappa]), (3000, []), (400, [2 * kappa]):
        points = np.r_[np.tile(x, copies), np.ones(len(other))]
        law = family(c, np.r_[np.full(copies * x.size, kappa), other])
        for name, values in expected.items():
            close(getattr(law, "log" + name)(points)[: x.size], values)
            close(getattr(law, name)(points)[: x.size], [mp.exp(value) for value in values])


@families
@shapes
@pytest.mark.parametrize("size", [12, 600])
def test_round_trips(family, c, kappa, size):
    law = family(c, kappa)
    q = np.r_[np.geomspace(1e-100, 0.5, size), 1 - np.geomspace(1e-12, 0.5, 8)]
    for quantile, probability in [(law.ppf, law.cdf), (law.isf, law.sf)]:
        x = quantile(q)
        fits = (x > 1e-305) & (x < 1e305)
        assert fits.any()
        close(probability(x[fits]), q[fits])


@families
@shapes
def test_moments_and_entropy_match_mpmath(family, c, kappa):
    exact, sign = Exact(c, kappa), family._sign
    close(log_normaliser(c, kappa), mp.log(exact.total), 1e-13)
    entropy = mp.log(exact.total) + exact.mean(lambda t: sign * t - exact.log_kernel(t))
    close(family.entropy(c, kappa), entropy)
    moments = family.stats(c, kappa, moments="mvsk")
    if sign < 0 and kappa * c < 10:
        assert_array_equal(np.isinf(moments), kappa * c <= np.arange(1, 5))
        return
    mean = exact.mean(lambda t: mp.exp(sign * t))
    m2, m3, m4 = (exact.mean(lambda t, n=n: (mp.exp(sign * t) - mean) ** n) for n in (2, 3, 4))
    close(moments[:3], [mean, m2, m3 / m2**1.5])
    close(moments[3] + 3, m4 / m2**2, 1e-13)
    close(family.moment(6, c, kappa), exact.mean(lambda t: mp.exp(6 * sign * t)))


@pytest.mark.parametrize("order", range(1, 7))
def test_error_moments_exist_only_below_kappa_c(order):
    assert semilog_error.moment(order, 2, order / 2) == np.inf
    kappa = order / 2 + 1 / 64
    expected = Exact(2 - order / kappa, kappa).total / Exact(2, kappa).total
    close(semilog_error.moment(order, 2, kappa), expected)


@families
def test_extreme_shapes_broadcast_and_round_trip(family):
    c, kappa = np.array([1e-30, 1e-3, 1, 1e3, 1e30])[:, None], np.array([0.01, 1, 500, 1e8])
    mean = family.mean(c, kappa)
    close(family._munp(1, c, kappa), mean)
    x = np.geomspace(5e-324, 1e308, 41)[:, None, None]
    cdf, sf = family.cdf(x, c, kappa), family.sf(x, c, kappa)
    close(cdf + sf, np.ones((41, 5, 4)), 1e-15)
    assert (np.diff(cdf, axis=0) >= 0).all()
    assert not np.isnan(family.logpdf(x, c, kappa)).any()


@families
@pytest.mark.parametrize("size", [3, 700])
def test_broadcasting_matches_single_shapes(family, size):
    c, kappa = np.array([[1], [2]]), np.array([0.5, 7, 7, 1e4])
    q = np.linspace(0.01, 0.99, size)
    for name in ("ppf", "cdf", "logpdf"):
        method = getattr(family, name)
        together = method(q[:, None, None], c, kappa)
        for i, j in np.ndindex(2, 4):
            close(together[:, i, j], method(q, c[i, 0], kappa[j]))
    close(family.entropy(c, kappa)[1, 3], family.entropy(2, 1e4))
    close(family.var(c, kappa)[0, 1], family.var(1, 7))


@families
@pytest.mark.parametrize("c", [1, 2, 0.01])
@pytest.mark.parametrize("least", [0.1, 3, 1e7])
def test_many_concentrations_match_direct_integration(family, c, least):
    rng = np.random.default_rng(0)
    kappa, q = least * rng.uniform(1, 3, 6000), rng.uniform(0.05, 0.95, 6000)
    few = np.r_[np.full(40, c), 2 * c], kappa[:41]  # shapes that share no table
    x = family.ppf(q, c, kappa)
    for name, points in ("ppf", [q]), ("cdf", [x]), ("logpdf", [x]), ("var", []), ("mean", []):
        method = getattr(family, name)
        expected = method(*(a[:41] for a in points), *few)[:40]
        close(method(*points, c, kappa)[:40], expected)


@families
def test_edges_and_invalid_shapes(family):
    law = family(2, 1)
    assert_array_equal(law.cdf([-1, 0, np.inf, np.nan]), [0, 0, 1, np.nan])
    assert_array_equal(law.pdf([-1, 0, np.inf, np.nan]), [0, 0, 0, np.nan])
    assert_array_equal(law.ppf([0, 1, 2]), [0, np.inf, np.nan])
    for x in (np.geomspace(5e-324, 1e308, 2000), np.full(600, 1e308), np.full(600, 5e-324)):
        close(law.logcdf(x)[::50], law.logcdf(x[::50]))
        close(law.logsf(x)[::50], law.logsf(x[::50]))
    assert law.cdf([]).shape == law.rvs(0).shape == (0,)
    close(law.ppf(np.float32(0.25)), law.ppf(0.25))
    assert np.isnan(family.cdf(1, [0, -1, np.inf, 1, 1, np.nan], [1, 1, 1, 0, np.inf, 1])).all()
    with pytest.raises(ValueError, match="Domain error"):
        family.rvs(1, 0)


def test_ratio_density_at_zero():
    close(semilog_ratio.pdf(0, 1, [0.5, 1, 2]), [np.inf, 1 / 1.99545595750014, 0])


def test_interpolant_flags_only_the_piece_it_cannot_resolve():
    x = np.array([-0.9, 0.2, 0.3, 1.7])
    close(Interpolant(lambda x: abs(x - 0.3), -1, 2)(x), [1.2, 0.1, np.nan, 1.4], 1e-13)


@families
@pytest.mark.parametrize("kappa", [0.1, 1, 1e8, np.geomspace(0.1, 1e6, 2000)])
def test_samples_follow_the_law(family, kappa):
    size = 2000 if np.ndim(kappa) else 50_000
    sample = family.rvs(2, kappa, size=size, random_state=np.random.default_rng(5))
    assert stats.kstest(family.cdf(sample, 2, kappa), "uniform").pvalue > 0.01


@families
def test_freezing_and_pickling(family):
    frozen = pickle.loads(pickle.dumps(family(c=2, kappa=5, scale=3)))
    assert frozen.cdf(3) == pickle.loads(pickle.dumps(family)).cdf(1, 2, 5)
    assert frozen.rvs(random_state=1) == 3 * family.rvs(2, 5, random_state=1)


@shapes
def test_estimate_kappa_inverts_the_mean_loss(c, kappa):
    exact = Exact(c, kappa)
    excess = (exact.log_kernel(exact.mode) - exact.mean(exact.log_kernel)) / kappa
    close(estimate_kappa(float(excess), c), kappa)


def test_estimate_kappa_is_vectorised_and_takes_its_limits():
    expected = [np.inf, np.inf, estimate_kappa(0.3, 1), 0, np.nan]
    close(estimate_kappa([-1e-20, 0, 0.3, np.inf, np.nan], 1), expected)
    assert estimate_kappa([[0.1], [0.2], [0.3]], 2).shape == (3, 1)


@families
@pytest.mark.parametrize(
    ("kappa", "fixed"),
    [
        (0.05, {"floc": 0, "fscale": 1}),
        (1e8, {"floc": 0, "fscale": 1}),
        (1e8, {"floc": 0, "fc": 2}),
        (1, {"floc": 0}),
        (1, {"floc": 0, "fix_kappa": 1}),
        (3, {"f0": 2}),
    ],
)
def test_no_optimiser_improves_on_fit(family, kappa, fixed):
    data = family.rvs(2, kappa, size=500, random_state=3)
    fit, truth = np.array(family.fit(data, **fixed)), np.array([2, kappa, 0, 1])
    place = {"f0": 0, "fc": 0, "fix_kappa": 1, "floc": 2, "fscale": 3}
    free = ~np.isin(range(4), [place[key] for key in fixed])
    assert_array_equal(fit[~free], truth[~free])

    def cost(step):
        trial = fit.copy()
        trial[free] *= 1 + step
        return family.nnlf(trial, data)

    options = {"maxfev": 120}
    best = optimize.minimize(cost, np.zeros(free.sum()), method="Nelder-Mead", options=options)
    assert family.nnlf(fit, data) < min(best.fun + 1e-6, family.nnlf(truth, data))


@families
def test_fit_of_everything_beats_the_truth(family):
    data = family.rvs(2, 2, loc=-5, scale=3, size=500, random_state=4)
    assert family.nnlf(family.fit(data), data) < family.nnlf((2, 2, -5, 3), data)


def test_scipys_general_fitters_work():
    data = semilog_error.rvs(1, 20, size=300, random_state=0)
    kappa = semilog_error.fit(data, fc=1, floc=0, fscale=1)[1]
    censored = stats.CensoredData.right_censored(np.minimum(data, 1.4), data > 1.4)
    close(semilog_error.fit(censored, fc=1, floc=0, fscale=1)[1], kappa, 0.1)

    def local(cost, bounds, **_):
        return optimize.minimize(cost, [1, 10, 0, 1], bounds=bounds, method="Nelder-Mead")

    general = stats.fit(semilog_error, data, {"c": (1, 1), "kappa": (1, 99)}, optimizer=local)
    close(general.params.kappa, kappa, 1e-3)


@pytest.mark.parametrize(
    ("data", "fixed", "message"),
    [
        ([], {}, "at least one"),
        ([1, np.nan], {}, "finite"),
        ([2, 2], {"floc": 0}, "two different"),
        ([0, 2], {"floc": 0}, "below all data"),
        ([1, 2], {"fc": -1}, "fixed c"),
        ([1, 2], {"fc": 1, "f0": 1}, "multiple keyword"),
        ([1, 2], {"fc": 1, "fkappa": 1, "floc": 0, "fscale": 1}, "nothing to fit"),
    ],
)
def test_fit_rejects(data, fixed, message):
    with pytest.raises(ValueError, match=message):
        semilog_ratio.fit(data, **fixed)


def test_importing_the_package_loads_neither_statistics_nor_matplotlib():
    code = "import sys, semilog.plot; assert not {'semilog.stats', 'matplotlib'} & {*sys.modules}"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


@pytest.mark.parametrize("method", ["pdf", "cdf", "sf", "logcdf", "ppf", "isf"])
def test_one_point_with_some_invalid_shapes(method):
    function = getattr(semilog_error, method)
    expected = [function(0.3, 1, 2), np.nan, function(0.3, 1, 5)]
    assert_allclose(function(0.3, 1, [2, np.nan, 5]), expected)
