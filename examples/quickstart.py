"""Recover 200 positive coefficients from 20,000 sparse measurements with 10% noise."""

import numpy as np
from scipy import sparse

import semilog

rng = np.random.default_rng(0)
X = sparse.random_array((20_000, 200), density=0.1, format="csr", rng=rng)
truth = rng.uniform(0.5, 5, 200)
y = (X @ truth) * rng.lognormal(sigma=0.1, size=20_000)

result = semilog.solve(X, y)

print(result)
print(f"\nMedian relative error of theta: {np.median(abs(result.theta / truth - 1)):.1%}")
