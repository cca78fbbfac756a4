"""Each elementwise loss on 1e7 values, beside its plain NumPy formula, which checks nothing."""

import numpy as np
import pytest

from semilog import losses as L

N = 10_000_000


def poisson(t, a):
    return t * np.log(t / a) - t + a


def entropy(z):
    return z - np.log(z) - 1


def semilog(z, c):
    return (z - c) * np.log(z)


def linex(x):
    return np.exp(x) - x - 1


def linear(e):
    return np.where(e >= 0, e, -3 * e)


def family(t, a):
    true, taken = np.log(t), np.log(a)
    return t * (true - taken) - np.exp(true) + np.exp(taken)


CASES = {
    "semilog": (L.Semilog(), lambda t, a: semilog(a / t, 1)),
    "modified": (L.ModifiedSemilog(), lambda t, a: semilog(a / t, 2)),
    "squared": (L.Squared(), lambda t, a: (t - a) ** 2),
    "weighted": (L.WeightedSquared(np.sqrt), lambda t, a: np.sqrt(t) * (t - a) ** 2),
    "relative": (L.Relative(), lambda t, a: (a / t - 1) ** 2),
    "log_quadratic": (L.LogQuadratic(), lambda t, a: np.log(a / t) ** 2),
    "absolute": (L.Absolute(), lambda t, a: np.abs(t - a)),
    "linear": (L.Linear(1, 3), lambda t, a: linear(t - a)),
    "linex": (L.Linex(2), lambda t, a: linex(2 * (t - a))),
    "scale_squared": (L.ScaleSquared(), lambda t, a: (t / a - 1) ** 2),
    "scale_entropy": (L.ScaleEntropy(), lambda t, a: entropy(t / a)),
    "reverse_entropy": (L.ReverseEntropy(), lambda t, a: entropy(a / t)),
    "poisson": (L.Poisson(), poisson),
    "location": (L.LocationInvariant(np.cosh), lambda t, a: np.cosh(t - a)),
    "scale": (L.ScaleInvariant(np.arctan), lambda t, a: np.arctan(t / a)),
    "normal_deviance": (L.Deviance("normal", 3), lambda t, a: 3 * (t - a) ** 2),
    "poisson_deviance": (L.Deviance("poisson"), lambda t, a: 2 * poisson(t, a)),
    "shifted_deviance": (
        L.Deviance("poisson", shift="all"),
        lambda t, a: 2 * poisson(t + 0.5, a + 0.5),
    ),
    "gamma_deviance": (L.Deviance("gamma"), lambda t, a: 2 * entropy(t / a)),
    "binomial_deviance": (
        L.Deviance("binomial"),
        lambda t, a: 2 * (t * np.log(t / a) + (1 - t) * np.log((1 - t) / (1 - a))),
    ),
    "own_family": (L.ExponentialFamily(np.exp, np.log, L.Interval(0)), family),
    "zero_one": (L.ZeroOne(L.Interval(0.5), 1, 3), lambda t, a: np.where(t > 0.5, 3.0 * a, ~a)),
    "confidence": (L.ConfidenceSet(), lambda t, a: 1.0 * ((t < a[:, 0]) | (t > a[:, 1]))),
}


@pytest.fixture(scope="module")
def values():
    return np.random.default_rng(0).uniform(0.05, 0.95, (2, N))


@pytest.mark.parametrize("route", ["semilog", "numpy"])
@pytest.mark.parametrize("name", CASES)
def test_elementwise(benchmark, values, name, route):
    truth, action = values
    if name == "zero_one":
        action = action > 0.5
    elif name == "confidence":
        action = action[:, None] + [-0.2, 0.2]
    loss, plain = CASES[name]
    benchmark.group = name
    result = benchmark.pedantic(loss if route == "semilog" else plain, (truth, action), rounds=5)
    np.testing.assert_allclose(result[:999], plain(truth[:999], action[:999]), atol=1e-12)
