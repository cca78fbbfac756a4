"""`semilog.decision` beside what a user would write in NumPy and SciPy, which checks nothing."""

import numpy as np
import pytest
from measure import seconds
from scipy import integrate, optimize, special, stats

from semilog import decision
from semilog import losses as L
from semilog.decision import bayes_action, expected_loss


def soft(e):
    return np.sqrt(1 + e * e)


def search(function, near=4.0):
    return optimize.minimize_scalar(function, (0.9 * near, near)).x


def semilog_action(t):
    m = (1 / t).mean(0)
    return 1 / (m * special.wrightomega(1 - (np.log(t) / t).mean(0) / m - np.log(m)))


def relative_action(t):
    inverse = 1 / t
    return inverse.mean(0) / (inverse**2).mean(0)


def weighted_action(t):
    return np.average(t, 0, np.sqrt(t))


def balance(t):
    t = np.sort(t, 0)
    pull = np.sqrt(t)
    return np.take_along_axis(t, ((pull + 2).cumsum(0) >= pull.sum(0)).argmax(0)[None], 0)[0]


def each_column(t):
    return [search(lambda a, c=c: soft(c - a).mean()) for c in t.T.copy()]


def weights(t):
    return np.geomspace(1, 2, len(t))


def poisson_criterion(z):
    def deviance(t, a):
        return 2 * special.kl_div(t, a)

    return (deviance(z, action := (z.mean(0) + z[0]) / 2).mean(0) + deviance(z[0], action)).sum()


def action(loss):
    return lambda belief: bayes_action(loss, belief)


ON_DRAWS = {
    "squared": (action(L.Squared()), lambda t: t.mean(0)),
    "semilog": (action(L.Semilog()), semilog_action),
    "relative": (action(L.Relative()), relative_action),
    "log_quadratic": (action(L.LogQuadratic()), lambda t: np.exp(np.log(t).mean(0))),
    "linex": (action(L.Linex(0.1)), lambda t: np.log(np.exp(0.1 * t).mean(0)) / 0.1),
    "weighted_squared": (action(L.WeightedSquared(np.sqrt)), weighted_action),
    "absolute": (action(L.Absolute()), lambda t: np.quantile(t, 0.5, 0, method="inverted_cdf")),
    "absolute_with_weights": (
        lambda t: bayes_action(L.Absolute(), t, weights=weights(t)),
        lambda t: np.quantile(t, 0.5, 0, method="inverted_cdf", weights=weights(t)),
    ),
    "linear_by_truth": (action(L.Linear(np.sqrt, 2)), balance),
    "zero_one": (action(L.ZeroOne(L.Interval(3.7))), lambda t: (t > 3.7).mean(0) < 0.5),
    "numerical": (action(L.LocationInvariant(soft)), each_column),
    "expected_squared": (
        lambda t: expected_loss(L.Squared(), t, t[0]),
        lambda t: ((t - t[0]) ** 2).mean(0),
    ),
    "expected_semilog": (
        lambda t: expected_loss(L.Semilog(), t, t[0]),
        lambda t: (((z := t[0] / t) - 1) * np.log(z)).mean(0),
    ),
    "l_measure": (
        lambda z: decision.l_measure(z, z[0]).value,
        lambda z: z.var(0).sum() + ((z.mean(0) - z[0]) ** 2).sum() / 2,
    ),
    "deviance_criterion": (
        lambda z: decision.deviance_criterion(z, z[0], "poisson").value,
        poisson_criterion,
    ),
}


def gamma(t):
    return stats.gamma(3, scale=t)


def integral(function, t):
    """The mean over the truths t of E function(X), where X is drawn from gamma(t)."""
    parts = integrate.tanhsinh(
        lambda x, t: function(x) * stats.gamma.pdf(x, 3, scale=t), 0, np.inf, args=(t,)
    )
    return parts.integral.mean()


def entropy_action(t):
    return search(lambda a: integral(lambda x: -stats.gamma.logpdf(x, 3, scale=a), t))


def mixture_median(t):
    return optimize.brentq(lambda a: stats.gamma.cdf(a, 3, scale=t).mean() - 0.5, 0, 100)


POSITIVE = L.Interval(0)
INTEGRATED = {
    "entropy": (action(L.Entropy(gamma, POSITIVE)), entropy_action),
    "predictive_log": (
        action(L.Predictive(L.LogQuadratic(), gamma, POSITIVE)),
        lambda t: np.exp(integral(np.log, t)),
    ),
    "predictive_absolute": (action(L.Predictive(L.Absolute(), gamma, POSITIVE)), mixture_median),
    "predictive_numerical": (
        action(L.Predictive(L.LocationInvariant(soft), gamma, POSITIVE)),
        lambda t: search(lambda a: integral(lambda x: soft(x - a), t), 10),
    ),
}


def semilog_under(belief):
    m = belief.expect(lambda t: 1 / t)
    return 1 / (m * special.wrightomega(1 - belief.expect(lambda t: np.log(t) / t) / m - np.log(m)))


ON_A_DISTRIBUTION = {
    "squared": (action(L.Squared()), lambda d: d.mean()),
    "absolute": (action(L.Absolute()), lambda d: d.median()),
    "semilog": (action(L.Semilog()), semilog_under),
    "numerical": (
        action(L.LocationInvariant(soft)),
        lambda d: search(lambda a: d.expect(lambda t: soft(t - a))),
    ),
    "expected_absolute": (
        lambda d: expected_loss(L.Absolute(), d, 3),
        lambda d: d.expect(lambda t: abs(t - 3)),
    ),
}


def compare(contest, routes, belief):
    ours, plain = routes
    result = contest.time(lambda: ours(belief))
    np.testing.assert_allclose(result, plain(belief), rtol=1e-5)  # this also warms up its memory
    contest.against("NumPy and SciPy", seconds(lambda: plain(belief), 0.2))


@pytest.fixture(scope="module", params=[(4_000, 10_000), (1_000, 10)], ids=["large", "small"])
def draws(request):
    return np.random.default_rng(0).gamma(4, size=request.param)


@pytest.mark.parametrize("name", ON_DRAWS)
def test_draws(contest, draws, name):
    compare(contest, ON_DRAWS[name], draws)


@pytest.mark.parametrize("n_draws", [10, 4_000])
@pytest.mark.parametrize("name", INTEGRATED)
def test_integrated(contest, name, n_draws):
    compare(contest, INTEGRATED[name], np.random.default_rng(0).gamma(4, size=n_draws))


@pytest.mark.parametrize("name", ON_A_DISTRIBUTION)
def test_distribution(contest, name):
    compare(contest, ON_A_DISTRIBUTION[name], stats.gamma(4))


def test_risk(contest):
    def plain(n_trials):
        rng = np.random.default_rng(0)
        return np.mean([(0.0 - np.mean(sample(0.0, rng))) ** 2 for _ in range(n_trials)])

    def sample(truth, rng):
        return rng.normal(truth, 1, 20)

    def ours(n_trials):
        return decision.risk(L.Squared(), 0.0, np.mean, sample, n_trials=n_trials).value

    compare(contest, (ours, plain), 10_000)
