"""Bayes actions for 10,000 parameters from 4,000 draws each, and under one distribution."""

import numpy as np
import pytest
from scipy import stats

from semilog import losses as L
from semilog.decision import bayes_action

LOSSES = {
    "squared": L.Squared(),
    "semilog": L.Semilog(),
    "relative": L.Relative(),
    "log_quadratic": L.LogQuadratic(),
    "linex": L.Linex(0.1),
    "absolute": L.Absolute(),
    "linear_by_truth": L.Linear(np.sqrt, 2),
    "zero_one": L.ZeroOne(L.Interval(3.7)),
    "numerical": L.LocationInvariant(lambda e: np.sqrt(1 + e * e)),
}


@pytest.fixture(scope="module")
def draws():
    return np.random.default_rng(0).gamma(4, size=(4_000, 10_000))


@pytest.mark.parametrize("name", LOSSES)
def test_draws(benchmark, draws, name):
    benchmark.group = "4,000 draws of 10,000 parameters"
    action = benchmark.pedantic(bayes_action, (LOSSES[name], draws), rounds=1)
    np.testing.assert_allclose(action[-1], bayes_action(LOSSES[name], draws[:, -1]), rtol=1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_distribution(benchmark, name):
    benchmark.group = "one gamma distribution"
    action = benchmark.pedantic(bayes_action, (LOSSES[name], stats.gamma(4)), rounds=3)
    assert 0 <= action < 5
