"""Losses: small immutable objects, called as ``loss(truth, action)``."""

from semilog.losses._base import Interval, Loss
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

__all__ = [
    "Interval",
    "Linex",
    "Loss",
    "ModifiedSemilog",
    "Poisson",
    "Relative",
    "ReverseEntropy",
    "Semilog",
    "SmoothLoss",
    "Squared",
]
