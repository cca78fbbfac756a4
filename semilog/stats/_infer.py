"""The entry to inference, which checks what is asked for."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from semilog._problem import Problem
from semilog._result import Result
from semilog._validation.arrays import whole_number
from semilog.stats._covariance import DENSE_LIMIT
from semilog.stats._error_model import require_likelihood
from semilog.stats._fitted import Fit
from semilog.stats._inference import Inference
from semilog.stats._likelihood import positive


def infer(
    problem: Problem,
    result: Result,
    *,
    method: Literal["hc3", "fisher", "bootstrap"] = "hc3",
    coefficients: Any = None,
    kappa: ArrayLike | None = None,
    frequency_weights: bool = False,
    n_resamples: int = 999,
    rng: np.random.Generator | int | None = None,
) -> Inference:
    """Measure the uncertainty of a fit.

    Parameters
    ----------
    problem : Problem
        With any loss and options. X may be dense, sparse or an operator.
    result : Result
        From solving it.
    method : {"hc3", "fisher", "bootstrap"}
        ``"hc3"``, the sandwich, needs only independent rows. ``"fisher"`` trusts the error model
        of the semilog, modified, squared or Poisson loss. ``"bootstrap"`` refits under random row
        weights and gives percentile intervals; it takes no prior or penalty. For counts, no
        method's errors are smaller than Poisson's.
    coefficients : name, position, or a sequence of them, optional
        Those to report; by default all. Above 2,000 columns they must be chosen. Integers are
        positions, unless the columns are named by integers.
    kappa : float or array_like of shape (k,), optional
        The error model's concentration, if known. By default it is estimated. Under the squared
        loss it is 1 / (2 σ²). Under the Poisson loss it says that ``kappa * weights * y`` are the
        counts; by default whole-numbered y are.
    frequency_weights : bool, default False
        Count weights as repeats of their rows. By default they are precisions, so that their
        scale does not matter.
    n_resamples : int, default 999
        The bootstrap's number of refits for each problem.
    rng : numpy.random.Generator or int, optional
        The bootstrap's generator or seed.

    Returns
    -------
    Inference

    Examples
    --------
    >>> import semilog
    >>> problem = semilog.Problem([[1, 0], [0, 1], [1, 1], [2, 1]], [2, 3, 6, 5])
    >>> semilog.stats.infer(problem, problem.solve()).stderr.round(2)
    array([0.64, 0.5 ])
    """
    if method not in ("hc3", "fisher", "bootstrap"):
        raise ValueError(f"method must be 'hc3', 'fisher' or 'bootstrap', got {method!r}.")
    n_resamples = whole_number("n_resamples", n_resamples, least=2)
    fit = Fit(problem, result, frequency_weights)
    fit.require_minimum(result)
    if method == "bootstrap" and fit.penalties:
        raise ValueError(
            f"method='bootstrap' cannot be used with {' and '.join(fit.penalties)}: every refit "
            "has the same bias, so the intervals would be too narrow. Use method='hc3'."
        )
    if method == "fisher":
        require_likelihood(fit, "method='fisher'")
    if kappa is not None:
        if fit.loss.name != "poisson":  # there it gives the size of a count, with any penalty
            require_likelihood(fit, "kappa")
        kappa = positive("kappa", kappa, (0, 1))
        kappa = np.full(len(fit.y), fit.sizes.per_problem("kappa", kappa).ravel())
    chosen = _positions(coefficients, fit.names, fit.theta.shape[1])
    if len(chosen) > DENSE_LIMIT:
        raise ValueError(
            f"A covariance is formed for at most {DENSE_LIMIT} coefficients, not {len(chosen)}. "
            "Choose those you need, as in coefficients=[0, 5]."
        )
    return Inference(fit, method, chosen, kappa, n_resamples, rng)


def _positions(coefficients: Any, names: list[Any] | None, p: int) -> Any:
    if coefficients is None:
        return np.arange(p)
    places: dict[Any, list[int]] = {}
    for j, name in enumerate(names or ()):
        places.setdefault(name, []).append(j)
    by_position = not any(isinstance(name, Integral) for name in places)

    def find(item: Any) -> int:
        if isinstance(item, bool | np.bool_):
            raise TypeError("coefficients takes no mask; pass numpy.flatnonzero(mask).")
        if by_position and isinstance(item, Integral) and -p <= int(item) < p:
            return int(item) % p
        if len(found := places.get(item, [])) != 1:
            known = [f"a position below {p}"] if by_position else []
            if places:
                known.append("one column's name")
            raise ValueError(f"coefficients has {item!r}, which is not {' or '.join(known)}.")
        return found[0]

    single = isinstance(coefficients, str | bytes) or not isinstance(coefficients, Iterable)
    single = single or (isinstance(coefficients, tuple) and coefficients in places)
    return np.array([find(item) for item in ([coefficients] if single else coefficients)], int)
