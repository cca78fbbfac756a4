"""Bayes actions against direct minimisation, tails, risk and the predictive criteria."""

import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats
from scipy.stats._distr_params import distcont, distdiscrete

from semilog import losses as L
from semilog.decision import (
    InfiniteMomentError,
    bayes_action,
    deviance_criterion,
    expected_loss,
    l_measure,
    risk,
)

RNG = np.random.default_rng(0)
DRAWS = RNG.gamma(4, 0.5, (101, 3))
COUNTS = RNG.poisson([0.4, 2, 9], (101, 3))
WEIGHTS = RNG.random(101)
MATRICES = stats.wishart(12, np.diag([1, 2]) / 12).rvs(101, random_state=0)
RATIOS = [
    L.Semilog(),
    L.ModifiedSemilog(),
    L.Relative(),
    L.ReverseEntropy(),
    L.LogQuadratic(),
    L.ScaleSquared(),
    L.ScaleEntropy(),
]
SCALARS = [
    *RATIOS,
    L.Squared(),
    L.WeightedSquared(np.sqrt),
    L.Poisson(),
    L.Linex(0.7),
    L.Linex(-2),
    L.Absolute(),
    L.Linear(1, 3),
    L.Linear(np.sqrt, 2),
    L.Deviance("gamma", 3),
    L.Deviance("poisson", shift="all"),
    L.ExponentialFamily(np.exp, np.log, L.Interval(0)),
    L.LocationInvariant(lambda e: np.log1p(e**2)),
    L.ScaleInvariant(lambda r: r**2 + 1 / r),
]


def search(function):
    return optimize.minimize_scalar(function, bounds=(1e-3, 20), options={"xatol": 1e-10})


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["equal", "weighted"])
@pytest.mark.parametrize("loss", SCALARS, ids=repr)
def test_draws_against_direct_minimisation(loss, weights):
    action = bayes_action(loss, DRAWS.T, weights=weights, axis=1)
    least = expected_loss(loss, DRAWS, action, weights=weights)
    for j, draws in enumerate(DRAWS.T):
        found = search(lambda a, t=draws: np.average(loss(t, a), weights=weights))
        assert_allclose([action[j], least[j]], [found.x, found.fun], rtol=1e-6)


@pytest.mark.parametrize("loss", SCALARS, ids=repr)
def test_distribution_against_direct_minimisation(loss):
    belief = stats.gamma(6, scale=0.3)

    def direct(a):
        pieces = integrate.tanhsinh(
            lambda t: loss(t, a) * belief.pdf(t), [1e-6, a], [a, 60], minlevel=5
        )
        return pieces.integral.sum()

    action, found = bayes_action(loss, belief), search(direct)
    assert_allclose(action, found.x, rtol=1e-6)
    assert_allclose(expected_loss(loss, belief, action), found.fun, rtol=1e-9)


@pytest.mark.parametrize(
    ("loss", "draws"),
    [
        (L.Quadratic([[2, 1], [1, 3]]), DRAWS[:, :2]),
        (L.Mahalanobis([[2, 1], [1, 3]]), DRAWS[:, :2]),
        (L.Summed(L.ReverseEntropy()), DRAWS),
        (L.NormalEntropy(), DRAWS[:, :2]),
        (L.Balanced([1, 2, 3], 0.3), DRAWS),
        (L.LMeasure([1, 2, 3], 2), DRAWS),
        (L.DevianceCriterion([0, 1, 0], "poisson", 2), COUNTS),
        (L.DevianceCriterion([0, 1, 0], L.Deviance("poisson", shift="zeros"), 2), COUNTS),
        (L.Summed(L.Deviance("poisson", shift="zeros")), COUNTS),
        (L.Summed(L.Deviance("binomial", [2, 3, 4])), COUNTS / 20),
        (L.CovarianceSquared(), MATRICES),
        (L.CovarianceRelative(), MATRICES),
        (L.Stein(), MATRICES),
    ],
    ids=lambda value: type(value).__name__,
)
def test_vectors_and_matrices_against_direct_minimisation(loss, draws):
    def unpack(x):
        if draws.ndim == 2:
            return special.expit(x) * draws.max()
        return (root := np.array([[x[0] + 1, 0], [x[1], x[2] + 1]])) @ root.T

    start = np.zeros(3 if draws.ndim == 3 else draws.shape[1])
    found = optimize.minimize(
        lambda x: np.average(loss(draws, unpack(x)), weights=WEIGHTS),
        start,
        jac="3-point",
        tol=1e-8,
    )
    action = bayes_action(loss, draws, weights=WEIGHTS)
    assert_allclose(action, unpack(found.x), rtol=1e-5, atol=1e-7)
    assert_allclose(expected_loss(loss, draws, action, weights=WEIGHTS), found.fun, rtol=1e-9)
    stacked = bayes_action(loss, np.stack([draws[::-1], draws]), weights=WEIGHTS, axis=1)
    assert_allclose(stacked[1], action, rtol=1e-12)


