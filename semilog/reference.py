"""A plain NumPy twin of the solver, for reading and for checking results.

It shares no code with the compiled kernels, makes X dense, solves one problem at a time and
hardly checks its input: it reads masks, but neither labels nor units. Every part of the objective
(the data under each loss, the prior and the penalties) is written as ``Σ w φ(Aθ + b)`` for a convex
scalar function φ.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy import linalg, optimize

from semilog._arguments import as_loss
from semilog._validation.arrays import unwrapped

__all__ = ["Solution", "gradient", "hessian", "loss", "solve"]

Array = NDArray[Any]
Formula = Callable[[Array], tuple[Array, Array, Array]]  # z -> φ, φ', φ''


def _semilog(z: Array, c: float = 1.0) -> tuple[Array, Array, Array]:
    return (z - c) * np.log(z), np.log(z) + (z - c) / z, (z + c) / z**2


def _entropy(z: Array) -> tuple[Array, Array, Array]:
    return z - 1 - np.log(z), (z - 1) / z, 1 / z**2


def _linex(z: Array) -> tuple[Array, Array, Array]:
    series = np.ones_like(z)  # for small z, where expm1(z) - z cancels
    for power in range(12, 2, -1):
        series = 1 + series * z / power
    return np.where(np.abs(z) < 0.1, series * z**2 / 2, np.expm1(z) - z), np.expm1(z), np.exp(z)


def _square(z: Array, centre: float = 0.0) -> tuple[Array, Array, Array]:
    return (z - centre) ** 2, 2 * (z - centre), np.full_like(z, 2)


def _linear(z: Array) -> tuple[Array, Array, Array]:
    return z, np.ones_like(z), np.zeros_like(z)


_OF_RATIO: dict[str, Formula] = {
    "semilog": _semilog,
    "modified": partial(_semilog, c=2.0),
    "relative": partial(_square, centre=1.0),
    "reverse_entropy": _entropy,
}


class Solution(NamedTuple):
    """What `solve` returns. The fields mean what they do in `semilog.Result`."""

    theta: Array
    loss: float
    converged: bool
    n_iter: int


def _dense(matrix: Any, dtype: DTypeLike) -> Array:
    matrix = unwrapped("input", matrix)
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype)


class _Objective:
    """The stacked rows A, b and w of all terms, and the constraints, held in `dtype`."""

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        loss: Any = "semilog",
        weights: ArrayLike | None = None,
        invalid: str = "raise",
        noise_floor: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        lower: ArrayLike = 0.0,
        upper: ArrayLike = np.inf,
        total: float | None = None,
        prior: ArrayLike | None = None,
        prior_weight: ArrayLike | None = None,
        l1: ArrayLike = 0.0,
        l2: float = 0.0,
        l2_operator: Any = None,
        prediction_bounds: tuple[ArrayLike, ArrayLike] | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        def spread(value: Any, size: int, default: float = 0.0) -> Array:
            return np.full(size, default if value is None else _dense(value, dtype), dtype)

        X, y = _dense(X, dtype), _dense(y, dtype)
        n, p = X.shape
        name, k = as_loss(loss).name, getattr(loss, "k", 1.0)
        w, s, offset = spread(weights, n, 1.0), spread(noise_floor, n), spread(offset, n)
        prior, prior_weight = spread(prior, p), spread(prior_weight, p)
        self.lower, self.total = spread(lower, p), total
        self.upper = np.where((prior == 0) & (prior_weight > 0), 0, spread(upper, p))
        # Rows of ratio losses keep low < μ < high: the noise floor is a lower bound of -s.
        low, high = (spread(end, n) for end in prediction_bounds or (-s, np.inf))

        valid = np.isfinite(y) & ~np.isnan(np.c_[X, w, s, offset, low, high]).any(axis=1)
        bounded = (low < y) & (y < high) & ((low > 0) | (high < np.inf))
        if prediction_bounds is not None and (lifted := np.flatnonzero(bounded & (w == 0))).size:
            raise ValueError(f"Weight 0 would lift the prediction_bounds of rows {lifted}.")
        can_be_positive = (X[:, self.upper > 0] > 0).any(axis=1) | (offset > low)
        if name in _OF_RATIO:
            valid &= (low < y) & (y < high) & (can_be_positive | (name == "relative"))
        elif name == "poisson":
            valid &= (y == 0) | ((y > 0) & can_be_positive)
        bad = np.flatnonzero((w != 0) & ~valid)
        if bad.size and invalid == "raise":
            raise ValueError(f"No θ can fit rows {bad} of y. semilog.Problem says why.")
        self.counted = (w > 0) & valid
        X, y, w, offset, low, high = (v[self.counted] for v in (X, y, w, offset, low, high))
        if np.isinf(X).any():
            raise ValueError("X must be finite in the rows that count.")

        # Each term is φ, whether φ needs z > 0, A, b, w, and the size of y and offset, scaled as z.
        terms: list[tuple[Formula, bool, Array, Array, Array, Array]] = []
        level = np.abs(y) + offset + 2 * s[self.counted]
        if name in _OF_RATIO:
            for end in (low, high):
                rows = np.isfinite(end)
                span = (y - end)[rows]
                A, b = X[rows] / span[:, None], (offset - end)[rows] / span
                sizes = level[rows] / np.abs(span)
                terms.append((_OF_RATIO[name], name != "relative", A, b, w[rows], sizes))
        elif name == "poisson":
            seen = y > 0
            A, b = X[seen] / y[seen, None], offset[seen] / y[seen]
            terms.append((_entropy, True, A, b, (w * y)[seen], level[seen] / y[seen]))
            terms.append((_linear, False, X[~seen], offset[~seen], w[~seen], level[~seen]))
        elif name == "squared":
            terms.append((_square, False, X, offset - y, w, level))
        else:
            terms.append((_linex, False, -k * X, k * (y - offset), w, abs(k) * level))
        pulled = (prior > 0) & (prior_weight > 0)
        A = np.eye(p)[pulled] / prior[pulled, None]
        terms.append(
            (_semilog, True, A, spread(0, len(A)), prior_weight[pulled], spread(1, len(A)))
        )
        zero = spread(0, 1)
        terms.append((_linear, False, spread(l1, p)[None], zero, spread(1, 1), zero))
        if l2:
            L = _dense(np.eye(p) if l2_operator is None else l2_operator, dtype)
            zeros = spread(0, len(L))
            terms.append((_square, False, L, zeros, spread(l2 / 2, len(L)), zeros))

        formulas, positive, matrices, shifts, row_weights, levels = zip(*terms, strict=True)
        self.A, self.b, self.w = np.vstack(matrices), np.hstack(shifts), np.hstack(row_weights)
        lengths = [len(b) for b in shifts]
        self.positive, self.level = np.repeat(positive, lengths), np.hstack(levels)
        self.formulas = [
            (formula, slice(stop - size, stop))
            for formula, size, stop in zip(formulas, lengths, np.cumsum(lengths), strict=True)
            if size
        ]

    def rows(self, theta: Array) -> Array:
        """Return w φ, w φ' and w φ'' for every row. Outside its domain, φ is infinite."""
        z = self.A @ theta + self.b
        out = np.empty((3, len(z)), z.dtype)
        with np.errstate(all="ignore"):
            for formula, rows in self.formulas:
                out[:, rows] = formula(z[rows])
            out[0, self.positive & (z <= 0)] = np.inf
            return self.w * out

    def value(self, theta: Array) -> Any:
        return self.rows(theta)[0].sum()

    def rounding(self, theta: Array, eps: float) -> Any:
        """Return how far the value may move when each z is off by a relative `eps`."""
        value, first, second = np.abs(self.rows(theta))
        error = eps * (np.abs(self.A) @ theta + self.level)
        return eps * value.sum() + first @ error + second @ error**2

    def start(self) -> Array:
        """Return a feasible point with a finite loss."""
        A, b = self.A[self.positive], self.b[self.positive]
        largest = np.abs(A).max(axis=0, initial=0)
        unit = 1 / np.where(largest > 1e-200, largest, np.inf)
        if self.total is None:
            theta = self.lower + np.minimum(unit / len(unit), self.upper - self.lower)
        else:
            spare = max(self.total - self.lower.sum(), 0)
            room = np.minimum(self.upper - self.lower, spare)
            theta = self.lower + room * (spare and spare / room.sum())
        if np.isfinite(self.value(theta)):
            return theta
        # Over θ / unit, maximise the least room, which is z relative to its row's constant.
        unit = np.minimum(np.where(unit > 0, unit, self.total or 1), self.total or np.inf)
        size = np.where(b != 0, np.abs(b), 1)
        best = optimize.linprog(
            np.append(0 * unit, -1),
            np.column_stack([-A * unit / size[:, None], np.ones(len(b))]),
            b / size,
            None if self.total is None else [np.append(unit / self.total, 0)],
            None if self.total is None else [1],
            bounds=[*zip(self.lower / unit, self.upper / unit, strict=True), (None, 1)],
        )
        if best.x is not None:
            theta = np.clip(best.x[:-1] * unit, self.lower, self.upper)
            if self.total is not None:  # the linear program keeps the sum only to its tolerance
                room = np.minimum(theta - self.lower, self.upper - theta)
                theta[np.argmax(room)] += self.total - theta.sum()
        if not np.isfinite(self.value(theta)):
            raise ValueError("Found no θ within the bounds, total and prediction_bounds.")
        return theta


