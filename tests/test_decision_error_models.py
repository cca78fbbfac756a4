"""Decisions under the error models, whose moments exist only below the order kappa * c."""

import pytest
from numpy.testing import assert_allclose

from semilog import losses as L
from semilog.decision import InfiniteMomentError, bayes_action, expected_loss
from semilog.stats import semilog_error, semilog_ratio


@pytest.mark.parametrize(("c", "kappa"), [(1, 1), (2, 1), (1, 0.3), (2, 40), (1, 1e6)])
def test_each_loss_recovers_the_scale_of_its_own_error_model(c, kappa):
    loss = L.Semilog() if c == 1 else L.ModifiedSemilog()
    assert_allclose(bayes_action(loss, semilog_error(c, kappa, scale=7)), 7, rtol=1e-9)


def test_known_moments():
    assert_allclose(bayes_action(L.Squared(), semilog_error(2, 1)), 1.13907013143108)
    assert_allclose(bayes_action(L.ReverseEntropy(), semilog_ratio(2, 1)), 1 / 1.13907013143108)
    assert_allclose(bayes_action(L.Absolute(), semilog_ratio(1, 1)), 0.739669830951380)
    barely_finite = semilog_error(1, 1.001)
    assert_allclose(bayes_action(L.WeightedSquared(1), barely_finite), barely_finite.mean())


@pytest.mark.parametrize(
    ("loss", "belief"),
    [
        (L.Squared(), semilog_error(1, 1)),
        (L.Poisson(), semilog_error(2, 0.5)),
        (L.WeightedSquared(1), semilog_error(1, 1)),
        (L.ScaleSquared(), semilog_error(2, 1)),
        (L.Linex(1e-6), semilog_error(1, 1e4)),
        (L.WeightedSquared(lambda t: t**49), semilog_error(1, 50)),
        (L.Semilog(), semilog_ratio(1, 1)),
        (L.Relative(), semilog_ratio(1, 2)),
        (L.ReverseEntropy(), semilog_ratio(2, 0.1)),
    ],
)
def test_infinite_moments_give_no_number(loss, belief):
    with pytest.raises(InfiniteMomentError):
        bayes_action(loss, belief)
    with pytest.raises(InfiniteMomentError):
        expected_loss(loss, belief, 1)