@pytest.mark.parametrize(
    ("loss", "belief"),
    [
        (L.Quadratic([[2, 1], [1, 3]]), stats.multivariate_normal([1, 2], [[2, -1], [-1, 1]])),
        (L.Quadratic([[2, 1], [1, 3]]), stats.multivariate_t([1, 2], [[2, -1], [-1, 1]], df=9)),
        (L.Mahalanobis([[2, 1], [1, 3]]), stats.gamma([2, 5])),
        (L.Squared(), stats.dirichlet([1, 2])),
        (L.Balanced([0, 1]), stats.multivariate_normal([1, 2])),
        (L.NormalEntropy(), stats.gamma([2, 5])),
        (L.Deviance("poisson", shift="zeros"), stats.poisson([0.5, 3])),
        *[
            (loss, family(16, [[2, 1], [1, 3]]))
            for loss in (L.CovarianceSquared(), L.CovarianceRelative(), L.Stein())
            for family in (stats.wishart, stats.invwishart)
        ],
    ],
    ids=lambda value: type(value).__name__,
)
def test_distributions_agree_with_their_own_draws(loss, belief):
    n = 40_000
    draws = belief.rvs(size=(n, 2) if hasattr(belief, "ppf") else n, random_state=0)
    action = bayes_action(loss, belief)
    assert_allclose(action, bayes_action(loss, draws), rtol=0.025)
    values = loss(draws, action)
    error = expected_loss(loss, belief, action) - values.mean(0)
    assert np.all(abs(error) < 4 * values.std(0) / n**0.5)