def _minimise_model(f: _Objective, theta: Array, g: Array, root: Array) -> Array:
    """Return the feasible θ + d that minimises ``g·d + ½ ‖root d‖²``, by an active-set method."""
    p, eps = len(theta), np.finfo(theta.dtype).eps
    unit = 1 / np.maximum(np.linalg.norm(root, axis=0), 1e-100)
    g, low, high = g * unit, (f.lower - theta) / unit, (f.upper - theta) / unit
    # QR does not square the condition number. The ridge makes a singular model solvable.
    ridge = np.sqrt(10 * eps) * np.eye(p)
    R: Any = np.linalg.qr(np.vstack([root * unit, ridge]).astype(float), "r")
    d, held = np.zeros_like(theta), (low == 0) | (high == 0)
    for _ in range(10 * p):
        basis, pivot = np.eye(p, dtype=d.dtype), None
        moving = ~held
        if f.total is not None and moving.any():  # the softest coefficient keeps the sum
            pivot = np.argmax(unit * moving)
            basis[pivot] -= unit / unit[pivot]
            moving[pivot] = False
        if moving.any():
            Z = basis[:, moving]
            factor = np.linalg.qr(R @ Z.astype(float), "r")
            slope = ((g + R.T @ (R @ d)) @ Z).astype(float)
            step = -Z @ linalg.cho_solve((factor, False), slope, check_finite=False)
            wall = np.where(step < 0, low, high)
            with np.errstate(all="ignore"):
                room = np.where(step == 0, np.inf, (wall - d) / step)
            j = np.argmin(room)
            d = np.clip(d + min(room[j], 1) * step, low, high)
            if room[j] < 1:
                d[j], held[j] = wall[j], True
                continue
        pull = np.where(d == low, -1, 1) * ((g + R.T @ (R @ d)) @ basis)
        pull -= 10 * eps * (np.abs(g) + np.abs(d).sum())  # a pull below this is rounding
        pull[~held | (low == high)] = 0
        if pull.max() > 0:
            held[np.argmax(pull)] = False
        elif f.total is not None and pivot is None and (low < high).any():
            held[np.argmax(low < high)] = False  # at a vertex, the sum still needs a pivot
        else:
            break
    inside = np.clip(theta + d * unit, f.lower, f.upper)
    return np.where(d == low, f.lower, np.where(d == high, f.upper, inside))


