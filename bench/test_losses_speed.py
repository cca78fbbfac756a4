"""Each loss beside its plain NumPy formula, which checks nothing."""

from timeit import repeat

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
    "location_in_python": (L.LocationInvariant(lambda e: np.cosh(e)), lambda t, a: np.cosh(t - a)),
    "weighted_in_python": (L.WeightedSquared(lambda t: t**0.5), lambda t, a: t**0.5 * (t - a) ** 2),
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


def compare(contest, loss, plain, truth, action, tolerance=1e-9):
    """Best times, because the first touch of fresh memory can take ten times a whole call."""
    result = contest.benchmark.pedantic(loss, (truth, action), rounds=20)
    contest.seconds = contest.benchmark.stats["min"]
    contest.against("NumPy", min(repeat(lambda: plain(truth, action), number=1, repeat=10)))
    expected = np.ravel(plain(truth, action))[:999]
    np.testing.assert_allclose(np.ravel(result)[:999], expected, tolerance, tolerance)


@pytest.mark.parametrize("name", CASES)
def test_elementwise(contest, values, name):
    truth, action = values
    if name == "zero_one":
        action = action > 0.5
    elif name == "confidence":
        action = action[:, None] + [-0.2, 0.2]
    compare(contest, *CASES[name], truth, action)


LAYOUTS = {
    "scalars": lambda t, a: (0.3, 0.6),
    "ten": lambda t, a: (t[:10], a[:10]),
    "thousand": lambda t, a: (t[:1000], a[:1000]),
    "one_action": lambda t, a: (t, 0.6),
    "outer": lambda t, a: (t[:4000, None], a[:2500]),
    "strided": lambda t, a: (t[::2], a[::2]),
    "float32": lambda t, a: (t.astype(np.float32), a.astype(np.float32)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["squared", "semilog"])
def test_layout(contest, values, name, layout):
    compare(contest, *CASES[name], *LAYOUTS[layout](*values), tolerance=1e-5)


def stein(t, a):
    ratio = np.linalg.solve(a, t)
    return np.einsum("nii->n", ratio) - np.linalg.slogdet(ratio)[1] - t.shape[-1]


def relative(t, a):
    error = np.linalg.solve(a, t) - np.eye(t.shape[-1])
    return np.einsum("nij,nji->n", error, error)


MATRICES = {
    "squared": (L.CovarianceSquared(), lambda t, a: ((t - a) ** 2).sum((1, 2))),
    "relative": (L.CovarianceRelative(), relative),
    "stein": (L.Stein(), stein),
}


@pytest.mark.parametrize("name", MATRICES)
def test_covariances(contest, name):
    roots = np.random.default_rng(0).normal(size=(2, 20_000, 4, 9))
    compare(contest, *MATRICES[name], *(roots @ roots.swapaxes(-1, -2)))


def test_quadratic(contest, values):
    matrix = np.eye(5) + 1

    def plain(t, a):
        return np.einsum("ij,ij->i", (error := t - a) @ matrix, error)

    compare(contest, L.Quadratic(matrix), plain, *values.reshape(2, -1, 5))