@pytest.mark.parametrize(
    ("loss", "belief", "exact"),
    [
        (L.Linex(1), stats.norm([0, 1e6, 0], [30, 1e-3, 1e-5]), [450, 1e6 + 5e-7, 5e-11]),
        (L.Linex(0.99), stats.expon(), -np.log(0.01) / 0.99),
        (L.Linex(2), stats.poisson([0.1, 50]), np.multiply([0.1, 50], np.expm1(2) / 2)),
        (L.Relative(), stats.lognorm(3, scale=1e-100), 1e-100 * np.exp(-13.5)),
        (L.ReverseEntropy(), stats.gamma(1.01), 0.01),
        (L.ScaleSquared(), stats.pareto(2.01), 101),
        (L.ScaleSquared(), stats.beta(2, 0.1), 3 / 3.1),
        (L.ScaleSquared(), stats.zipf(7), special.zeta(5) / special.zeta(6)),
        (L.LogQuadratic(), stats.halfcauchy(scale=3), 3),
        (L.Absolute(), stats.cauchy(2), 2),
        (L.Linear(lambda t: 9, 1), stats.cauchy([0, 5]), stats.cauchy([0, 5]).ppf(0.9)),
        (L.Linear(lambda t: 9, 1), stats.poisson([3, 20]), stats.poisson([3, 20]).ppf(0.9)),
        (L.ReverseEntropy(), stats.rv_discrete(values=([0.5, 2.5], [0.5, 0.5])), 1 / 1.2),
        (L.Linex(1), stats.poisson([0, 1e-100]), [0, 1e-100 * np.expm1(1)]),
        (L.WeightedSquared(np.square), stats.pearson3(-2), -2),  # its density stops at 1
        (L.ScaleSquared(), stats.randint(1, 1001), 2001 / 3),
        # SciPy gives these the whole line as their support, or NaN as their mean.
        (L.Squared(), stats.vonmises([0.1, 500], loc=10, scale=2), 10),
        (L.ScaleSquared(), stats.vonmises(0, loc=10), 10 + np.pi**2 / 30),
        (L.ScaleSquared(), stats.pearson3([1, 3, 5], loc=5), 5.2),
        (L.Squared(), stats.kappa4(-0.1, 0.1), 0.4329626075),
        # Too many values to sum.
        (L.ScaleSquared(), stats.zipf(3.001), special.zeta(1.001) / special.zeta(2.001)),
        (L.ScaleSquared(), stats.geom(1e-7), 2e7 - 1),
        (L.ScaleSquared(), stats.randint(1, 10**8 + 1), (2e8 + 1) / 3),
        (L.Squared(), stats.pareto(1 + 2.0**-33), 2.0**33 + 1),
    ],
)
def test_known_actions_under_awkward_distributions(loss, belief, exact):
    assert_allclose(bayes_action(loss, belief), exact, rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "belief"),
    [
        (L.Squared(), stats.cauchy()),
        (L.Squared(), stats.pareto([3, 1])),
        (L.Squared(), stats.invweibull(0.7)),  # SciPy reports a finite mean
        (L.Squared(), stats.zipf(2)),
        (L.Squared(), stats.multivariate_t(df=1)),
        (L.Stein(), stats.invwishart(3, np.eye(2))),
        (L.Semilog(), stats.expon()),
        (L.Poisson(), stats.pareto(1 - 1e-10)),
        (L.Predictive(L.Squared(), stats.cauchy), stats.norm()),
        (L.Relative(), stats.gamma(2)),
        (L.ScaleSquared(), stats.invgamma(2)),
        (L.Linex(1), stats.expon()),
        (L.Linex(1), stats.lognorm(0.05)),
        (L.Linex(-1), stats.t(30)),
        (L.WeightedSquared(lambda t: 1 / np.log(t + 1)), stats.pareto(1)),
        (L.LocationInvariant(np.square), stats.t(1)),
    ],
)
def test_infinite_moments_give_no_number(loss, belief):
    with pytest.raises(InfiniteMomentError, match="infinite"):
        bayes_action(loss, belief)
    with pytest.raises(InfiniteMomentError, match="infinite"):
        expected_loss(loss, belief, np.eye(2) if loss.truth_ndim else 1)


@pytest.mark.parametrize("k", [1.00001, 1.001, 1.05])
def test_barely_finite_moments_with_a_logarithm(k):
    exact = (k - 1) / special.wrightomega(1 - special.digamma(k - 1) + np.log(k - 1))
    assert_allclose(bayes_action(L.Semilog(), stats.gamma(k)), exact)
    assert_allclose(expected_loss(L.Poisson(), stats.pareto(k), 1), 1 / (k - 1) ** 2)


# SciPy takes seconds over these densities or their moments.
SLOW = {"kstwo", "ksone", "levy_stable", "studentized_range", "recipinvgauss"}
CATALOGUE = {str(name): shapes for name, shapes in distcont + distdiscrete if name not in SLOW}


