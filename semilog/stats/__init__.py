"""The error models under which least rectangles is maximum likelihood, and inference."""

from semilog.stats._distributions import (
    corrected_error,
    corrected_ratio,
    original_error,
    original_ratio,
    semilog_error,
    semilog_ratio,
)
from semilog.stats._infer import infer
from semilog.stats._inference import Inference
from semilog.stats._likelihood import log_likelihood, simulate, unconventional_criterion

__all__ = [
    "Inference",
    "corrected_error",
    "corrected_ratio",
    "infer",
    "log_likelihood",
    "original_error",
    "original_ratio",
    "semilog_error",
    "semilog_ratio",
    "simulate",
    "unconventional_criterion",
]
