"""Decisions under the error models, whose moments exist only below the order kappa * c."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import wrightomega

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


@pytest.mark.parametrize("c", [0.001, 1, 2, 1000])
def test_barely_finite_moments(c):
    kappa = 1.00001 / c
    error, ratio = semilog_error(c, kappa), semilog_ratio(c, kappa)

    def integral(power, logs):
        """That of ζ^power log(ζ)^logs, times the unnormalised density, over u = log ζ."""
        edges = [-1e7, -1e6, -1e5, -1e4, -1e3, -100, -20, -5, 0, 5, 20]
        return sum(
            quad(lambda u: u**logs * np.exp((kappa * (c - np.exp(u)) + power) * u), *ends)[0]
            for ends in pairwise(edges)
        )

    m, q = integral(-1, 0) / integral(0, 0), integral(-1, 1) / integral(-1, 0)
    for loss in L.Squared(), L.WeightedSquared(np.ones_like):
        assert_allclose(bayes_action(loss, error), m)
    assert_allclose(bayes_action(L.Semilog(), ratio), 1 / (m * wrightomega(1 - q - np.log(m))))
    assert_allclose(expected_loss(L.Poisson(), error, 1), -q * m - m + 1)
    nearer = semilog_error(c, (1 + 1e-10) / c)
    assert bayes_action(L.Squared(), nearer) == nearer.mean()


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
