"""A numerical Bayes action is a minimum, and where there is none there is no action."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from semilog import losses as L
from semilog.decision import bayes_action, deviance_criterion, expected_loss

FEW = np.array([1.0, 2, 4])
MANY = np.random.default_rng(0).gamma(4, 0.5, (1000, 70))
DRAWS = {"few": FEW, "one": [3.0], "wide": FEW * 1e5, "narrow": 1 + FEW * 1e-7, "many": MANY}
LOCATION = {
    "underflow": np.exp,
    "underflow on the left": lambda e: np.exp(-e),
    "rounding": lambda e: 1 + np.exp(e),
    "cancellation": lambda e: 1 + np.tanh(e),
    "softplus": lambda e: np.logaddexp(0, e),
    "noise": lambda e: np.logaddexp(0, e) - e,
    "scaled": lambda e: 1e9 * (1 + np.tanh(e)),
    "faint": lambda e: 1 + np.exp(e - 25),
    "logistic": special.expit,
    "normal tail": special.ndtr,
    "power tail": np.arctan,
    "two tails": lambda e: np.exp(-(e**2)),
    "two power tails": lambda e: 1 + 1 / (1 + e**2),
    "hyperbola": lambda e: np.hypot(1, e) - e,
    "line": np.negative,
    "overflow": lambda e: -np.exp(e),
    "cubic": lambda e: e**2 + 0.01 * e**3,
    "quartic": lambda e: e**2 - 1e-4 * e**4,
    "dip": lambda e: (0.1 + e**2) * np.exp(-(e**2) / 100),
    "pole at a draw": lambda e: np.log(abs(e)),
    "pole": lambda e: -1 / abs(e - np.pi / 10),
    "slow pole": lambda e: np.log(abs(e - np.pi / 10)),
}
SCALE = {
    "reciprocal": np.reciprocal,
    "identity": np.positive,
    "logarithm": np.log,
    "slow": lambda r: r**0.01,
    "bounded": lambda r: r / (1 + r),
    "raised": lambda r: 5 + r**2,
    "underflow": lambda r: np.exp(-r),
    "dip": lambda r: (0.1 + np.log(r) ** 2) / (1 + r),
}
HOPELESS = {name: L.LocationInvariant(g) for name, g in LOCATION.items()}
HOPELESS |= {f"ratio, {name}": L.ScaleInvariant(g) for name, g in SCALE.items()}


class Own(L.Loss):
    """A loss of the user's on any domain."""

    def __init__(self, function, domain):
        self.function, self.action_domain = function, domain

    def __call__(self, truth, action):
        return self.function(np.asarray(truth), np.asarray(action))


@pytest.mark.parametrize("draws", DRAWS)
@pytest.mark.parametrize("name", HOPELESS)
def test_no_minimum_no_action_from_draws(name, draws):
    with pytest.raises(ValueError, match="no Bayes action"):
        bayes_action(HOPELESS[name], DRAWS[draws])


@pytest.mark.parametrize(
    ("loss", "belief"),
    [
        *((HOPELESS[name], stats.norm()) for name in ["underflow", "rounding", "overflow", "dip"]),
        (HOPELESS["power tail"], stats.uniform()),
        (HOPELESS["logistic"], stats.poisson(3)),
        (HOPELESS["ratio, reciprocal"], stats.gamma(3)),
        (HOPELESS["ratio, bounded"], stats.Uniform(a=1, b=2)),
        (L.LocationInvariant(lambda e: np.maximum(e, 0)), stats.norm()),
        (L.LocationInvariant(lambda e: 1.0 * (e > 0)), stats.expon()),
        (L.LocationInvariant(lambda e: 1.0 * (e > 0)), stats.t(5)),
        (L.Predictive(HOPELESS["underflow"], stats.norm), FEW),
        (L.Predictive(L.LocationInvariant(lambda e: np.maximum(e, 0)), stats.norm), FEW),
        (L.Linear(np.zeros_like, 1), stats.norm()),
        (L.Linear(1, np.zeros_like), stats.expon()),
        (L.Predictive(L.Linear(np.zeros_like, 1), stats.norm), FEW),
    ],
)
def test_no_minimum_no_action_from_distributions(loss, belief):
    with pytest.raises(ValueError, match=r"no Bayes action|no minimum|is infinite|cannot resolve"):
        bayes_action(loss, belief)