@pytest.mark.filterwarnings("ignore:::scipy", "ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize("name", CATALOGUE)
def test_every_scipy_family_integrates_to_its_own_mean(name):
    belief = getattr(stats, name)(*CATALOGUE[name], loc=3)
    assert_allclose(expected_loss(L.LocationInvariant(np.ones_like), belief, 0), 1)
    by_quadrature = L.WeightedSquared(np.ones_like)
    if np.isfinite(mean := belief.mean()):
        assert_allclose(bayes_action(by_quadrature, belief), mean, rtol=1e-6)
    elif name != "kappa4":
        with pytest.raises(InfiniteMomentError):
            bayes_action(by_quadrature, belief)


def test_a_circular_belief_is_one_turn_around_its_centre():
    length = special.i1(4) / special.i0(4)
    assert_allclose(expected_loss(L.LocationInvariant(np.cos), stats.vonmises(4, 10), 10), length)
    entropy = L.Entropy(lambda t: stats.vonmises(4, t))
    assert_allclose(entropy(0, [1e-3, 3]), 4 * length * (1 - np.cos([1e-3, 3])))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", SCALARS, ids=repr)
def test_many_draws_in_any_layout_give_the_actions_of_single_columns(loss, weighted):
    rng = np.random.default_rng(1)
    draws = rng.gamma(4, size=(2501, 6, 22)).astype(np.float32)
    options = {"weights": rng.random(2501) if weighted else None}
    columns = draws[:, -1, ::7].T.astype(float)
    single = [bayes_action(loss, column, **options) for column in columns]
    for axis, layout in (0, draws), (0, np.asfortranarray(draws)), (1, draws.swapaxes(0, 1).copy()):
        action = bayes_action(loss, layout, axis=axis, **options)
        assert_allclose(action[-1, ::7], single, rtol=1e-6)
        least = expected_loss(loss, layout, action, axis=axis, **options)
        assert_allclose(least, np.average(loss(draws, action), 0, **options), rtol=1e-12)


@pytest.mark.parametrize(
    "loss", [*SCALARS, L.ZeroOne(L.Interval(1)), L.Balanced([1, 2], 1)], ids=repr
)
def test_one_bad_draw_is_found_and_placed(loss):
    draws = np.ones((200_000, 2))
    draws[199_998, 1] = np.nan
    with pytest.raises(ValueError, match=r"belief\[199998, 1\] is nan"):
        bayes_action(loss, draws)
    with pytest.raises(ValueError, match=r"belief\[199998, 1\] is nan"):
        expected_loss(loss, draws, np.ones((3, 2)))


def test_draws_that_span_all_floats_or_none():
    draws = [1e300, 1e-300]
    assert_allclose(bayes_action(L.ReverseEntropy(), draws), 2e-300)
    assert_allclose(bayes_action(L.LogQuadratic(), draws + [1e-300] * 2), 1e-150)
    assert_allclose(bayes_action(L.WeightedSquared(np.sqrt), draws), 1e300)
    for loss in L.Squared(), L.LogQuadratic(), L.Linex(3):
        assert_array_equal(bayes_action(loss, np.full((49, 2), [0.1, 1.7e308])), [0.1, 1.7e308])
    for loss in SCALARS:
        assert bayes_action(loss, np.ones((3, 0))).shape == (0,)


@pytest.mark.parametrize("unit", [1e-300, 1e300])
@pytest.mark.parametrize("loss", [*RATIOS, SCALARS[-1]], ids=repr)
def test_actions_follow_the_unit(loss, unit):
    assert_allclose(bayes_action(loss, DRAWS * unit) / unit, bayes_action(loss, DRAWS), rtol=1e-6)


def test_linex_for_extreme_k():
    assert_allclose(bayes_action(L.Linex(1e-14), DRAWS), DRAWS.mean(0), rtol=1e-13)
    assert_allclose(bayes_action(L.Linex(1e6), DRAWS), DRAWS.max(0) - np.log(101) / 1e6)


@pytest.mark.parametrize("loss", SCALARS, ids=repr)
def test_weights_count_repeats_and_zero_ignores(loss):
    weighted = bayes_action(loss, [np.nan, 1, 2, -5, 4], weights=[0, 1, 1, 0, 3])
    assert_allclose(weighted, bayes_action(loss, [1, 2, 4, 4, 4]), rtol=1e-6)


def test_search_finds_the_better_mode_and_closed_ends():
    draws = np.concatenate([np.linspace(-1, 1, 40), np.linspace(49.5, 50.5, 30), [90] * 10])
    assert_allclose(
        bayes_action(L.LocationInvariant(lambda e: -np.exp(-(e**2))), draws), 0, atol=1e-6
    )
    rounded = L.Predictive(L.Poisson(), lambda t: stats.binom(3, t), L.Interval(0, 1, True))
    assert bayes_action(rounded, [0.0, 0.0]) == 0
    with pytest.raises(ValueError, match="a minimum in"):
        bayes_action(L.LocationInvariant(np.negative), DRAWS)


def test_integrated_losses_have_numerical_actions():
    entropy = L.Entropy(stats.poisson, L.Interval(0))
    assert_allclose(bayes_action(entropy, DRAWS[:9]), DRAWS[:9].mean(0), rtol=1e-6)
    predictive = L.Predictive(L.Squared(), lambda t: stats.norm(2 * t, 3))
    assert_allclose(bayes_action(predictive, DRAWS[:9, 0]), 2 * DRAWS[:9, 0].mean(), rtol=1e-6)
    assert_allclose(expected_loss(predictive, stats.norm(1, 0.5), 4), 9 + 1 + 4)


@pytest.mark.parametrize(
    ("loss", "belief", "exact"),
    [
        (L.Entropy(stats.norm), stats.gamma([3, 5]), [3, 5]),
        (L.Entropy(lambda t: stats.binom(9, t), L.Interval(0, 1)), stats.beta(2, 3), 0.4),
        (L.Entropy(stats.norm), [1e-5, 2e-5, 6e-5], 3e-5),
        (L.Entropy(lambda t: stats.uniform(0, t), L.Interval(0)), np.arange(1, 200) / 7, 199 / 7),
        (L.Predictive(L.Linear(9, 1), stats.norm), stats.norm(), stats.norm(0, 2**0.5).ppf(0.9)),
        (L.Predictive(L.Absolute(), stats.poisson, L.Interval(0)), stats.gamma(3.3), 3),
        (L.Predictive(L.Linex(1), stats.norm), stats.norm(), 1),
        (L.Predictive(L.Absolute(), lambda t: stats.expon(0, t)), [1e15, 1, 1], np.log(4)),
        (L.Predictive(L.ZeroOne(L.Interval(0)), stats.norm), [[-1, -1], [0.5, 2]], [1, 0]),
        (L.Predictive(L.LocationInvariant(np.square), stats.norm), stats.gamma(3), 3),
    ],
)
def test_known_actions_of_integrated_losses(loss, belief, exact):
    assert_allclose(bayes_action(loss, belief), exact, rtol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        L.Entropy(stats.laplace),  # its kink defeats a fixed rule
        L.Entropy(stats.cauchy),
        L.Predictive(L.Semilog(), lambda t: stats.gamma(3, scale=t)),
        L.Predictive(L.Linear(np.sqrt, 1), lambda t: stats.gamma(3, scale=t)),
        L.Predictive(L.LocationInvariant(lambda e: np.hypot(e, 1)), lambda t: stats.norm(t, 5)),
    ],
)
def test_integrated_losses_against_direct_minimisation(loss):
    draws, weights = DRAWS[:7, 0], WEIGHTS[:7]
    found = search(lambda a: np.average(loss(draws, a), weights=weights))
    assert_allclose(bayes_action(loss, draws, weights=weights), found.x, rtol=2e-6)


