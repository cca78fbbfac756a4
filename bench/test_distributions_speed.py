"""The error distributions and the likelihood beside a gamma law of about the same spread."""

from itertools import count

import numpy as np
import pytest
from scipy.stats import gamma

from semilog.stats import log_likelihood, semilog_error, simulate

RNG = np.random.default_rng(0)
ROUNDS = count(1)
#: The number of values, and whether each has its own κ.
SIZES = {"1": (1, False), "1e6": (10**6, False), "1e6 kappas": (10**6, True)}


def calls(n, kappa, c):
    """Each task, as ours and as gamma's."""
    y, q, mu = RNG.lognormal(0, 0.1, n), RNG.random(n), np.ones(n)
    X, shape, scale = mu[:, None], 2 * kappa, 0.5 / kappa
    return {
        "logpdf": (
            lambda: semilog_error.logpdf(y, c(), kappa),
            lambda: gamma.logpdf(y, shape, scale=scale),
        ),
        "cdf": (lambda: semilog_error.cdf(y, c(), kappa), lambda: gamma.cdf(y, shape, scale=scale)),
        "ppf": (lambda: semilog_error.ppf(q, c(), kappa), lambda: gamma.ppf(q, shape, scale=scale)),
        "log_likelihood": (
            lambda: log_likelihood(y, mu, c=c(), weights=kappa),
            lambda: gamma.logpdf(y, shape, scale=scale * mu).sum(),
        ),
        "simulate": (
            lambda: simulate(X, [1], c=c(), weights=kappa, rng=RNG),
            lambda: gamma.rvs(shape, scale=X @ [1] * scale, random_state=RNG),
        ),
    }


@pytest.mark.parametrize("who", ["semilog", "semilog, new shapes", "gamma"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("task", calls(1, 1, None))
def test_against_gamma(benchmark, task, size, who):
    """With new shapes, each round has its own c, and so builds its tables."""
    n, many = SIZES[size]
    c = (lambda: 1 + 1e-9 * next(ROUNDS)) if "new" in who else (lambda: 1)
    call = calls(n, RNG.uniform(10, 100, n) if many else 50, c)[task][who == "gamma"]
    benchmark.group = f"{task}, {size}"
    result = benchmark.pedantic(call, rounds=3 if n > 1 else 101, warmup_rounds=1)
    assert np.isfinite(result).all()
