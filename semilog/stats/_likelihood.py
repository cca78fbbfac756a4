"""The model y = μ ε: its likelihood, and draws from it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from semilog._validation.arrays import Floats, real_array, refuse_entries, whole_number
from semilog._validation.labels import Axes
from semilog.losses._base import NON_NEGATIVE, POSITIVE, REAL
from semilog.stats import _law, _scores
from semilog.stats._numerics import collapse, quietly

_NORMAL = 1e100  # a concentration at which the law is normal, so that its mass goes as 1 / √κ


def _real(name: str, values: Any, dimensions: tuple[int, ...]) -> Floats:
    array = real_array(name, values)
    if array.ndim not in dimensions:
        allowed = " or ".join(map(str, dimensions))
        raise ValueError(f"{name} must have {allowed} dimensions, got shape {array.shape}.")
    return array


def positive(name: str, values: Any, dimensions: tuple[int, ...]) -> Floats:
    array = _real(name, values, dimensions)
    if not POSITIVE._holds(array):
        refuse_entries(name, array, ~POSITIVE.contains(array), "be positive and finite")
    return array


def _columns(kappa: Floats, **rows: Floats) -> tuple[list[Floats], bool]:
    """Make per-row arrays broadcast with κ to (N, k), and say whether any of them was a batch."""
    arrays = [a[:, None] if a.ndim == 1 else a for a in rows.values()]
    lengths = {len(a) for a in arrays if a.ndim}
    widths = {a.shape[-1] for a in [*arrays, kappa] if a.ndim} - {1}
    if len(lengths) > 1 or len(widths) > 1:
        shapes = ", ".join(f"{name} {a.shape}" for name, a in {**rows, "kappa": kappa}.items())
        raise ValueError(f"Rows must be (N,) or (N, k), and kappa a scalar or (k,); got {shapes}.")
    return arrays, kappa.ndim == 1 or any(a.ndim == 2 for a in rows.values())


def _set_aside(y: Floats, mu: Floats, w: Floats, batch: bool) -> tuple[Floats, Floats, Any]:
    """Refuse bad values. Put 1 in the rows that have no density, and mark those that count."""
    (y, mu, w), remedy = np.broadcast_arrays(y, mu, w), "(a weight of 0 leaves a row out)"
    column, counted = np.s_[:] if batch else 0, w > 0
    for name, values, bad, rule in [
        ("weights", w, ~NON_NEGATIVE.contains(w), "be finite and non-negative"),
        ("y", y, counted & ~POSITIVE.contains(y), f"be positive and finite {remedy}"),
        ("prediction", mu, counted & ~REAL.contains(mu), f"be finite {remedy}"),
    ]:
        refuse_entries(name, values[:, column], bad[:, column], rule)
    possible = counted & (mu > 0)
    return np.where(possible, y, 1), np.where(possible, mu, 1), counted & ~possible


def _log_mass(c: float, kappa: Floats, precisions: Floats) -> Floats:
    """Return `_law.log_mass` at κ w, even if that product overflows."""
    if (product := kappa * precisions).max(initial=0) <= _NORMAL:
        return _law.log_mass(c, product)
    beyond = np.maximum(np.log(kappa) + np.log(precisions) - np.log(_NORMAL), 0)
    return _law.log_mass(c, np.minimum(product, _NORMAL)) - beyond / 2


@quietly
def _sum_log_density(
    y: Any, prediction: Any, c: Any, kappa: Any, weights: Any, repeats: bool, of_ratio: bool
) -> Any:
    given = {"y": y, "prediction": prediction, "weights": weights, "kappa": kappa}
    y, prediction, weights, kappa = Axes().match(given).values()
    c, kappa = float(positive("c", c, (0,))), positive("kappa", kappa, (0, 1))
    (y, mu, w), batch = _columns(
        kappa,
        y=_real("y", y, (1, 2)),
        prediction=_real("prediction", prediction, (1, 2)),
        weights=_real("weights", 1.0 if weights is None else weights, (0, 1, 2)),
    )
    impossible = None
    if not all(map(POSITIVE._holds, (y, mu, w))):
        y, mu, impossible = _set_aside(y, mu, w, batch)

    def total(values: Floats, factor: Any) -> Floats:
        """Sum over the rows, without spelling out what is the same in all of them."""
        if np.ndim(factor) == 0:
            return factor * (values.sum(axis=0) if values.ndim == 2 else len(y) * values)
        return np.einsum("ij,ij->j", np.atleast_2d(values), factor)

    # Per observation: log f = −κ q − log mass − log x, where x is y, or for the criterion μ / y.
    unit = 1.0
    if repeats:  # the three sums could overflow with opposite signs
        unit = np.max(np.atleast_2d(w), axis=0, initial=1.0)
        w = w / (unit if w.ndim else unit[0])
    count = w if repeats else (w > 0).astype(float)
    log_mass = _law.log_mass(c, kappa) if repeats else _log_mass(c, kappa, np.where(w > 0, w, 1))
    centre = mu if c == 1 else np.clip(mu / _law.mode(c)[0], *POSITIVE.extremes)
    excess = _law.excess(y, centre, c, -1)
    logs = np.log(mu) - np.log(y) if of_ratio else np.log(y)
    sums = unit * (-kappa * total(excess, w) - total(log_mass, count) - total(logs, count))
    if impossible is not None:
        sums = np.where(impossible.any(axis=0), -np.inf, sums)
    return sums if batch else sums.item()


def log_likelihood(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    c: float = 1.0,
    kappa: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    frequency_weights: bool = False,
) -> Any:
    """Return the log-likelihood of y = μ ε, with independent errors from `semilog_error`.

    Without weights it is ``−κ Σ h(μ / y) − Σ log y − N log C(c, κ)``.

    Parameters
    ----------
    y : array_like, shape (N,) or (N, k)
        Positive observations.
    prediction : array_like, shape (N,) or (N, k)
        μ, usually ``X @ theta``.
    c : float
        1 for the model of the semilog loss, 2 for that of the modified loss.
    kappa : float or array_like of shape (k,)
        The concentration.
    weights : array_like, shape (), (N,) or (N, k), optional
        Precisions: row i has concentration ``kappa * weights[i]``. A row of weight 0 is left
        out, whatever it holds.
    frequency_weights : bool
        Count the weights as repeats of their rows instead.

    Returns
    -------
    float or ndarray of shape (k,)
        It is ``-inf`` where a counted prediction is not positive.

    Examples
    --------
    >>> from semilog.stats import log_likelihood
    >>> round(log_likelihood([1, 2, 4], [1.6, 1.6, 1.6], kappa=2), 4)
    -4.6829
    """
    return _sum_log_density(y, prediction, c, kappa, weights, frequency_weights, of_ratio=False)


def unconventional_criterion(
    y: ArrayLike,
    prediction: ArrayLike,
    *,
    c: float = 2.0,
    kappa: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    frequency_weights: bool = False,
) -> Any:
    """Return Σ log f(μ / y), for f the density of `semilog_ratio`: Yoneda's 2006 criterion.

    It leaves out the Jacobian from ζ to y, so it is not a likelihood. With the defaults,
    f ∝ ζ^(1 − ζ) and the semilog fit maximises it, whereas the modified fit maximises the
    likelihood of that model. Arguments and result are as in `log_likelihood`.
    """
    return _sum_log_density(y, prediction, c, kappa, weights, frequency_weights, of_ratio=True)


@quietly
def simulate(
    X: Any,
    theta: ArrayLike,
    *,
    c: float = 1.0,
    kappa: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    replicates: int | None = None,
    rng: np.random.Generator | int | None = None,
) -> Floats:
    """Draw y = (Xθ + offset) ε, with independent errors from `semilog_error`.

    Parameters
    ----------
    X : array_like, sparse matrix or LinearOperator, shape (N, p)
    theta : array_like, shape (p,) or (p, k)
    c, kappa
        As in `log_likelihood`. The default κ = 1 means errors of a factor of two or three. For
        c = 1 and a small relative error s, take κ = 1 / (2 s²).
    weights : array_like, shape (), (N,) or (N, k), optional
        Positive precisions: row i has concentration ``kappa * weights[i]``.
    offset : array_like, shape (), (N,) or (N, k), optional
        A known background.
    replicates : int, optional
        The number k of independent data sets to draw.
    rng : numpy.random.Generator or int, optional
        A generator or a seed.

    Returns
    -------
    ndarray, shape (N,) or (N, k)
        For κc below about 0.03, some draws exceed the largest float and are ``inf``.

    Examples
    --------
    >>> from semilog.stats import simulate
    >>> simulate([[1, 0], [0, 1], [1, 1]], [2, 3], kappa=200, replicates=5, rng=0).shape
    (3, 5)
    """
    given = {"X": X, "theta": theta, "weights": weights, "offset": offset, "kappa": kappa}
    X, theta, weights, offset, kappa = Axes().match(given).values()
    if not (sparse.issparse(X) or hasattr(X, "matvec")):
        X = _real("X", X, (2,))
    theta = _real("theta", theta, (1, 2))
    if X.shape[1:] != theta.shape[:1]:
        raise ValueError(f"theta needs a row per column of X; got {theta.shape} and {X.shape}.")
    c, kappa = float(positive("c", c, (0,))), positive("kappa", kappa, (0, 1))
    (mu, background, w), batch = _columns(
        kappa,
        prediction=_real("X @ theta", X @ theta, (1, 2)),
        offset=_real("offset", 0.0 if offset is None else offset, (0, 1, 2)),
        weights=positive("weights", 1.0 if weights is None else weights, (0, 1, 2)),
    )
    mu, kappa = mu + background, positive("(kappa * weights)", kappa * w, (0, 1, 2))
    positive("(X @ theta + offset)", mu if batch else mu[:, 0], (1, 2))
    n, columns = np.broadcast(mu, kappa).shape
    k = columns if replicates is None else whole_number("replicates", replicates, least=1)
    if columns not in (1, k):
        raise ValueError(f"replicates is {k}, but the other arguments have {columns} columns.")
    y = _scores.draw(-1, c, collapse(kappa), (n, k), np.random.default_rng(rng))
    y *= mu
    return y if batch or replicates is not None else y[:, 0]