def _minimise(f: _Objective, theta: Array, descent_steps: int, max_iter: int) -> Solution:
    """Take steepest descent steps, scaled by the Hessian's diagonal, and then Newton steps."""
    for n_iter in range(1, max_iter + 1):
        values, first, second = f.rows(theta)
        g, root = first @ f.A, np.sqrt(second)[:, None] * f.A  # H = rootᵀ root
        descending = n_iter <= descent_steps
        if descending:
            root = np.diag(np.linalg.norm(root, axis=0))
        target = _minimise_model(f, theta, g, root)
        step, noise = target - theta, 10 * f.rounding(theta, np.finfo(theta.dtype).eps)
        # Newton's method only doubles a z that is near 0, so no step may take one there.
        A, b = f.A[f.positive], f.b[f.positive]
        fall = np.max(-(A @ step) / (A @ theta + b), initial=0)
        for length in 0.5 ** np.arange(200) / max(1, fall / 0.95):  # Armijo's rule
            trial = target if length == 1 else theta + length * step
            if f.value(trial) <= values.sum() + 1e-4 * length * min(g @ step, 0) + noise:
                theta = trial
                break
        if not descending and abs(g @ step) <= noise:
            return Solution(theta, f.value(theta), True, n_iter)
    return Solution(theta, f.value(theta), False, max_iter)