def test_tests_take_the_smaller_expected_cost():
    belief, null = stats.norm([0, 1, 2]), L.Interval(high=0)
    loss, chance = L.ZeroOne(null, k1=19), belief.cdf(0)
    assert_allclose(expected_loss(loss, belief, [[0], [1]]), [1 - chance, 19 * chance], rtol=1e-9)
    assert_array_equal(bayes_action(loss, belief), [0, 0, 1])
    assert bayes_action(L.ZeroOne(null, np.abs, np.abs), [-1, -1, 3]) == 1
    assert bayes_action(L.ZeroOne(null), [-1, -1, 3]) == 0
    assert bayes_action(L.ZeroOne(null, k0=1, k1=9), [-1] * 11 + [1] * 99) == 0  # a tie
    assert_allclose(expected_loss(L.ZeroOne(lambda t: t < 0), belief, 1), chance, rtol=1e-6)


def test_narrow_and_distant_sets_are_not_missed():
    belief, ends = stats.norm(), np.array([[0.3, 0.3001], [-np.inf, 1], [-7, 7]])
    outside = belief.cdf(ends[:, 0]) + belief.sf(ends[:, 1])
    assert_allclose(expected_loss(L.ConfidenceSet(), belief, ends), outside, rtol=1e-8)
    narrow = L.ZeroOne(L.Interval(0.3, 0.3001))
    assert_allclose(expected_loss(narrow, belief, 1), 1 - outside[0], rtol=1e-8)
    assert expected_loss(L.ConfidenceSet(np.isin), [1, 2, 3, 4], [2, 9]) == 0.75


