"""Covariances from a factor of the whole Hessian, for every problem of a batch at once."""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import linalg
from scipy.sparse.linalg import LinearOperator

from semilog._arrays import Floats
from semilog.stats._fitted import Fit
from semilog.stats._linearised import NEGLIGIBLE, SINGULAR, Spread, dots, equilibrate, gram, tally
from semilog.stats._numerics import CACHE, blocks

_ROUNDING = 1e-15  # the relative error of H⁺, for each unit of its condition number
_WORTH_A_LOOP = 12  # columns from which a call for each Cholesky factor beats stacked eigenvectors


def _times(V: Any, M: Floats) -> Floats:
    """Return V times each of a stack of matrices."""
    if V.ndim == 1:
        return M if np.array_equal(V, np.arange(M.shape[1])) else M[:, V]
    if isinstance(V, np.ndarray):
        return V @ M
    k, p, r = M.shape
    return (V @ M.transpose(1, 0, 2).reshape(p, k * r)).reshape(-1, k, r).transpose(1, 0, 2)


def _sparse_quadratic(X: sp.csr_array, M: Floats) -> Floats:
    """Return xᵀ M x for each row x, from just the entries of M that it touches."""
    out, lengths = np.zeros(X.shape[0]), np.diff(X.indptr)
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        rows = np.flatnonzero(lengths == length)
        for part in blocks(len(rows), length**2, CACHE):
            entries = X.indptr[rows[part]] + np.arange(length)[:, None]
            x, j = X.data[entries], X.indices[entries].astype(np.intp)
            out[rows[part]] = np.einsum("an,abn,bn->n", x, M.take(j[:, None] * len(M) + j), x)
    return out


