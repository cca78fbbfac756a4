"""The error distributions beside scipy.stats.gamma, on a million values."""

from itertools import count

import numpy as np
import pytest
from scipy import stats

from semilog.stats import semilog_error, semilog_ratio

SIZE = 1_000_000
ROUNDS = count(1)  # shared, because the two families share their cached interpolants
FAMILIES = {
    "gamma": lambda kappa: stats.gamma(2 * kappa),  # about the same relative spread
    "ratio": lambda kappa: semilog_ratio(1, kappa),
    "error": lambda kappa: semilog_error(1, kappa),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kappa", [1, 200])
@pytest.mark.parametrize("method", ["rvs", "cdf", "ppf"])
def test_first_call(benchmark, method, kappa, family):
    """Each round has a new κ, so the time includes all set-up."""
    rng = np.random.default_rng(0)
    points = FAMILIES[family](kappa).rvs(SIZE, rng) if method == "cdf" else rng.random(SIZE)

    def setup():
        law = FAMILIES[family](kappa * (1 + 1e-9 * next(ROUNDS)))
        return (getattr(law, method), (SIZE, rng) if method == "rvs" else (points,)), {}

    benchmark.group = f"{method}, kappa={kappa}"
    result = benchmark.pedantic(lambda call, arguments: call(*arguments), setup=setup, rounds=5)
    assert np.isfinite(result).all()


@pytest.mark.parametrize("method", ["logpdf", "cdf", "ppf"])
def test_ten_thousand_shapes(benchmark, method):
    benchmark.group = "10,000 different kappas"
    arguments = (0.9, 1, np.geomspace(0.01, 1e8, 10_000))
    result = benchmark.pedantic(getattr(semilog_ratio, method), arguments, rounds=3)
    assert np.isfinite(result).all()