@pytest.mark.parametrize(
    "function", [lambda t, a: (t - a) ** 2, lambda t, a: -t * a, lambda t, a: t * (2 - a) ** 2]
)
def test_an_end_of_the_domain_serves_only_if_it_is_closed(function):
    for low in -np.inf, 0:
        assert bayes_action(Own(function, L.Interval(low, 2, high_closed=True)), FEW) == 2
        with pytest.raises(ValueError, match="no Bayes action"):
            bayes_action(Own(function, L.Interval(low, 2)), FEW)


def test_a_loss_that_falls_without_bound_at_an_end():
    for closed in False, True:
        with pytest.raises(ValueError, match="no Bayes action"):
            bayes_action(Own(lambda t, a: t * np.log(1 - a), L.Interval(0, 1, True, closed)), FEW)


def test_the_error_names_the_parameter():
    loss = Own(lambda t, a: (t - a) ** 2, L.Interval(0))
    with pytest.raises(ValueError, match=r"belief\[1\].*minimum in \(0, inf\)"):
        bayes_action(loss, [[1, -1], [2, -2]])


@pytest.mark.parametrize("draws", DRAWS)
@pytest.mark.parametrize(
    ("loss", "least"),
    [
        (L.LocationInvariant(lambda e: np.maximum(e, 0)), 0),
        (L.LocationInvariant(lambda e: 1 + np.maximum(-e - 3, 0) ** 2), 1),
        (L.LocationInvariant(lambda e: np.expm1(np.maximum(e, 0))), 0),
        (L.LocationInvariant(lambda e: 1.0 * (e > 0)), 0),
        (L.LocationInvariant(lambda e: np.where(e > 0, np.inf, 0)), 0),
        (L.LocationInvariant(lambda e: np.maximum(abs(e) - 1e6, 0)), 0),
        (L.LocationInvariant(np.ones_like), 1),
        (L.ScaleInvariant(lambda r: np.maximum(r - 1, 0)), 0),
    ],
)
def test_a_level_stretch_that_is_truly_least_gives_one_of_its_points(loss, least, draws):
    belief = DRAWS[draws]
    assert_allclose(expected_loss(loss, belief, bayes_action(loss, belief)), least, atol=1e-12)


@pytest.mark.parametrize(
    ("g", "belief", "exact"),
    [
        (lambda e: (e - 1e9) ** 2, FEW, 7 / 3 - 1e9),
        (lambda e: np.minimum(1 + e**2, (e / 1000 - 1) ** 2 + 0.5 * (e < 10)), [0.0], -1000),
        (lambda e: np.sqrt(abs(e)), FEW, 2),
        (lambda e: -np.exp(-(e**2)), [0, 1e5, 1e5 + 0.5, 3e5], 1e5 + 0.25),
        (lambda e: e**2 * np.exp(-(e**2)), [3.0], 3),
        (lambda e: e**2 / 2 - np.maximum(abs(e) - 1, 0) ** 2 / 2, FEW, 2),
        (np.vectorize(math.cosh), [1, 3], 2),  # it raises OverflowError far out
        (np.cosh, 5 + FEW * 1e-9, 5),
        (np.cosh, stats.norm([1, 2]), [1, 2]),
    ],
)
def test_awkward_minima_are_kept(g, belief, exact):
    assert_allclose(bayes_action(L.LocationInvariant(g), belief), exact, rtol=1e-6)


def test_a_one_sided_loss_has_a_minimum_under_a_bounded_belief():
    for loss in L.LocationInvariant(lambda e: np.maximum(e, 0)), L.Linear(1, np.zeros_like):
        assert bayes_action(loss, stats.uniform()) > 1 - 1e-6