class DenseSystem:
    """H⁺ = R Rᵀ, by the cheapest factorisation of the scaled H that shows its rank."""

    def __init__(self, fit: Fit, curvatures: Floats) -> None:
        self.fit, self.curvatures = fit, curvatures
        small = isinstance(fit.X, sp.csr_array) and prod(fit.X.shape) <= CACHE
        self.X: Any = fit.X.toarray() if small else fit.X  # it multiplies stacks without a copy
        (k, p), n = fit.theta.shape, fit.X.shape[0]
        self.open_directions = np.maximum(fit.free.sum(axis=1) - fit.has_total, 0)
        self.rank = self.open_directions.copy()
        #: The relative error of H⁺, and of the null vectors.
        self.rounding = np.full((k, 1), NEGLIGIBLE)
        self.smoother = None if fit.L is None else (fit.L.T @ fit.L).toarray()
        self.l2 = np.broadcast_to(fit.l2, (k, 1))
        #: The eigenvectors that count, of the problems in `deficient`.
        self.basis, self.deficient = np.empty((0, p, 0)), np.empty(0, int)
        thin = 3 * n < 2 * p and fit.L is None and "prior" not in fit.penalties
        root = self._from_rows() if thin else self._from_hessian()
        self.root = np.multiply(root, self.scale[..., None], out=root)

    def _project(self, M: Floats, which: Any = slice(None)) -> Floats:
        """Remove from each column the part that would change the total."""
        if not self.fit.has_total:
            return M
        return M - self.normal[which, :, None] * (self.normal[which, None] @ M)

    def _from_rows(self) -> Floats:
        """With few rows, H = B Bᵀ for a thin B, whose QR factors leave a small eigenproblem."""
        columns = self.X.T @ np.eye(self.X.shape[0])
        self.scale, self.normal = equilibrate(self.fit, self.curvatures @ columns.T**2)
        B = self.scale[..., None] * columns * np.sqrt(self.curvatures)[:, None]
        Q, R = np.linalg.qr(self._project(B))
        values, vectors = np.linalg.eigh(R @ R.mT)
        return self._from_eigenvectors(values, Q @ vectors, np.arange(len(B)))

    def _from_hessian(self) -> Floats:
        H = gram(self.fit, self.X, self.curvatures)
        if "prior" in self.fit.penalties:
            np.einsum("kjj->kj", H)[:] += self.fit.prior
        if self.smoother is not None:
            H += self.l2[..., None] * self.smoother
        self.scale, self.normal = equilibrate(self.fit, H.diagonal(0, 1, 2))
        H *= self.scale[:, None]
        H *= self.scale[..., None]
        H = self._project(self._project(H).mT)
        rest = np.arange(len(H))
        if H.shape[1] >= _WORTH_A_LOOP:
            rest = rest[[not self._invert(H, k) for k in range(len(H))]]
        if len(rest):
            H[rest] = self._from_eigenvectors(*np.linalg.eigh(H[rest]), rest)
        return H

    def _invert(self, H: Floats, k: int) -> bool:
        """Replace H[k] by its root if it is provably far from singular. Say whether it was."""
        whole = H[k].copy()
        whole.flat[:: len(whole) + 1] += ~self.fit.free[k]  # these directions are closed anyway
        if self.fit.has_total:
            whole += np.outer(self.normal[k], self.normal[k])
        largest = linalg.norm(whole, 1, check_finite=False)
        factor, failed = linalg.lapack.dpotrf(whole.T, lower=True, overwrite_a=True)
        if failed:
            return False
        root = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
        if regular := _ROUNDING * largest * np.einsum("ij,ij", root, root) < NEGLIGIBLE:
            H[k] = self._project(root[None], [k])[0]
        return bool(regular)

    def _from_eigenvectors(self, values: Floats, vectors: Floats, which: Any) -> Floats:
        vectors, largest = self._project(vectors, which), np.maximum(values[:, -1:], 1)
        kept = values > SINGULAR * largest
        self.rank[which] = rank = kept.sum(axis=1)
        least = np.where(kept, values, 1).min(axis=1, keepdims=True)
        self.rounding[which] = _ROUNDING * largest / least
        if (short := rank < self.open_directions[which]).any():
            self.basis, self.deficient = (vectors * kept[:, None])[short], which[short]
        return vectors * np.where(kept, values**-0.5, 0)[:, None]

    @cached_property
    def row_variances(self) -> Floats:
        """xᵀ H⁺ x for each row x of X."""
        X, (k, n), (p, r) = self.X, self.curvatures.shape, self.root.shape[1:]
        # Fetching an entry of H⁺ costs about eight multiplications of a sparse product.
        tall = isinstance(X, sp.csr_array) and n > p
        if tall and 8 * np.sum(np.diff(X.indptr) ** 2.0) < (X.nnz + n) * r:
            return np.array([_sparse_quadratic(X, R @ R.T) for R in self.root]).reshape(k, n)
        if isinstance(X, np.ndarray):
            parts = [(X[rows], rows, slice(None)) for rows in blocks(n, r, max(CACHE, 256 * r))]
        else:  # few columns at a time would starve the product
            parts = [(X, slice(None), columns) for columns in blocks(r, n // 16)]
        variances = np.zeros((k, n))
        for some in blocks(k, n * r, CACHE):
            for part, rows, columns in parts:
                images = _times(part, self.root[some, :, columns])
                variances[some, rows] += dots(images, images)
        return variances

    def _reduced(self, weights: Floats, some: slice) -> Floats:
        """Return Rᵀ Xᵀ diag(w) X R for some of the problems."""
        X, R = self.X, self.root[some]
        if X.shape[0] > X.shape[1]:
            return R.mT @ gram(self.fit, X, weights[some]) @ R
        images = _times(X, R)
        return images.mT @ (images * weights[some, :, None])

    def weigh(self, noise: Floats, lone: Any, dispersion: Floats, slack: Floats) -> None:
        """Set the sandwich's middle, in the fit's unit. `lone` marks the rows of leverage 1."""
        fit, (k, p, r) = self.fit, self.root.shape
        self.slack, self.weighed = slack, np.empty_like(self.root)
        for some in blocks(k, p * r, CACHE):
            R, middle, phi = self.root[some], self._reduced(noise, some), dispersion[some, None]
            if "prior" in fit.penalties:
                middle += R.mT @ (R * (phi * fit.prior[some])[..., None])
            if self.smoother is not None:
                middle += (phi * self.l2[some])[..., None] * (R.mT @ self.smoother @ R)
            if "l1" in fit.penalties:
                bias = np.broadcast_to(fit.l1, (k, p))[some, None] @ R
                middle += bias.mT * (bias / fit.unit[some, None])
            np.matmul(R, middle * fit.unit[some, None], out=self.weighed[some])
        self.lone = self._reduced(self.curvatures * lone, slice(None)) if lone.any() else None

    def spread(self, V: Any) -> Spread:
        Z = _times(V, self.root)
        variances = dots(Z, Z)
        unchecked = np.zeros(variances.shape, bool)
        if self.lone is not None:
            unchecked = dots(Z @ self.lone, Z) > NEGLIGIBLE * variances
        sums = self._sums(Z, variances)
        return Spread(_times(V, self.weighed), Z, self._unidentified(V), unchecked, sums)

    def _unidentified(self, V: Any) -> Any:
        """Mark the functions that have more than a rounding error outside the basis."""
        (k, p), m = self.scale.shape, V.shape[0]
        found = np.zeros((k, m), bool)
        for some in blocks(len(self.deficient), p * max(m, p), CACHE):
            which, basis = self.deficient[some], self.basis[some]
            scale = self.scale[which, :, None]
            outside = _times(V, scale * (self._project(np.eye(p), which) - basis @ basis.mT))
            whole = _times(V if V.ndim == 1 else V**2, scale**2)[..., 0]
            limit = np.clip(self.rounding[which] ** 2, 1e-20, NEGLIGIBLE)
            found[which] = dots(outside, outside) > limit * whole
        return found

    def _sums(self, Z: Floats, variances: Floats) -> Floats:
        (k, m), X = variances.shape, self.X
        sums, rows = np.zeros((2, k, m)), np.flatnonzero((self.slack < np.inf).any(axis=0))
        if not len(rows):
            return sums
        X, kept = (X, rows) if isinstance(X, LinearOperator) else (X[rows], slice(None))
        n, p = X.shape
        for some in blocks(k, m * n, CACHE):
            fields = [a[some, rows] for a in (self.curvatures, self.slack, self.fit.repeats)]
            R, unit = self.root[some], Z[some] / np.sqrt(variances[some, :, None])
            XR = _times(X, R)[:, kept] if n <= p or isinstance(X, np.ndarray) else None
            for part in blocks(m, n, max(CACHE, 32 * n)):
                if XR is None:
                    images = _times(X, R @ unit[:, part].mT)[:, kept].mT.copy()
                else:
                    images = unit[:, part] @ XR.mT
                sums[:, some, part] = tally(images, *fields)
        return sums
