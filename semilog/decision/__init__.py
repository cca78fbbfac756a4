"""Bayes actions, expected loss, risk and predictive criteria for the losses of `semilog.losses`."""

from semilog.decision._actions import bayes_action, expected_loss
from semilog.decision._beliefs import InfiniteMomentError
from semilog.decision._criteria import Criterion, deviance_criterion, l_measure
from semilog.decision._risk import Risk, risk

__all__ = [
    "Criterion",
    "InfiniteMomentError",
    "Risk",
    "bayes_action",
    "deviance_criterion",
    "expected_loss",
    "l_measure",
    "risk",
]