def _prepare(X: Any, y: ArrayLike, point: ArrayLike, space: str, options: Any) -> tuple[Any, ...]:
    """Return θ, A, and the rows' values and derivatives."""
    if space not in ("theta", "log"):
        raise ValueError(f"space must be 'theta' or 'log', got {space!r}.")
    f, point = _Objective(X, y, **options), np.asarray(point, float)
    theta = np.exp(point) if space == "log" else point
    return theta, f.A, *f.rows(theta)


def loss(X: Any, y: ArrayLike, theta: ArrayLike, *, space: str = "theta", **options: Any) -> float:
    """Return the whole objective at `theta`.

    Parameters
    ----------
    X : array_like or sparse matrix of shape (N, p)
    y : array_like of shape (N,)
    theta : array_like of shape (p,)
        The coefficients, or their logarithms if `space` is "log".
    space : {"theta", "log"}
    **options
        The options of `semilog.Problem`, except `n_threads`.
    """
    _, _, values, _, _ = _prepare(X, y, theta, space, options)
    return float(values.sum())


def gradient(
    X: Any, y: ArrayLike, theta: ArrayLike, *, space: str = "theta", **options: Any
) -> Array:
    """Return the gradient of `loss`, of shape (p,). The arguments are those of `loss`."""
    point, A, _, first, _ = _prepare(X, y, theta, space, options)
    return first @ A * (point if space == "log" else 1)


def hessian(
    X: Any, y: ArrayLike, theta: ArrayLike, *, space: str = "theta", **options: Any
) -> Array:
    """Return the Hessian of `loss`, of shape (p, p). The arguments are those of `loss`."""
    point, A, _, first, second = _prepare(X, y, theta, space, options)
    H = A.T @ (second[:, None] * A)
    return np.outer(point, point) * H + np.diag(first @ A * point) if space == "log" else H


def solve(X: Any, y: ArrayLike, *, max_iter: int = 500, **options: Any) -> Solution:
    """Minimise `loss` as far as rounding allows: five descent steps, then Newton's method.

    Parameters
    ----------
    X, y, **options
        As in `loss`.
    max_iter : int
        The most steps to take.

    Returns
    -------
    Solution

    Examples
    --------
    >>> from semilog import reference
    >>> reference.solve([[1, 0], [0, 1], [1, 1], [2, 1]], [2, 3, 6, 5]).theta.round(6)
    array([1.790018, 2.935075])
    """
    f = _Objective(X, y, **options)
    return _minimise(f, f.start(), descent_steps=5, max_iter=max_iter)