def pulled(parent):
    """A subclass whose call adds a pull towards 1, so that its parent's action is wrong for it."""

    class Pulled(parent):
        def __call__(self, truth, action):
            return super().__call__(truth, action) + 3 * abs(np.subtract(action, 1)) ** 2

    return Pulled


FAMILY = np.exp, np.log, L.Interval(0)


@pytest.mark.parametrize(
    "loss",
    [
        *(pulled(kind)() for kind in (L.Squared, L.Semilog, L.Poisson, L.Linex, L.Absolute)),
        *(pulled(kind)() for kind in (L.LogQuadratic, L.ScaleSquared, L.Deviance)),
        pulled(L.LocationInvariant)(np.square),
        pulled(L.Entropy)(stats.norm),
        pulled(L.Predictive)(L.Squared(), stats.norm),
        L.Predictive(pulled(L.Squared)(), stats.norm),
        L.Deviance(pulled(L.ExponentialFamily)(*FAMILY)),
        L.Summed(pulled(L.Squared)()),
        L.DevianceCriterion([3], pulled(L.Deviance)("poisson")),
        L.DevianceCriterion([3], pulled(L.ExponentialFamily)(*FAMILY)),
    ],
    ids=lambda loss: type(loss).__mro__[type(loss).__name__ == "Pulled"].__name__,
)
def test_a_subclass_is_judged_by_its_own_call(loss):
    draws = FEW[:, None]
    found = optimize.minimize_scalar(
        lambda a: loss(draws, [a]).mean(), bounds=(0.1, 5), options={"xatol": 1e-9}
    )
    assert_allclose(bayes_action(loss, draws), found.x, rtol=1e-6)
    assert_allclose(expected_loss(loss, draws, [found.x]), found.fun)


def test_wrappers_and_distributions_call_a_subclass():
    squared, family = pulled(L.Squared)(), pulled(L.ExponentialFamily)(*FAMILY)
    assert_allclose(bayes_action(squared, stats.norm(5)), 2, rtol=1e-6)
    assert_allclose(expected_loss(squared, stats.norm(5), 2), 13)
    assert_allclose(L.Predictive(squared, stats.norm)(5, 2), 13)
    assert_allclose(L.Deviance(family, 3)(2, 2), 18)
    # (3 - a)² + 3 (a - 1)² is least at 1.5, and the replicates add their variance.
    result = deviance_criterion([[2], [4]], [3], pulled(L.Deviance)())
    assert_allclose([result.value, result.action[0]], [7, 1.5], rtol=1e-6)


def test_a_subclass_of_a_vector_loss_has_no_closed_form():
    class Doubled(L.Quadratic):
        def __call__(self, truth, action):
            return 2 * super().__call__(truth, action)

    assert_allclose(expected_loss(Doubled(np.eye(2)), [[0, 0], [2, 2]], [1, 1]), 4)
    with pytest.raises(TypeError, match="Doubled has no known Bayes action"):
        bayes_action(Doubled(np.eye(2)), [[0, 0], [2, 2]])


def test_a_subclass_that_keeps_the_call_keeps_the_closed_form():
    @dataclass(frozen=True)
    class Noted(L.Stein):
        note: str = ""

    assert_allclose(bayes_action(Noted(), [np.eye(2), 3 * np.eye(2)]), 2 * np.eye(2))


@pytest.mark.parametrize(
    "ends", [(0, 0), (1, 1, True, False), (1, 1, False, True), (np.inf, np.inf, True, True)]
)
def test_an_empty_interval_is_refused(ends):
    with pytest.raises(ValueError, match=r"is empty.*(low_closed=True, high_closed=True|Widen)"):
        L.Interval(*ends)


def test_a_point_null():
    test = L.ZeroOne(L.Interval(0, 0, low_closed=True, high_closed=True))
    assert bayes_action(test, 9 * [0] + [1]) == 0
    assert bayes_action(test, stats.poisson([0.1, 3])).tolist() == [0, 1]
