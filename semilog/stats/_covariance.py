"""The covariance of linear functions of theta, from the fit linearised about its solution.

With H the Hessian of the whole objective and P that of its prior and l2 penalty,

    cov = H⁺ (Xᵀ diag(noise) X + φ P + l1 l1ᵀ) H⁺,

where `noise` is the variance of each row's slope and φ the dispersion. The last two terms are the
squared bias: on average over the prior for P (as in Wahba's intervals for splines), and exactly
for l1. H⁺ inverts H along the directions that equal bounds and a total leave open. A coefficient
that merely rests on a bound counts as free, since other data could have moved it off.

A sandwich variance is a weighted sum of squared residuals, and few of them may matter. Let row i
have leverage ℓᵢ = 1 − sᵢ and the share aᵢ of a function's variance, and let dᵢ = aᵢ / sᵢ². If the
noise follows the curvatures, HC3 is on average 1 + Σ d s ℓ times the variance. Bell and McCaffrey's
degrees of freedom are that squared, over Σ dᵢ² sᵢ² + Σ_{i≠j} dᵢ dⱼ hᵢⱼ² for the hat matrix h. To
avoid the pairs, each row's neighbours are taken to have its own d, except that those of the largest
have the second largest. Then only Σ_{j≠i} hᵢⱼ² = sᵢ ℓᵢ is needed. The mean of m rows gets m − 1.

Arrays have the problems first. `V` holds one linear function in each row.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from semilog._arrays import Floats
from semilog._problem import Problem
from semilog.stats._fitted import Fit

#: The most coefficients for which H is formed. Its eigenvectors then take about a second.
DENSE_LIMIT = 2000
#: A share of a variance, or a distance from leverage 1, that rounding could account for.
NEGLIGIBLE = 1e-6
_SINGULAR = 1e-12  # an eigenvalue of the scaled H, relative to the largest, that counts as 0
_LIGHT = 0.01  # rows whose leverage is below this add less than this to 1 / df, all together
_PROBES = 32
_MAX_STEPS = 2000


class Spread(NamedTuple):
    """Covariances or variances, and the functions for which they mean nothing."""

    values: Floats
    unidentified: Any
    unchecked: Any  # resting on a row of leverage 1, whose error leaves no residual
    sums: Floats  # Σ d s ℓ and the denominator of the degrees of freedom, on a first axis


def blocks(count: int, size_of_each: int) -> Iterator[slice]:
    """Split a range so that each part's temporary arrays hold about two million numbers."""
    step = max(1, 2**21 // max(size_of_each, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def _gram(X: Any, weights: Floats) -> Floats:
    """Return Xᵀ diag(w) X for each row w of `weights`."""
    k, p = len(weights), X.shape[1]
    gram = np.zeros((k, p, p))
    if isinstance(X, np.ndarray):
        for some in blocks(k, X.size):
            for rows in blocks(len(X), p):
                gram[some] += (X[rows].T * weights[some, None, rows]) @ X[rows]
    elif weights.any():  # the solver's kernels are many times quicker than a sparse product
        squares = Problem(X, np.zeros(weights.T.shape), loss="squared", weights=weights.T / 2)
        gram[:] = np.moveaxis(squares.hessian(np.zeros((p, k))), -1, 0)
    return gram


def heavy_slack(leverage: Floats, slack: Floats, lone: Any) -> Floats:
    """Return s for the rows that can lower a function's degrees of freedom, and else infinity."""
    return np.where(~lone & (leverage > _LIGHT * slack * slack * slack), slack, np.inf)


def _sums(images: Floats, curvatures: Floats, slack: Floats, repeats: Floats) -> Floats:
    """Return `Spread.sums` from X H⁺ v / √(vᵀ H⁺ v), shape (k, m, n), which is overwritten."""
    d, heavy = np.square(images, out=images), slack < np.inf
    d *= np.where(heavy, curvatures / (repeats * slack * slack), 0)[:, None]
    own = np.where(heavy, repeats * slack, 0)
    shared = own * np.where(heavy, 1 - slack, 0)
    inflation, squares = np.vecdot(d, shared[:, None]), np.einsum("kmn,kmn,kn->km", d, d, own)
    top = d.argmax(axis=2, keepdims=True)
    largest = np.take_along_axis(d, top, 2)[..., 0]
    np.put_along_axis(d, top, 0, 2)
    single = np.take_along_axis(shared * (repeats <= 1), top[..., 0], 1)  # a repeat ties with it
    return np.stack([inflation, squares - largest * (largest - d.max(axis=2)) * single])


def _equilibrate(fit: Fit, diagonal: Floats) -> tuple[Floats, Floats]:
    """Return scales that give H a unit diagonal, and the unit normal (or 0) of the total."""
    scale = np.where(fit.free & (diagonal > 0), diagonal**-0.5, 0)
    widest = scale.max(axis=1, keepdims=True)
    scale = np.where(fit.free & (scale == 0), np.where(widest > 0, widest, 1), scale)
    return scale, fit.has_total * np.nan_to_num(scale / np.linalg.norm(scale, axis=1)[:, None])


class DenseSystem:
    """Every problem's H⁺ = R Rᵀ at once, from the eigenvectors of the scaled H."""

    def __init__(self, fit: Fit, curvatures: Floats) -> None:
        self.fit, self.curvatures = fit, curvatures
        identity = np.eye(fit.theta.shape[1])
        self.P: Any = fit.prior[:, None] * identity if "prior" in fit.penalties else 0.0
        if fit.L is not None:
            self.P = self.P + fit.l2[:, None] * (fit.L.T @ fit.L).toarray()
        H = _gram(fit.X, curvatures) + self.P
        self.scale, normal = _equilibrate(fit, np.diagonal(H, axis1=1, axis2=2))
        H *= self.scale[:, None]
        H *= self.scale[..., None]
        project = fit.free[:, None] * identity - normal[:, None] * normal[..., None]
        values, vectors = np.linalg.eigh(project @ H @ project if fit.has_total else H)
        vectors = self.scale[..., None] * (project @ vectors)
        largest = np.maximum(values[:, -1:], 1)
        kept = values > _SINGULAR * largest
        self.rank = kept.sum(axis=1)
        self.root = vectors * np.where(kept, values**-0.5, 0)[:, None]
        self.null = vectors * ~kept[:, None]
        #: The relative error of H⁺, and of the null vectors.
        self.rounding = 1e-15 * largest / np.where(kept, values, 1).min(axis=1, keepdims=True)

    @cached_property
    def row_variances(self) -> Floats:
        """xᵀ H⁺ x for each row x of X."""
        X, (k, n), p = self.fit.X, self.curvatures.shape, self.root.shape[1]
        variances = np.zeros((k, n))
        for some in blocks(k, n * p):
            for part in blocks(p, n // 16):  # few columns at a time would starve the product
                root = self.root[some, :, part].transpose(1, 0, 2)
                images = (X @ root.reshape(p, -1)).reshape(n, *root.shape[1:])
                variances[some] += np.einsum("nkj,nkj->kn", images, images)
        return variances

    def weigh(self, noise: Floats, lone: Any, dispersion: Floats, slack: Floats) -> None:
        """Set the middle of the sandwich. `lone` marks the rows of leverage 1."""
        X, R, self.slack = self.fit.X, self.root, slack
        l1 = np.broadcast_to(self.fit.l1, self.scale.shape)
        middle = _gram(X, noise) + dispersion[:, None, None] * self.P + l1[:, None] * l1[..., None]
        self.middle = R.mT @ middle @ R
        self.lone = R.mT @ _gram(X, self.curvatures * lone) @ R if np.any(lone) else None

    def spread(self, V: Floats, *, full: bool) -> Spread:
        Z = V @ self.root
        astray = ((V @ self.null) ** 2).sum(axis=2) / (self.scale**2 @ (V**2).T)
        unchecked = np.zeros(astray.shape, bool)
        if self.lone is not None:
            unchecked = np.vecdot(Z @ self.lone, Z) > NEGLIGIBLE * np.vecdot(Z, Z)
        values = Z @ self.middle @ Z.mT if full else np.vecdot(Z @ self.middle, Z)
        unidentified = astray > np.clip(self.rounding**2, 1e-20, NEGLIGIBLE)
        return Spread(values, unidentified, unchecked, self._sums(Z))

    def _sums(self, Z: Floats) -> Floats:
        (k, m, p), X = Z.shape, self.fit.X
        sums, rows = np.zeros((2, k, m)), np.flatnonzero((self.slack < np.inf).any(axis=0))
        if len(rows):
            G = Z @ self.root.mT / np.sqrt(np.vecdot(Z, Z))[..., None]
            X, kept = (X, rows) if isinstance(X, LinearOperator) else (X[rows], slice(None))
            for some in blocks(k, 16 * m * X.shape[0]):  # small enough to stay in cache
                fields = [a[some, rows] for a in (self.curvatures, self.slack, self.fit.repeats)]
                for part in blocks(m, X.shape[0]):
                    images = (G[some, part].reshape(-1, p) @ X.T)[:, kept]
                    images = images.reshape(len(fields[0]), -1, len(rows))
                    sums[:, some, part] = _sums(images, *fields)
        return sums


class IterativeSystem:
    """H⁺ by conjugate gradients, with leverages from random projections.

    Write H = Bᵀ B, where B stacks the rows of X, the prior and the penalty, each times the root of
    its curvature. For random z, the projection B H⁺ Bᵀ z has mean square ℓ in a row of leverage ℓ,
    and the remainder has 1 − ℓ. Taking ℓ from their ratio makes it exact at 0 and at 1.
    """

    rounding = 0.0

    def __init__(self, fit: Fit, curvatures: Floats) -> None:
        self.fit, self.curvatures = fit, curvatures
        self.l2 = np.broadcast_to(fit.l2, (len(curvatures), 1))
        diagonal = np.zeros_like(fit.theta)
        for k in range(len(diagonal)):
            diagonal[k] = (self._probe(k)[1] ** 2).mean(axis=1)
        self.scale, self.normal = _equilibrate(fit, diagonal)
        seen = (fit.free & (diagonal > 0)).sum(axis=1)
        open_directions = np.maximum(fit.free.sum(axis=1) - fit.has_total, 0)
        self.rank = np.minimum(np.minimum(seen, open_directions), fit.counted.sum(axis=1))

    def _probe(self, k: int) -> tuple[Floats, Floats]:
        """Return the data's part of z, and Bᵀ z. They are the same at every call."""
        fit, rng = self.fit, np.random.default_rng(0)
        z = rng.standard_normal((fit.X.shape[0], _PROBES))
        pull = fit.X.T @ (np.sqrt(self.curvatures[k])[:, None] * z)
        pull = pull + np.sqrt(fit.prior[k])[:, None] * rng.standard_normal(pull.shape)
        if fit.L is not None:
            pull += np.sqrt(self.l2[k]) * (fit.L.T @ rng.standard_normal((fit.L.shape[0], _PROBES)))
        return z, pull

    def _penalty_times(self, k: int, G: Floats) -> Floats:
        L, product = self.fit.L, self.fit.prior[k, :, None] * G
        return product if L is None else product + self.l2[k] * (L.T @ (L @ G))

    def _solve(self, k: int, right: Floats, tolerance: float) -> tuple[Floats, bool]:
        """Return H⁺ times the columns, solved as one long system, and whether that succeeded."""
        X, scale, normal = self.fit.X, self.scale[k, :, None], self.normal[k, :, None]

        def project(G: Floats) -> Floats:
            return G - normal * (normal.T @ G) if self.fit.has_total else G

        def times(flat: Floats) -> Floats:
            G = scale * project(flat.reshape(right.shape))
            image = X.T @ (self.curvatures[k, :, None] * (X @ G)) + self._penalty_times(k, G)
            return project(scale * image).ravel()

        def check(x: Floats) -> None:
            if not np.linalg.norm(x) * _SINGULAR <= size:  # running off along a null vector
                raise StopIteration

        size = np.linalg.norm(scale * right)
        b = project(scale * right).ravel()
        H = LinearOperator((b.size, b.size), matvec=times, dtype=float)
        try:
            x = cg(H, b, rtol=0, atol=tolerance * size, maxiter=_MAX_STEPS, callback=check)[0]
        except StopIteration:
            return np.zeros_like(right), False
        solved = np.linalg.norm(times(x) - b) <= 100 * tolerance * size
        return scale * project(x.reshape(right.shape)), bool(solved)

    @cached_property
    def row_variances(self) -> Floats:
        variances = np.zeros_like(self.curvatures)
        for k, curvatures in enumerate(self.curvatures):
            z, pull = self._probe(k)
            G, solved = self._solve(k, pull, 1e-7)
            if not solved:
                raise np.linalg.LinAlgError(
                    f"With over {DENSE_LIMIT} coefficients the Hessian is inverted iteratively, "
                    "and this one is too ill-conditioned for that. Add a prior or an l2 penalty."
                )
            projection = np.sqrt(curvatures)[:, None] * (self.fit.X @ G)
            inside, outside = (np.vecdot(part, part) for part in (projection, z - projection))
            variances[k] = np.where(curvatures > 0, inside / (inside + outside) / curvatures, 0)
        return variances

    def weigh(self, noise: Floats, lone: Any, dispersion: Floats, slack: Floats) -> None:
        self.noise, self.lone, self.dispersion = noise, self.curvatures * lone, dispersion
        self.slack = slack

    def spread(self, V: Floats, *, full: bool) -> Spread:
        shape = len(self.noise), len(V)
        values, sums = np.zeros(shape + shape[1:] * full), np.zeros((2, *shape))
        identified, unchecked = np.zeros((2, *shape), bool)
        inner: Any = (lambda A, B: A.T @ B) if full else partial(np.vecdot, axis=0)
        for k, l1 in enumerate(np.broadcast_to(self.fit.l1, self.scale.shape)):
            G = np.zeros(V.T.shape)
            for j, v in enumerate(V):
                G[:, j : j + 1], identified[k, j] = self._solve(k, v[:, None], 1e-10)
            images, bias = self.fit.X @ G if len(V) else self.noise[:0].T, l1[None] @ G
            values[k] = (
                inner(images, self.noise[k, :, None] * images)
                + self.dispersion[k] * inner(G, self._penalty_times(k, G))
                + inner(bias, bias)
            )
            variances, one = abs(np.vecdot(V, G.T)), slice(k, k + 1)
            unchecked[k] = self.lone[k] @ images**2 > NEGLIGIBLE * variances
            images = (images / np.sqrt(variances)).T[None]
            if len(V):
                sums[:, one] = _sums(
                    images, self.curvatures[one], self.slack[one], self.fit.repeats[one]
                )
        return Spread(values, ~identified, unchecked, sums)


def linearise(fit: Fit, curvatures: Floats) -> DenseSystem | IterativeSystem:
    return (DenseSystem if fit.theta.shape[1] <= DENSE_LIMIT else IterativeSystem)(fit, curvatures)
