"""Losses: small immutable objects, called as ``loss(truth, action)``."""

from importlib import import_module
from typing import TYPE_CHECKING

from semilog.losses._base import ElementwiseLoss, Interval, Loss
from semilog.losses._smooth import (
    Linex,
    ModifiedSemilog,
    Poisson,
    Relative,
    ReverseEntropy,
    Semilog,
    SmoothLoss,
    Squared,
)

if TYPE_CHECKING:
    from semilog.losses._deviance import (
        Balanced,
        Deviance,
        DevianceCriterion,
        ExponentialFamily,
        LMeasure,
    )
    from semilog.losses._integrated import Entropy, Predictive
    from semilog.losses._multivariate import (
        CovarianceRelative,
        CovarianceSquared,
        EigenvalueRatio,
        Mahalanobis,
        NormalEntropy,
        Quadratic,
        Stein,
        Summed,
    )
    from semilog.losses._scalar import (
        Absolute,
        ConfidenceSet,
        Linear,
        LocationInvariant,
        LogQuadratic,
        ScaleEntropy,
        ScaleInvariant,
        ScaleSquared,
        WeightedSquared,
        ZeroOne,
    )

__all__ = [
    "Absolute",
    "Balanced",
    "ConfidenceSet",
    "CovarianceRelative",
    "CovarianceSquared",
    "Deviance",
    "DevianceCriterion",
    "EigenvalueRatio",
    "ElementwiseLoss",
    "Entropy",
    "ExponentialFamily",
    "Interval",
    "LMeasure",
    "Linear",
    "Linex",
    "LocationInvariant",
    "LogQuadratic",
    "Loss",
    "Mahalanobis",
    "ModifiedSemilog",
    "NormalEntropy",
    "Poisson",
    "Predictive",
    "Quadratic",
    "Relative",
    "ReverseEntropy",
    "ScaleEntropy",
    "ScaleInvariant",
    "ScaleSquared",
    "Semilog",
    "SmoothLoss",
    "Squared",
    "Stein",
    "Summed",
    "WeightedSquared",
    "ZeroOne",
]


def __getattr__(name: str) -> object:
    """Build the losses that `solve` does not take on first use, to keep `import semilog` quick."""
    if name in __all__:
        for part in "_scalar", "_deviance", "_multivariate", "_integrated":
            if found := vars(import_module(f"{__name__}.{part}")).get(name):
                return globals().setdefault(name, found)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
