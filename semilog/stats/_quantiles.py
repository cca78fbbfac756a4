"""The quantiles that set the width of intervals. Pairs have the lower end first."""

from typing import Any

import numpy as np
from scipy import special
from scipy.stats import pearson3

from semilog._validation.arrays import Floats, non_negative_number
from semilog.stats._tables import tabulated

#: The directions of the two ends, for arrays of shape (2, k, m).
SIDES = np.array([-1.0, 1.0])[:, None, None]


def normal(alpha: float) -> float:
    """Return the z that a share `alpha` of the normal law exceeds in size."""
    if not 0 < non_negative_number("alpha", alpha) < 1:
        raise ValueError(f"alpha must lie between 0 and 1, such as 0.05 for 95%; got {alpha}.")
    return -special.ndtri(alpha / 2)


def _log_student(alpha: Any, df: Floats) -> Floats:
    return np.log(-special.stdtrit(df, alpha / 2))


def student(df: Floats, alpha: float) -> Floats:
    """Return the t that a share `alpha` of Student's law exceeds in size."""
    normal(alpha)
    df = np.minimum(df, 1e15)
    # Reading a table takes as long as SciPy does for a hundred values.
    return np.exp(tabulated(_log_student, alpha, df) if df.size > 100 else _log_student(alpha, df))


def skewed(variance: Floats, third: Floats, alpha: float) -> Floats:
    """Return how far above its mean a shifted gamma law with these cumulants leaves `alpha` / 2."""
    skewness = np.where(variance > 0, third / variance / np.sqrt(variance), 0)
    return np.sqrt(variance) * np.fmax(pearson3.ppf(1 - alpha / 2, skewness), 0)
