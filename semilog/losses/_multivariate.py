"""Losses of vectors and of covariance matrices. Leading axes are stacks, and they broadcast."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from semilog._validation.arrays import real_array
from semilog._validation.labels import check_pair
from semilog.losses._base import (
    BLOCK,
    REAL,
    Array,
    Loss,
    common_shape,
    each_block,
    exported,
    read_only,
    refuse,
    same_as,
)
from semilog.losses._smooth import Linex, ReverseEntropy

ASYMMETRY = 1e-6  # in units of correlation: lets through the rounding of an inverse or of float32
_REVERSE_ENTROPY = ReverseEntropy()


def cholesky(name: str, values: ArrayLike) -> Array:
    """Factor a stack of matrices, or name the first that is not symmetric positive definite."""
    matrices = REAL.check(name, values)
    if matrices.ndim < 2 or not matrices.shape[-1] == matrices.shape[-2] > 0:
        raise ValueError(f"{name} must be a square matrix or a stack of them: {matrices.shape}.")
    if not np.array_equal(matrices, matrices.mT):
        spread = np.sqrt(ASYMMETRY * np.abs(np.diagonal(matrices, 0, -2, -1)))
        uneven = abs(matrices - matrices.mT) > spread[..., None] * spread[..., None, :]
        if uneven.any():
            refuse(name, uneven.any((-2, -1)), "be symmetric")
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        from scipy.linalg.lapack import dpotrf  # NumPy does not say which one failed

        failed = np.vectorize(lambda matrix: dpotrf(matrix, lower=True)[1], signature="(p,p)->()")
        refuse(name, failed(matrices) != 0, "be positive definite")
        raise


def squared_length(values: Array, ndim: int = 1) -> Any:
    """The sum of squares over the last axis, or the last two."""
    return np.einsum("...i,...i" if ndim == 1 else "...ij,...ij", values, values)


def invert(factor: Array) -> Array:
    """The inverses of a stack of lower triangular matrices."""
    p = factor.shape[-1]
    if p > 12 or factor.size < 20 * p**3:
        return np.linalg.inv(factor)
    # For many small matrices, substitute in all of them at once: LAPACK would take each alone.
    lower = np.ascontiguousarray(np.moveaxis(factor, (-2, -1), (0, 1)))
    inverse = np.zeros_like(lower)
    for i in range(p):
        inverse[i, i] = 1 / lower[i, i]
        inverse[i, :i] = -inverse[i, i] * np.einsum(
            "k...,kj...->j...", lower[i, :i], inverse[:i, :i]
        )
    return np.ascontiguousarray(np.moveaxis(inverse, (0, 1), (-2, -1)))


def whiten(matrices: Array, factor: Array) -> Array:
    """``inv(L) M inv(L)'`` for symmetric M and a Cholesky factor L."""
    inverse = invert(factor)
    return inverse @ matrices @ inverse.mT.copy()


