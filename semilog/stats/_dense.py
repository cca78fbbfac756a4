"""Covariances from a factor of the whole Hessian, for every problem of a batch at once."""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import linalg
from scipy.sparse.linalg import LinearOperator

from semilog._validation.arrays import Floats
from semilog.stats._fitted import Fit
from semilog.stats._linearised import NEGLIGIBLE, SINGULAR, Spread, dots, equilibrate, tally
from semilog.stats._numerics import CACHE, blocks
from semilog.stats._rows import Rows, times

_ROUNDING = 1e-15  # the relative error of H⁺, for each unit of its condition number
_WORTH_A_LOOP = 12  # columns from which a call for each Cholesky factor beats stacked eigenvectors
_WEAK = 1e-8  # an eigenvalue of H, beside the largest, that loses half its digits to rounding
_MOST_REFINED = 2**25  # rows times weak directions; their images then take 270 MB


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
    """H⁺ = R Rᵀ, by the cheapest factorisation of the scaled H that shows its rank.

    Write H = Bᵀ B, where B stacks the rows of X and of the penalties, each times the root of its
    curvature. Forming H squares the condition number, so the directions in which it is weak are
    measured again by a QR factor of their images under B. `refined` says that some of them count.
    Nothing may then pass through a product like XᵀDX.
    """

    def __init__(self, fit: Fit, curvatures: Floats) -> None:
        self.fit, self.curvatures = fit, curvatures
        small = isinstance(fit.X, sp.csr_array) and prod(fit.X.shape) <= CACHE
        self.X: Any = fit.X.toarray() if small else fit.X  # it multiplies stacks without a copy
        (k, p), n = fit.theta.shape, fit.X.shape[0]
        self.open_directions = np.maximum(fit.free.sum(axis=1) - fit.has_total, 0)
        self.rank = self.open_directions.copy()
        #: The relative error of H⁺, and of the null vectors.
        self.rounding = np.full((k, 1), NEGLIGIBLE)
        self.refined = False
        #: The eigenvectors that count, of the problems in `deficient`.
        self.basis, self.deficient = np.empty((0, p, 0)), np.empty(0, int)
        thin = 3 * n < 2 * p and not fit.regularised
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
        H = self.fit.hessian(self.curvatures)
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
        largest = linalg.lapack.dlange("1", whole.T)  # type: ignore[call-arg]
        factor, failed = linalg.lapack.dpotrf(whole.T, lower=True, overwrite_a=True)
        if failed:
            return False
        root = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
        if regular := _ROUNDING * largest * np.einsum("ij,ij", root, root) < NEGLIGIBLE:
            H[k] = self._project(root[None], [k])[0]
        return bool(regular)

    def _from_eigenvectors(self, values: Floats, vectors: Floats, which: Any) -> Floats:
        vectors, largest = self._project(vectors, which), np.maximum(values[:, -1:], 1)
        strong, (p, r) = values > _WEAK * largest, vectors.shape[1:]
        doubtful = np.flatnonzero(strong.sum(axis=1) < np.minimum(self.open_directions[which], r))
        q, n = r - strong[doubtful].sum(axis=1).min(initial=r), self.X.shape[0]
        kept = values > SINGULAR * largest
        root = vectors * np.where(kept, values**-0.5, 0)[:, None]
        conditions = np.where(kept, largest / values, 1)
        if n * q > _MOST_REFINED:
            doubtful = doubtful[:0]
        for some in blocks(len(doubtful), (n + p) * q + p * r):
            k = doubtful[some]
            weak, sizes, turn = self._refine(vectors[k, :, :q], root[k, :, q:], which[k])
            kept[k, :q] = counts = sizes > SINGULAR * np.sqrt(largest[k])
            vectors[k, :, :q] = vectors[k, :, :q] @ turn
            root[k, :, :q] = weak @ turn * np.where(counts, 1 / sizes, 0)[:, None]
            conditions[k, :q] = np.where(counts, np.sqrt(largest[k]) / sizes, 1)
            self.refined |= bool((counts & (sizes**2 <= _WEAK * largest[k])).any())
        self.rank[which] = rank = kept.sum(axis=1)
        self.rounding[which] = _ROUNDING * conditions.max(axis=1, keepdims=True)
        if (short := rank < self.open_directions[which]).any():
            self.basis, self.deficient = (vectors * kept[:, None])[short], which[short]
        return root

    def _refine(self, weak: Floats, strong: Floats, which: Any) -> tuple[Floats, Floats, Floats]:
        """Make the weak directions conjugate to the root of the strong ones.

        Return them, and the singular values and right singular vectors of their images under B.
        """
        scale, q = self.scale[which, :, None], weak.shape[2]
        terms = Rows(self.X, self.curvatures), self.fit.penalty
        for _ in range(2):  # each pass gains the eight digits that the strong root has
            pull = sum(term.product(scale * weak, which) for term in terms)
            weak = weak - strong @ (strong.mT @ (scale * pull))
        images = [term.root(scale * weak, which) for term in terms]
        square = np.zeros((len(weak), q, q))  # for when there are fewer rows than directions
        factor = np.linalg.qr(np.concatenate([*images, square], axis=1), mode="r")
        _, sizes, turn = np.linalg.svd(factor)
        return weak, sizes, turn.mT

    @cached_property
    def row_variances(self) -> Floats:
        """xᵀ H⁺ x for each row x of X."""
        X, (k, n), (p, r) = self.X, self.curvatures.shape, self.root.shape[1:]
        # Fetching an entry of H⁺ costs about eight multiplications of a sparse product.
        tall = isinstance(X, sp.csr_array) and n > p and not self.refined
        if tall and 8 * np.sum(np.diff(X.indptr) ** 2.0) < (X.nnz + n) * r:
            return np.array([_sparse_quadratic(X, R @ R.T) for R in self.root]).reshape(k, n)
        if isinstance(X, np.ndarray):
            parts = [(X[rows], rows, slice(None)) for rows in blocks(n, r, max(CACHE, 256 * r))]
        else:  # few columns at a time would starve the product
            parts = [(X, slice(None), columns) for columns in blocks(r, n // 16)]
        variances = np.zeros((k, n))
        for some in blocks(k, n * r, CACHE):
            for part, rows, columns in parts:
                images = times(part, self.root[some, :, columns])
                variances[some, rows] += dots(images, images)
        return variances

    def _reduced(self, weights: Floats, some: slice) -> Floats:
        """Return Rᵀ Xᵀ diag(w) X R for some of the problems."""
        X, R, w = self.X, self.root[some], weights[some]
        (k, p, r), n = R.shape, X.shape[0]
        if n > p and not self.refined:
            return R.mT @ self.fit.gram(w) @ R
        reduced = np.empty((k, r, r))
        for part in blocks(k, n * r):
            for columns in blocks(r, n):
                images = times(X, R[part, :, columns]) * w[part, :, None]
                reduced[part, :, columns] = R[part].mT @ times(X.T, images)
        return reduced

    def solve(self, right: Floats) -> Floats:
        """Return H⁺ times a gradient for each problem."""
        return (self.root @ (self.root.mT @ right[..., None]))[..., 0]

    def middle(self, noise: Floats, dispersion: Floats) -> Floats:
        """Prepare the middle of a sandwich, given in the fit's unit, for `left`."""
        fit, (k, p, r) = self.fit, self.root.shape
        weighed = np.empty_like(self.root)
        for some in blocks(k, p * r, CACHE):
            R, middle, phi = self.root[some], self._reduced(noise, some), dispersion[some, None]
            if fit.regularised:
                middle += phi[..., None] * (R.mT @ fit.penalty.product(R, some))
            if fit.penalty_slope[some].any():
                bias = fit.penalty_slope[some, None] @ R
                middle += bias.mT * (bias / fit.unit[some, None])
            np.matmul(R, middle * fit.unit[some, None], out=weighed[some])
        return weighed

    def watch(self, lone: Any, slack: Floats) -> None:
        """Name the rows of leverage 1, and give `heavy_slack`, for `spread`."""
        self.slack = slack
        self.lone = self._reduced(self.curvatures * lone, slice(None)) if lone.any() else None

    def spread(self, V: Any) -> Spread:
        Z = times(V, self.root)
        variances = dots(Z, Z)
        unchecked = np.zeros(variances.shape, bool)
        if self.lone is not None:
            unchecked = dots(Z @ self.lone, Z) > NEGLIGIBLE * variances
        return Spread(Z, self._unidentified(V), unchecked, self._sums(Z, variances))

    def left(self, V: Any, spread: Spread, middle: Floats) -> Floats:
        return times(V, middle)

    def steps(self, spread: Spread, pulls: Floats) -> Floats:
        """Return V H⁺ times the columns of `pulls`."""
        return spread.right @ (self.root.mT @ pulls)

    def responses(self, spread: Spread) -> Floats:
        """Return V H⁺."""
        return spread.right @ self.root.mT

    def _unidentified(self, V: Any) -> Any:
        """Mark the functions that have more than a rounding error outside the basis."""
        (k, p), m = self.scale.shape, V.shape[0]
        found = np.zeros((k, m), bool)
        for some in blocks(len(self.deficient), p * max(m, p), CACHE):
            which, basis = self.deficient[some], self.basis[some]
            scale = self.scale[which, :, None]
            outside = times(V, scale * (self._project(np.eye(p), which) - basis @ basis.mT))
            whole = times(V if V.ndim == 1 else V**2, scale**2)[..., 0]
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
            XR = times(X, R)[:, kept] if n <= p or isinstance(X, np.ndarray) else None
            for part in blocks(m, n, max(CACHE, 32 * n)):
                if XR is None:
                    images = times(X, R @ unit[:, part].mT)[:, kept].mT.copy()
                else:
                    images = unit[:, part] @ XR.mT
                sums[:, some, part] = tally(images, *fields)
        return sums
