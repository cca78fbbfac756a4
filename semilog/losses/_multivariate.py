"""Losses of vectors and of covariance matrices. Leading axes are stacks, and they broadcast."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semilog.losses._base import (
    POSITIVE,
    REAL,
    Array,
    Loss,
    check_labels,
    common_shape,
    labels,
    refuse,
)
from semilog.losses._smooth import Linex, ReverseEntropy

ASYMMETRY = 1e-6  # in units of correlation: lets through the rounding of an inverse or of float32


def cholesky(name: str, values: ArrayLike) -> Array:
    """Factor a stack of matrices, or name the first that is not symmetric positive definite."""
    matrices = REAL.check(name, values)
    if matrices.ndim < 2 or not matrices.shape[-1] == matrices.shape[-2] > 0:
        raise ValueError(f"{name} must be a square matrix or a stack of them: {matrices.shape}.")
    spread = np.sqrt(np.abs(np.diagonal(matrices, 0, -2, -1)))
    allowed = ASYMMETRY * spread[..., None] * spread[..., None, :]
    refuse(name, (abs(matrices - transpose(matrices)) > allowed).any((-2, -1)), "be symmetric")
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        from scipy.linalg.lapack import dpotrf  # NumPy does not say which one failed

        failed = np.vectorize(lambda matrix: dpotrf(matrix, lower=True)[1], signature="(p,p)->()")
        refuse(name, failed(matrices) != 0, "be positive definite")
        raise


def transpose(matrices: Array) -> Array:
    return np.swapaxes(matrices, -1, -2)


def whiten(matrices: Array, factor: Array) -> Array:
    """``inv(L) M inv(L)'`` for symmetric M and a Cholesky factor L."""
    inverse = np.linalg.inv(factor)
    return inverse @ matrices @ transpose(inverse)


class _ArrayLoss(Loss):
    """A loss whose truth and action are vectors, or matrices, of one shape."""

    truth_ndim, _threadsafe = 1, True

    @abstractmethod
    def _formula(self, t: Array, a: Array) -> Any: ...

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        check_labels("truth", labels(truth), "action", labels(action))
        t, a = self._check_truth("truth", truth), self._check_truth("action", action)
        if t.shape[-1] != a.shape[-1]:
            raise ValueError(f"truth {t.shape} and action {a.shape} must end in the same size.")
        common_shape(truth=t.shape, action=a.shape)
        with np.errstate(all="ignore"):
            return self._formula(t, a)


@dataclass(frozen=True)
class Summed(Loss):
    """A loss of numbers summed over the last axis, such as ``Summed(ReverseEntropy())``."""

    loss: Loss

    truth_ndim = 1

    def __post_init__(self) -> None:
        if not isinstance(self.loss, Loss) or self.loss.truth_ndim:
            raise TypeError(f"loss must be a loss of single numbers, got {self.loss!r}.")
        self._set(truth_domain=self.loss.truth_domain, action_domain=self.loss.action_domain)
        self._set(_threadsafe=self.loss._threadsafe)

    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        self._check_truth("truth", truth)
        return self.loss(truth, action).sum(-1)


@dataclass(frozen=True, eq=False)
class Quadratic(_ArrayLoss):
    """``(t - a)' Q (t - a)`` for a positive definite `matrix` Q."""

    matrix: ArrayLike
    #: R such that the loss is the squared length of ``(t - a) @ R``.
    root: Array = field(init=False, repr=False)

    def __post_init__(self) -> None:
        factor = cholesky("matrix", self.matrix)
        if factor.ndim != 2:
            raise ValueError(f"matrix must be one matrix, got shape {factor.shape}.")
        self._set(matrix=np.asarray(self.matrix, float), root=factor)

    def _check_truth(self, name: str, values: ArrayLike) -> Array:
        array = super()._check_truth(name, values)
        if array.shape[-1] != len(self.root):
            raise ValueError(f"{name} must end in size {len(self.root)}, got shape {array.shape}.")
        return array

    def _formula(self, t: Array, a: Array) -> Any:
        return np.square((t - a) @ self.root).sum(-1)


@dataclass(frozen=True, eq=False)
class Mahalanobis(Quadratic):
    """``(t - a)' inv(C) (t - a)``, the squared distance, for a covariance `matrix` C."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(root=np.linalg.inv(self.root).T)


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
        refuse(name, ~POSITIVE.contains(array[..., 1]), "have a positive deviation")
        return array

    def _formula(self, t: Array, a: Array) -> Any:
        # Half the second bracket is (r - 1)² / 2 + r - log r - 1 with r = σ / b: nothing cancels.
        error = (t - a) / a[..., 1:]
        return (0.5 * error * error).sum(-1) + ReverseEntropy()(a[..., 1], t[..., 1])


class _CovarianceLoss(_ArrayLoss):
    truth_ndim, _checks_each_draw = 2, True

    def _check_truth(self, name: str, values: ArrayLike) -> Array:
        cholesky(name, values)
        return np.asarray(values, float)


@dataclass(frozen=True)
class CovarianceSquared(_CovarianceLoss):
    """``tr((Σ - S)²)`` for a true covariance Σ and an estimate S."""

    def _formula(self, t: Array, a: Array) -> Any:
        return np.square(t - a).sum((-2, -1))


@dataclass(frozen=True)
class CovarianceRelative(_CovarianceLoss):
    """``tr((Σ inv(S) - I)²)`` for a true covariance Σ and an estimate S."""

    def _formula(self, t: Array, a: Array) -> Any:
        total = np.square(whiten(t - a, np.linalg.cholesky(a))).sum((-2, -1))
        return np.fmin(total, np.inf)  # a NaN comes only from overflow


@dataclass(frozen=True)
class Stein(_CovarianceLoss):
    """``tr(Σ inv(S)) - log det(Σ inv(S)) - p`` for a true covariance Σ and an estimate S."""

    def _formula(self, t: Array, a: Array) -> Any:
        true, taken = np.linalg.cholesky(t), np.linalg.cholesky(a)
        logs = np.log(np.diagonal(true, 0, -2, -1)) - np.log(np.diagonal(taken, 0, -2, -1))
        trace = np.square(np.linalg.inv(taken) @ true).sum((-2, -1))
        value = np.asarray(np.fmin(trace - 2 * logs.sum(-1) - t.shape[-1], np.inf))
        # Near agreement that cancels. Sum e - log(1 + e) over the eigenvalues of (Σ - S) inv(S).
        near = value < 0.1
        excess = np.linalg.eigvalsh(whiten(t - a, taken)[near])
        value[near] = Linex()(np.log1p(excess), 0).sum(-1)
        return value[()]


@dataclass(frozen=True)
class EigenvalueRatio(_CovarianceLoss):
    """The largest eigenvalue of Σ over that of S. It is 1, and not least, at S = Σ."""

    def _formula(self, t: Array, a: Array) -> Any:
        return np.linalg.eigvalsh(t)[..., -1] / np.linalg.eigvalsh(a)[..., -1]
