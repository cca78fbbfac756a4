"""SciPy's newer distribution objects, such as ``stats.Normal``, seen as frozen distributions."""

from typing import Any

import numpy as np

from semilog.losses._base import Array


def as_frozen(distribution: Any) -> Any:
    """Adapt one of the newer objects, and leave anything else as it is."""
    if not hasattr(distribution, "icdf"):
        return distribution
    if isinstance(distribution, type):
        raise TypeError(
            f"Expected a distribution, but got the class {distribution.__name__}. "
            "Call it with its parameters."
        )
    # SciPy does not export the class, and both kinds have a pdf and a pmf.
    discrete = any(kind.__name__ == "DiscreteDistribution" for kind in type(distribution).__mro__)
    return (_Discrete if discrete else Variable)(distribution)


class Variable:
    """The methods of a frozen distribution that quadrature calls."""

    def __init__(self, variable: Any) -> None:
        self.variable, self.support, self.median = variable, variable.support, variable.median
        self.ppf, self.logpdf = variable.icdf, variable.logpdf

    def cdf(self, x: Array) -> Array:
        return self.variable.cdf(x)

    def sf(self, x: Array) -> Array:
        return self.variable.ccdf(x)

    def mean(self) -> Any:
        return self._moment(1, "raw")

    def var(self) -> Any:
        return self._moment(2, "central")

    def _moment(self, order: int, kind: str) -> Any:
        """NaN leaves it to our quadrature: SciPy's does not say when it has failed."""
        try:
            return self.variable.moment(order, kind, method="formula")
        except NotImplementedError:
            return np.nan


class _Discrete(Variable):
    """Its values are whole numbers, between which SciPy may interpolate the cdf."""

    def logpmf(self, x: Array) -> Array:
        return self.variable.logpmf(x)

    def cdf(self, x: Array) -> Array:
        return super().cdf(np.floor(x))

    def sf(self, x: Array) -> Array:
        return super().sf(np.floor(x))