def test_a_grid_of_actions_gives_a_curve():
    grid = np.array([[1.0], [2.0]])
    expected = L.Semilog()(DRAWS[:, None], grid).mean(0)
    assert_allclose(expected_loss(L.Semilog(), DRAWS, grid), expected)


@pytest.mark.parametrize(
    ("loss", "belief", "options", "error", "message"),
    [
        (L.ConfidenceSet(), DRAWS, {}, ValueError, "ConfidenceSet has no Bayes action"),
        (L.EigenvalueRatio(), MATRICES, {}, ValueError, "EigenvalueRatio has no Bayes action"),
        ("squared", DRAWS, {}, TypeError, "loss must be an object"),
        (L.Semilog(), [[1, 2], [0, 3]], {"axis": 1}, ValueError, r"belief\[1, 0\] is 0"),
        (L.Semilog(), stats.norm(9), {}, ValueError, r"support.. must lie in \(0, inf"),
        (L.Semilog(), stats.poisson(9), {}, ValueError, r"support.. must lie in \(0, inf"),
        (L.Squared(), stats.norm(0, -1), {}, ValueError, "valid parameters"),
        (L.Squared(), stats.gamma, {}, TypeError, "must be frozen"),
        (L.Squared(), stats.norm(), {"weights": [1]}, ValueError, "describe draws"),
        (L.Squared(), [], {}, ValueError, "no draws"),
        (L.Squared(), 1.0, {}, ValueError, "axis of draws"),
        (L.Squared(), [1, 2], {"axis": 1}, ValueError, "belief: axis 1"),
        (L.Squared(), [1, 2], {"weights": [0, 0]}, ValueError, "not all be 0"),
        (L.Squared(), [1, 2], {"weights": [1, -1]}, ValueError, r"weights\[1\]"),
        (L.Stein(), -MATRICES, {}, ValueError, r"positive definite, but belief\[0\]"),
        (L.Absolute(), stats.multivariate_normal([0, 0]), {}, TypeError, "Pass draws"),
    ],
)
def test_refusals(loss, belief, options, error, message):
    with pytest.raises(error, match=message):
        bayes_action(loss, belief, **options)


def test_labels_in_another_order_are_not_paired():
    draws = pd.DataFrame(DRAWS, columns=list("abc"))
    means = draws.mean()
    assert_allclose(expected_loss(L.Squared(), draws.T, means, axis=1), DRAWS.var(0))
    for call in (
        lambda: L.Squared()(draws, means[::-1]),
        lambda: L.Quadratic(np.eye(3))(means, means[::-1]),
        lambda: expected_loss(L.Squared(), draws, means[::-1]),
        lambda: bayes_action(L.Squared(), draws, weights=draws["a"][::-1]),
        lambda: l_measure(draws, means[::-1]),
    ):
        with pytest.raises(ValueError, match=r"labels of .* disagree"):
            call()


def test_least_values():
    x, mean, variance = np.array([1, 2, 3]), DRAWS.mean(0), DRAWS.var(0)
    balanced = L.Balanced(x, 0.3)
    least = expected_loss(balanced, DRAWS, bayes_action(balanced, DRAWS))
    assert_allclose(least, np.sum(0.3 * 0.7 * (x - mean) ** 2 + 0.7 * variance))
    result = l_measure(DRAWS, x, k=3)
    assert_allclose([result.fit, result.penalty], [0.75 * np.sum((mean - x) ** 2), variance.sum()])
    assert_allclose(result.action, 0.25 * mean + 0.75 * x)
    assert_allclose(l_measure(stats.poisson([1, 2, 5]), x).value, 8 + 2)