class _ArrayLoss(Loss):
    """A loss whose truth and action are vectors, or matrices, of one shape."""

    truth_ndim, _threadsafe = 1, same_as("_built_in")

    @abstractmethod
    def _values(self, t: Any, a: Any) -> Any:
        """The losses of what `_prepare` returns."""

    def _prepare(self, name: str, values: Array) -> Any:
        return self._check_truth(name, values)

    def _in_blocks(self, t: Array, a: Array, shape: tuple[int, ...]) -> Array:
        def work(b: slice) -> Array:
            t_part, a_part = (x[b] if x.ndim == len(shape) and len(x) > 1 else x for x in (t, a))
            return self._values(self._prepare("truth", t_part), self._prepare("action", a_part))

        size = prod(shape)
        # Longer vectors start BLAS's own threads.
        cost = size if self._threadsafe and shape[-1] < 16 else 0
        step = max(2 * BLOCK * shape[0] // size, 1)
        return np.concatenate(each_block(work, shape[0], step, cost))

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        check_pair("truth", truth, "action", action)
        t, a = real_array("truth", truth), real_array("action", action)
        if t.shape[-1:] == a.shape[-1:] and t.size and a.size and max(t.size, a.size) > 2 * BLOCK:
            with suppress(ValueError):  # raised again below, with its place in the whole stack
                if len(shape := np.broadcast_shapes(t.shape, a.shape)) > self.truth_ndim:
                    return self._in_blocks(t, a, shape)
        with np.errstate(all="ignore"):
            checked = self._prepare("truth", t), self._prepare("action", a)
            if t.shape[-1] != a.shape[-1]:
                raise ValueError(f"truth {t.shape} and action {a.shape} must end in the same size.")
            if t.shape != a.shape:
                common_shape(truth=t.shape, action=a.shape)
            return self._values(*checked)


@exported
@dataclass(frozen=True)
class Summed(Loss):
    """A loss of numbers summed over the last axis, such as ``Summed(ReverseEntropy())``."""

    loss: Loss

    truth_ndim = 1
    truth_domain, action_domain = same_as("loss.truth_domain"), same_as("loss.action_domain")

    def __post_init__(self) -> None:
        if not isinstance(self.loss, Loss) or self.loss.truth_ndim:
            raise TypeError(f"loss must be a loss of single numbers, got {self.loss!r}.")

    @property
    def _threadsafe(self) -> bool:  # type: ignore[override]
        return self._built_in and self.loss._threadsafe

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        self._check_truth("truth", truth)
        return self.loss(truth, action).sum(-1)


@exported
@dataclass(frozen=True, eq=False)
class Quadratic(_ArrayLoss):
    """``(t - a)' Q (t - a)`` for a positive definite `matrix` Q."""

    matrix: ArrayLike

    def __post_init__(self) -> None:
        if self.root.ndim != 2:
            raise ValueError(f"matrix must be one matrix, got shape {self.root.shape}.")
        self._set(matrix=np.asarray(self.matrix, float))

    @cached_property
    def root(self) -> Array:
        """R such that the loss is the squared length of ``(t - a) @ R``."""
        return read_only(cholesky("matrix", self.matrix))

    def _check_truth(self, name: str, values: ArrayLike) -> Array:
        array = super()._check_truth(name, values)
        if array.shape[-1] != len(self.root):
            raise ValueError(f"{name} must end in size {len(self.root)}, got shape {array.shape}.")
        return array

    def _values(self, t: Array, a: Array) -> Any:
        return squared_length((t - a) @ self.root)


@exported
@dataclass(frozen=True, eq=False)
class Mahalanobis(Quadratic):
    """``(t - a)' inv(C) (t - a)``, the squared distance, for a covariance `matrix` C."""

    @cached_property
    def root(self) -> Array:
        return read_only(np.linalg.inv(cholesky("matrix", self.matrix)).mT)


@exported
@dataclass(frozen=True)
class NormalEntropy(_ArrayLoss):
    """The entropy loss of N(a, b²) for N(t, σ²). The last axis holds (mean, standard deviation).

    It is ``(t - a)² / (2 b²) + (σ²/b² - log(σ²/b²) - 1) / 2``.
    """

    _checks_each_draw = True

    def _check_truth(self, name: str, values: ArrayLike) -> Array:
        array = super()._check_truth(name, values)
        if array.shape[-1] != 2:
            raise ValueError(f"{name} must hold (mean, deviation) on its last axis: {array.shape}.")
        refuse(name, array[..., 1] <= 0, "have a positive deviation")
        return array

    def _values(self, t: Array, a: Array) -> Any:
        # Half the second bracket is (r - 1)² / 2 + r - log r - 1 with r = σ / b: nothing cancels.
        b = a[..., 1]
        shift, excess = (t[..., 0] - a[..., 0]) / b, (t[..., 1] - b) / b
        return 0.5 * shift * shift + 0.5 * excess * excess + _REVERSE_ENTROPY(b, t[..., 1])


class _Factored(NamedTuple):
    matrix: Array
    factor: Array


class _CovarianceLoss(_ArrayLoss):
    truth_ndim, _checks_each_draw = 2, True
    _threadsafe = False  # OpenBLAS takes a lock for each matrix

    def _check_truth(self, name: str, values: ArrayLike) -> Array:
        return self._prepare(name, real_array(name, values)).matrix

    def _prepare(self, name: str, values: Array) -> _Factored:
        return _Factored(values, cholesky(name, values))


@exported
@dataclass(frozen=True)
class CovarianceSquared(_CovarianceLoss):
    """``tr((Σ - S)²)`` for a true covariance Σ and an estimate S."""

    def _values(self, t: _Factored, a: _Factored) -> Any:
        return squared_length(t.matrix - a.matrix, 2)


@exported
@dataclass(frozen=True)
class CovarianceRelative(_CovarianceLoss):
    """``tr((Σ inv(S) - I)²)`` for a true covariance Σ and an estimate S."""

    def _values(self, t: _Factored, a: _Factored) -> Any:
        total = squared_length(whiten(t.matrix - a.matrix, a.factor), 2)
        return np.fmin(total, np.inf)  # a NaN comes only from overflow


@exported
@dataclass(frozen=True)
class Stein(_CovarianceLoss):
    """``tr(Σ inv(S)) - log det(Σ inv(S)) - p`` for a true covariance Σ and an estimate S."""

    def _values(self, t: _Factored, a: _Factored) -> Any:
        logs = np.log(t.factor.diagonal(0, -2, -1)) - np.log(a.factor.diagonal(0, -2, -1))
        trace = squared_length(invert(a.factor) @ t.factor, 2)
        value = np.asarray(np.fmin(trace - np.einsum("...i->...", 2 * logs + 1), np.inf))
        # Near agreement that cancels. Sum e - log(1 + e) over the eigenvalues of (Σ - S) inv(S).
        if (near := value < 0.1).any():
            error = t.matrix - a.matrix
            excess = whiten(error[near], np.broadcast_to(a.factor, error.shape)[near])
            value[near] = Linex()(np.log1p(np.linalg.eigvalsh(excess)), 0).sum(-1)
        return value[()]


@exported
@dataclass(frozen=True)
class EigenvalueRatio(_CovarianceLoss):
    """The largest eigenvalue of Σ over that of S. It is 1, and not least, at S = Σ."""

    def _values(self, t: _Factored, a: _Factored) -> Any:
        return np.linalg.eigvalsh(t.matrix)[..., -1] / np.linalg.eigvalsh(a.matrix)[..., -1]
