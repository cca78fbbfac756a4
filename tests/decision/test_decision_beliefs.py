"""Beliefs as other libraries hand them over: draws by chain, and SciPy's newer distributions."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

from semilog import losses as L
from semilog.decision import (
    InfiniteMomentError,
    bayes_action,
    deviance_criterion,
    expected_loss,
    l_measure,
)

RNG = np.random.default_rng(0)
DRAWS, WEIGHTS = RNG.gamma(4, size=(3, 20, 3)), RNG.random((3, 20))
FLAT = DRAWS.reshape(60, 3)
COORDS = {"chain": [0, 1, 2], "draw": range(20), "school": list("abc")}
LABELLED = xr.DataArray(DRAWS, COORDS, list(COORDS), "theta").assign_coords(
    town=("school", [7, 8, 9])
)
DATA = xr.DataArray([1.0, 5, 9], {"school": list("abc")})
LOSSES = [L.Semilog(), L.Linear(1, 3), L.LocationInvariant(np.cosh), L.Quadratic(np.eye(3))]


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_several_axes_of_draws(loss):
    right = bayes_action(loss, FLAT, weights=WEIGHTS.ravel())
    least = expected_loss(loss, FLAT, right, weights=WEIGHTS.ravel())
    for draws, axis, weights in [
        (DRAWS, (0, 1), WEIGHTS),
        (DRAWS, (1, 0), WEIGHTS.T),
        (DRAWS.transpose(0, 2, 1), (0, -1), WEIGHTS),
    ]:
        assert_allclose(bayes_action(loss, draws, axis=axis, weights=weights), right, rtol=1e-6)
        assert_allclose(expected_loss(loss, draws, right, axis=axis, weights=weights), least)


def test_a_frame_whose_every_entry_is_a_draw():
    assert_allclose(bayes_action(L.Squared(), pd.DataFrame(FLAT), axis=(0, 1)), FLAT.mean())


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize(
    ("draws", "axis"),
    [
        (LABELLED, None),
        (LABELLED.transpose("school", "draw", "chain"), None),
        (LABELLED.stack(sample=["chain", "draw"]), None),
        (LABELLED.rename(chain="run", draw="step"), ("run", "step")),
        (LABELLED, (0, "draw")),
        (LABELLED.chunk(chain=1), None),
    ],
    ids=range(6),
)
def test_labelled_draws_keep_their_other_labels(loss, draws, axis):
    action = bayes_action(loss, draws, axis=axis)
    xr.testing.assert_allclose(
        action, LABELLED[0, 0].copy(data=bayes_action(loss, FLAT)).drop_vars(["chain", "draw"])
    )
    value = expected_loss(loss, draws, action[::-1], axis=axis)
    assert (action.name, value.dims) == ("theta", () if loss.truth_ndim else ("school",))
    assert_allclose(value, expected_loss(loss, FLAT, action.values))


def test_which_dimensions_are_draws():
    def left(draws, **options):
        return bayes_action(L.Squared(), draws, **options).dims

    assert left(LABELLED, axis="draw") == ("chain", "school")
    assert left(LABELLED.rename(school="sample")) == ("sample",)
    assert left(LABELLED.sel(chain=0).T) == ("school",)
    assert left(LABELLED.variable) == ("school",)
    assert left(xr.DataArray(DRAWS)) == ("dim_1", "dim_2")


def test_labelled_weights_are_matched():
    weights = LABELLED[..., 0].copy(data=WEIGHTS)
    right = np.average(FLAT, 0, WEIGHTS.ravel())
    for given in WEIGHTS, weights, weights[::-1].T:
        assert_allclose(bayes_action(L.Squared(), LABELLED, weights=given), right)
    by_chain = xr.DataArray([0, 0, 1], dims="chain")
    assert_allclose(bayes_action(L.Squared(), LABELLED, weights=by_chain), DRAWS[2].mean(0))


def test_actions_broadcast_by_name():
    grid = xr.DataArray([1.0, 2, 3], {"guess": [1, 2, 3]})  # as long as "school", yet apart
    right = ((LABELLED - grid) ** 2).mean(["chain", "draw"]).T
    xr.testing.assert_allclose(expected_loss(L.Squared(), LABELLED, grid), right)
    assert_allclose(expected_loss(L.Squared(), LABELLED, grid.values[:, None]), right)
    ends = xr.DataArray([[0, 0, 0], [3, 4, 5]], {"hdi": ["lower", "higher"], "school": list("abc")})
    missed = expected_loss(L.ConfidenceSet(), LABELLED, ends)
    assert missed.dims == ("school",)
    assert_allclose(missed, np.greater(FLAT, [3, 4, 5]).mean(0))


def test_criteria_of_labelled_replicates():
    for criterion, *family in (l_measure,), (deviance_criterion, "gamma"):
        right = criterion(FLAT, DATA.values, *family)
        assert_allclose(criterion(DRAWS, DATA.values, *family, axis=(0, 1)).value, right.value)
        result = criterion(LABELLED.T, DATA[::-1], *family)
        assert_allclose([result.value, result.fit], [right.value, right.fit])
        assert_allclose(result.action.sel(school=list("abc")), right.action)


@pytest.mark.parametrize(
    ("draws", "options", "error", "message"),
    [
        (DRAWS, {"axis": "chain"}, TypeError, "Names need draws in an xarray"),
        (DRAWS, {"axis": (0, 0)}, ValueError, "repeated axis"),
        (DRAWS, {"axis": ()}, ValueError, "needs an axis of draws"),
        (DRAWS, {"axis": (0, 1), "weights": WEIGHTS.T}, ValueError, r"shape \(3, 20\)"),
        (np.where(DRAWS[1, 7, 2] == DRAWS, 0, DRAWS), {"axis": (1, 0)}, ValueError, r"\[1, 7, 2\]"),
        (LABELLED, {"axis": "step"}, ValueError, "'step' is not among the dimensions"),
        (LABELLED, {"weights": LABELLED}, ValueError, "weights has the dimension 'school'"),
        (LABELLED, {"weights": LABELLED[:2, :, 0]}, ValueError, "weights lacks 2"),
        (LABELLED, {"action": DATA.assign_coords(school=list("abz"))}, ValueError, "lacks 'c'"),
        (LABELLED, {"action": xr.DataArray([1], dims="school")}, ValueError, "size 3 in belief"),
        (LABELLED, {"action": LABELLED[0]}, ValueError, "action has the dimension 'draw'"),
        (LABELLED, {"action": DATA.to_series()[::-1]}, ValueError, "another order"),
        (pd.DataFrame(FLAT, columns=list("cba")), {"action": DATA}, ValueError, "another order"),
        (LABELLED.to_dataset(), {}, TypeError, r"belief\['theta'\]"),
        (stats.Normal, {}, TypeError, "Call it with its parameters"),
        (stats.Normal(), {}, ValueError, "support.. must lie in"),
        (stats.Uniform(a=2, b=1), {}, ValueError, "valid parameters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(draws, options, error, message):
    with pytest.raises(error, match=message):
        expected_loss(L.Semilog(), draws, **{"action": 1} | options)


Gamma = stats.make_distribution(stats.gamma)
TWINS = [
    (stats.Uniform(a=1, b=[2, 5]), stats.uniform(1, [1, 4])),
    (2 * Gamma(a=4) + 1, stats.gamma(4, 1, 2)),
    (1 / Gamma(a=6), stats.invgamma(6)),
    (stats.exp(stats.Normal(mu=0, sigma=0.5)), stats.lognorm(0.5)),
    (stats.truncate(stats.Normal(), 0.5, 2), stats.truncnorm(0.5, 2)),
    (stats.abs(stats.Normal()) + 1, stats.halfnorm(1)),
]
needs_discrete = pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs SciPy 1.16")


@pytest.mark.parametrize(("new", "frozen"), TWINS, ids=range(len(TWINS)))
def test_newer_distributions_agree_with_frozen_ones(new, frozen):
    for loss in L.Squared(), L.Semilog(), L.Linear(1, 3), L.Linear(np.sqrt, 1), L.Linex(-1):
        action = bayes_action(loss, frozen)
        assert_allclose(bayes_action(loss, new), action, rtol=1e-7)
        assert_allclose(expected_loss(loss, new, action), expected_loss(loss, frozen, action))


def test_known_values_under_newer_distributions():
    normal = stats.Normal(mu=[1, 2], sigma=2)
    assert_allclose(bayes_action(L.Linex(1), normal), [3, 4])
    assert_allclose(bayes_action(L.LocationInvariant(np.square), normal), [1, 2], rtol=1e-6)
    assert_allclose(l_measure(normal, [1, 4]).value, 10)
    assert_allclose(bayes_action(L.Squared(), stats.exp(stats.Normal(sigma=5))), np.exp(12.5))
    with pytest.raises(InfiniteMomentError):
        bayes_action(L.Squared(), 1 / Gamma(a=1))


@needs_discrete
def test_newer_discrete_distributions():
    poisson = stats.make_distribution(stats.poisson)
    pairs = (stats.Binomial(n=9, p=0.3), stats.binom(9, 0.3)), (poisson(mu=3), stats.poisson(3))
    for new, frozen in pairs:
        for loss in L.Poisson(), L.Absolute(), L.Linex(1), L.ZeroOne(L.Interval(3, 3, True, True)):
            action = bayes_action(loss, frozen)
            assert_allclose(bayes_action(loss, new), action)
            assert_allclose(expected_loss(loss, new, action), expected_loss(loss, frozen, action))
    counts = L.Predictive(L.Absolute(), lambda t: stats.Binomial(n=9, p=t))
    assert bayes_action(counts, [0.3, 0.35]) == 3


def test_newer_distributions_as_families():
    def normal(t):
        return stats.Normal(mu=t, sigma=1)

    assert_allclose(L.Entropy(normal)(0, [1e-3, 2]), [5e-7, 2])
    assert_allclose(bayes_action(L.Entropy(normal), [1, 2, 6]), 3, rtol=1e-6)
    assert_allclose(L.Predictive(L.Squared(), normal)(0, 2), 5)
    quantile = bayes_action(L.Predictive(L.Linear(9, 1), normal), stats.Normal())
    assert_allclose(quantile, stats.norm(0, 2**0.5).ppf(0.9))


@pytest.mark.parametrize(
    "parts",
    [
        [stats.Uniform(a=1, b=2), stats.Uniform(a=5, b=7)],
        [Gamma(a=4), stats.exp(stats.Normal(mu=5, sigma=1e-3))],
    ],
    ids=["a gap", "a narrow distant mode"],
)
@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.99, 0.01]])
def test_a_mixture_averages_its_components(parts, shares):
    mixture = stats.Mixture(parts, weights=shares)
    for loss in (
        L.Squared(),
        L.Semilog(),
        L.Linex(-0.1),
        L.Linear(1, 3),
        L.ScaleInvariant(lambda r: r + 1 / r),
    ):
        grid = bayes_action(loss, mixture) * np.array([1, 0.999, 1.001])
        right = np.dot(shares, [expected_loss(loss, part, grid) for part in parts])
        assert_allclose(expected_loss(loss, mixture, grid), right)
        assert right.argmin() == 0


def test_an_integrated_loss_under_a_mixture():
    mixture = stats.Mixture([stats.Normal(), stats.Normal(mu=50, sigma=0.1)], weights=[0.9, 0.1])
    assert_allclose(bayes_action(L.Entropy(stats.norm), mixture), 5, rtol=1e-6)


def test_one_heavy_component_makes_a_moment_infinite():
    with pytest.raises(InfiniteMomentError):
        bayes_action(L.Squared(), stats.Mixture([stats.Normal(), 1 / Gamma(a=1)]))