@pytest.mark.parametrize("shift", [None, "zeros", "all"])
def test_deviance_criterion_against_direct_minimisation(shift):
    x, deviance = [0, 4, 7], L.Deviance("poisson", 2, shift)

    def least(k):
        return sum(
            search(lambda a, j=j: deviance(COUNTS[:, j], a).mean() + k * deviance(x[j], a)).fun
            for j in range(3)
        )

    result = deviance_criterion(COUNTS.T, x, deviance, k=2, axis=1)
    assert_allclose([result.value, result.penalty], [least(2), least(0)], rtol=1e-9)


def noisy(truth, rng):
    return rng.normal(truth)


def test_risk_and_its_standard_error():
    result = risk(L.Squared(), np.array([0, 3]), lambda x: x / 2, noisy, n_trials=4000)
    assert np.all(abs(result.value - [0.25, 2.5]) < 3 * result.standard_error)
    assert_allclose(result.standard_error, np.sqrt(np.array([1 / 8, 19 / 8]) / 4000), rtol=0.1)
    same, again, other = (risk(L.Squared(), 0, abs, noisy, n_trials=5, rng=s) for s in (1, 1, 2))
    assert same.value == again.value != other.value


def test_error_rates_and_coverage():
    test = L.ZeroOne(L.Interval(0, 0, True, True))
    rates = risk(test, np.array([0, 1]), lambda x: x > 1.645, noisy, n_trials=3000)
    assert np.all(abs(rates.value - [0.05, stats.norm.cdf(0.645)]) < 3 * rates.standard_error)
    missed = risk(L.ConfidenceSet(), 2, lambda x: (x - 1.645, x + 1.645), noisy, n_trials=3000)
    assert abs(missed.value - 0.1) < 3 * missed.standard_error


def test_risk_names_a_failed_trial_and_keeps_infinity():
    with pytest.raises(ValueError, match=r"(?s)action is nan.*trial 0"):
        risk(L.Squared(), 0, lambda x: np.nan, noisy)
    with pytest.raises(ValueError, match="n_trials"):
        risk(L.Squared(), 0, abs, noisy, n_trials=1)
    result = risk(L.Poisson(), 1, float, lambda t, rng: rng.poisson(t), n_trials=20)
    assert result.value == result.standard_error == np.inf


@pytest.mark.parametrize("family", [stats.expon, stats.poisson])
@pytest.mark.parametrize("inner", [L.Squared(), L.WeightedSquared(np.abs)])
def test_no_parameters_have_no_actions(family, inner):
    assert bayes_action(L.Predictive(inner, family), np.ones((6, 0))).shape == (0,)
    assert bayes_action(inner, family([])).shape == (0,)


def test_a_subclass_is_called_on_the_calling_thread(monkeypatch):
    class Own(L.Squared):
        def __call__(self, truth, action):
            seen.add(threading.get_ident())
            return 2 * super().__call__(truth, action)

    seen = set()
    monkeypatch.setattr("semilog.losses._base.count_parts", lambda cost: 1 + (cost > 0))
    assert_allclose(expected_loss(Own(), np.broadcast_to(1.0, (4000, 3000)), 0), 2)
    assert seen == {threading.get_ident()}


@pytest.mark.parametrize("costs", [np.uint8([200, 100]), (1.6e308, 0.8e308)])
@pytest.mark.parametrize("weights", [None, np.ones(5)])
def test_linear_costs_whose_sum_overflows_give_their_quantile(costs, weights):
    assert bayes_action(L.Linear(*costs), [1, 2, 3, 4, 5], weights=weights) == 4


@pytest.mark.parametrize("n", [6, 10, 12, 20, 25, 100, 300, 1000])
@pytest.mark.parametrize(("k0", "k1"), [(1, 1), (1, 3), (1, 4), (7, 3), (1, 2), (7, 18)])
def test_a_tie_goes_to_the_least_action_however_the_quantile_is_asked_for(n, k0, k1):
    draws, least = np.arange(1, n + 1), -(-n * k0 // (k0 + k1))
    assert bayes_action(L.Linear(k0, k1), draws) == least
    assert bayes_action(L.Linear(k0, k1), draws, weights=np.ones(n)) == least
    assert bayes_action(L.Linear(lambda t: k0 + 0 * t, k1), draws) == least
