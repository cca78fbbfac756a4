"""Frequentist risk by simulation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from semilog._validation.arrays import real_array, whole_number
from semilog.losses._base import check_function, refuse


@dataclass(frozen=True, eq=False)
class Risk:
    """A simulated risk.

    Attributes
    ----------
    value, standard_error : float or ndarray
        The mean loss and its standard error, in the shape of one trial's loss.
    losses : ndarray
        Each trial's loss, on the first axis. Runs with one seed see the same data, so the
        differences of their `losses` compare two estimators more sharply than their values do.
    """

    value: Any
    standard_error: Any
    losses: np.ndarray = field(repr=False)


def risk(
    loss: Callable[[Any, Any], Any],
    truth: Any,
    estimator: Callable[[Any], Any],
    sample: Callable[[Any, np.random.Generator], Any],
    *,
    n_trials: int = 1000,
    rng: int | np.random.Generator | None = 0,
) -> Risk:
    """Estimate ``E loss(truth, estimator(data))`` over the data that the truth produces.

    Under `ZeroOne` with unit costs this is the type I error rate where the null hypothesis holds,
    and the type II rate elsewhere. Under `ConfidenceSet` it is 1 - coverage.

    Parameters
    ----------
    loss : Loss or callable
        Called as ``loss(truth, action)``.
    truth : array_like
        Passed to `sample` and `loss` as it is. An array of truths gives a risk function.
    estimator : callable
        Maps one data set to an action.
    sample : callable
        ``sample(truth, rng)`` draws one data set from a NumPy generator.
    n_trials : int, default: 1000
        The number of data sets, at least 2.
    rng : int or numpy.random.Generator, default: 0
        The seed. None takes a fresh one.

    Returns
    -------
    Risk

    Examples
    --------
    >>> import numpy as np
    >>> from semilog import decision, losses
    >>> result = decision.risk(losses.Squared(), 0.0, np.mean, lambda t, rng: rng.normal(t, 1, 4))
    >>> print(f"{result.value:.2f} ± {result.standard_error:.2f}")
    0.25 ± 0.01
    """
    for name, function in {"loss": loss, "estimator": estimator, "sample": sample}.items():
        check_function(name, function)
    whole_number("n_trials", n_trials, least=2)
    generator, trials = np.random.default_rng(rng), []
    for trial in range(n_trials):
        try:
            trials.append(loss(truth, estimator(sample(truth, generator))))
        except Exception as error:
            error.add_note(f"This happened in trial {trial} of the simulation.")
            raise
    losses = real_array("losses", trials)
    refuse("losses", np.isnan(losses), "be numbers", losses)
    with np.errstate(invalid="ignore"):
        # Dividing by the largest loss keeps the squares in range.
        unit = np.maximum(abs(losses).max(0), np.finfo(float).tiny)
        error_size = np.fmin((losses / unit).std(0, ddof=1) / np.sqrt(n_trials) * unit, np.inf)
    return Risk(losses.mean(0), error_size, losses)
