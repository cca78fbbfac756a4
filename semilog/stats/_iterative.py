"""Covariances of a few functions of very many coefficients."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from semilog._validation.arrays import Floats
from semilog.stats._fitted import Fit
from semilog.stats._linearised import NEGLIGIBLE, SINGULAR, Spread, equilibrate, tally
from semilog.stats._rows import Rows

_PROBES = 32
_ROUGH = 1e-7  # the relative residual for leverages and steps, which need few digits
_MAX_STEPS = 2000
_MAX_FACTORED_STEPS = 100  # it takes one step, and one more for each cluster of tiny eigenvalues
_FACTOR_LIMIT = 12_000  # columns whose Hessian takes 1.2 GB


class IterativeSystem:
    """H⁺ by conjugate gradients, with leverages from random projections.

    Write H = Bᵀ B, where B stacks the rows of X and of the penalties, each times the root of its
    curvature. For random z, the projection B H⁺ Bᵀ z has mean square ℓ in a row of leverage ℓ,
    and the remainder has 1 − ℓ. Taking ℓ from their ratio makes it exact at 0 and at 1.

    Where a trial shows that the steps would cost more than a Cholesky factor of H, that factor
    preconditions them. Only the latest problem's is kept.
    """

    rounding = 0.0

    def __init__(self, fit: Fit, curvatures: Floats, n_functions: int) -> None:
        self.fit, self.curvatures = fit, curvatures
        self.factor: tuple[int, Floats | None] = -1, None
        p = fit.theta.shape[1]
        cost = fit.gram_cost + p**3 / 300 + 5 * p**2  # in nanoseconds, as the solver's are
        self.trial_steps = 1 + int(cost / ((_PROBES + n_functions) * fit.pass_cost))
        self.data, self.penalty = Rows(fit.X, curvatures), fit.penalty
        diagonal = np.zeros_like(fit.theta)
        for k in range(len(diagonal)):
            diagonal[k] = (self._probe(k)[1] ** 2).mean(axis=1)
        self.scale, self.normal = equilibrate(fit, diagonal)
        seen = (fit.free & (diagonal > 0)).sum(axis=1)
        open_directions = np.maximum(fit.free.sum(axis=1) - fit.has_total, 0)
        self.rank = np.minimum(np.minimum(seen, open_directions), fit.counted.sum(axis=1))

    def _probe(self, k: int, count: int = _PROBES) -> tuple[Floats, Floats]:
        """Return the data's part of z, and Bᵀ z. They are the same at every call."""
        rng = np.random.default_rng(0)
        z, rest = (rng.standard_normal((A.shape[0], count)) for A, _ in (self.data, self.penalty))
        return z, self.data.root_transposed(z, k) + self.penalty.root_transposed(rest, k)

    def _factor(self, k: int) -> Floats | None:
        if self.factor[0] != k:
            self.factor, steps = (k, None), min(self.trial_steps, _MAX_STEPS)
            fits, probe = self.scale.shape[1] <= _FACTOR_LIMIT, self._probe(k, 1)[1]
            if fits and not self._iterate(k, probe, _ROUGH, steps, None)[1]:
                self.factor = k, self._cholesky(k)
        return self.factor[1]

    def _cholesky(self, k: int) -> Floats:
        fit, scale = self.fit, self.scale[k]
        H = fit.hessian(self.curvatures, slice(k, k + 1))[0].T  # LAPACK works in place
        H *= scale
        H *= scale[:, None]
        # The shift exceeds the factor's rounding error, so that a singular H has one too.
        shift = 1e-14 * max(linalg.lapack.dlange("1", H), 1)  # type: ignore[call-arg]
        H[np.diag_indices_from(H)] += shift
        if fit.has_total:
            H = linalg.blas.dsyr(1, self.normal[k], lower=True, a=H, overwrite_a=True)
        return linalg.cho_factor(H, lower=True, overwrite_a=True, check_finite=False)[0]

    def _solve(self, k: int, right: Floats, tolerance: float) -> tuple[Floats, bool]:
        factor = self._factor(k)
        steps = _MAX_STEPS if factor is None else _MAX_FACTORED_STEPS
        return self._iterate(k, right, tolerance, steps, factor)

    def _solve_each(self, k: int, right: Floats) -> tuple[Floats, Any]:
        """Return H⁺ times the columns, and which of them are identified."""
        G, identified = np.zeros_like(right), np.ones(right.shape[1], bool)
        if right.shape[1] > 1 and self._factor(k) is not None:  # one pass over it serves them all
            sizes = np.linalg.norm(self.scale[k, :, None] * right, axis=0)
            sizes[sizes == 0] = 1
            together, solved = self._solve(k, right / sizes, 1e-10 / np.sqrt(len(sizes)))
            if solved:
                return together * sizes, identified
        for j, column in enumerate(right.T):
            G[:, j : j + 1], identified[j] = self._solve(k, column[:, None], 1e-10)
        return G, identified

    def _iterate(
        self, k: int, right: Floats, tolerance: float, steps: int, factor: Any
    ) -> tuple[Floats, bool]:
        """Return H⁺ times the columns, solved as one long system, and whether that succeeded."""
        scale, normal = self.scale[k, :, None], self.normal[k, :, None]

        def project(G: Floats) -> Floats:
            return G - normal * (normal.T @ G) if self.fit.has_total else G

        def times(flat: Floats) -> Floats:
            G = scale * project(flat.reshape(right.shape))
            image = self.data.product(G, k) + self.penalty.product(G, k)
            return project(scale * image).ravel()

        def precondition(flat: Floats) -> Floats:
            G = project(flat.reshape(right.shape))
            return project(linalg.cho_solve((factor, True), G, check_finite=False)).ravel()

        def check(x: Floats) -> None:
            if not np.linalg.norm(x) * SINGULAR <= size:  # running off along a null vector
                raise StopIteration

        size = np.linalg.norm(scale * right)
        b = project(scale * right).ravel()
        H = LinearOperator((b.size, b.size), matvec=times, dtype=float)
        M = None if factor is None else LinearOperator(H.shape, matvec=precondition, dtype=float)
        try:
            x = cg(H, b, rtol=0, atol=tolerance * size, maxiter=steps, M=M, callback=check)[0]
        except StopIteration:
            return np.zeros_like(right), False
        solved = np.linalg.norm(times(x) - b) <= 100 * tolerance * size
        return scale * project(x.reshape(right.shape)), bool(solved)

    @cached_property
    def row_variances(self) -> Floats:
        variances = np.zeros_like(self.curvatures)
        for k, curvatures in enumerate(self.curvatures):
            z, pull = self._probe(k)
            G, solved = self._solve(k, pull, _ROUGH)
            if not solved:
                raise np.linalg.LinAlgError(
                    "With this many coefficients the Hessian is inverted iteratively, and this one "
                    "is too ill-conditioned for that. Add a prior or an l2 penalty."
                )
            projection = self.data.root(G, k)
            inside, outside = (np.vecdot(part, part) for part in (projection, z - projection))
            variances[k] = np.where(curvatures > 0, inside / (inside + outside) / curvatures, 0)
        return variances

    def solve(self, right: Floats) -> Floats:
        """Return H⁺ times a gradient for each problem, or 0 if no step can remove it."""
        out = np.zeros_like(right)
        for k in np.flatnonzero(right.any(axis=1)).tolist():
            G, solved = self._solve(k, right[k, :, None], _ROUGH)
            out[k] = G[:, 0] if solved else 0
        return out

    def middle(self, noise: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
        """Prepare the middle of a sandwich, given in the fit's unit, for `left`."""
        return noise, dispersion

    def watch(self, lone: Any, slack: Floats) -> None:
        """Name the rows of leverage 1, and give `heavy_slack`, for `spread`."""
        self.lone, self.slack = self.curvatures * lone, slack

    def spread(self, V: Any) -> Spread:
        (count, p), m = self.scale.shape, V.shape[0]
        V = sp.eye_array(p, format="csr")[V] if V.ndim == 1 else V
        V = V if isinstance(V, np.ndarray) else V.toarray()
        right, sums = np.zeros((count, m, p)), np.zeros((2, count, m))
        identified, unchecked = np.zeros((2, count, m), bool)
        if not m:
            return Spread(right, ~identified, unchecked, sums)
        for k in range(count):
            G, identified[k] = self._solve_each(k, V.T)
            images, variances, one = self.fit.X @ G, abs(np.vecdot(V, G.T)), slice(k, k + 1)
            right[k] = G.T
            unchecked[k] = self.lone[k] @ images**2 > NEGLIGIBLE * variances
            fields = self.curvatures[one], self.slack[one], self.fit.repeats[one]
            sums[:, one] = tally((images / np.sqrt(variances)).T[None], *fields)
        return Spread(right, ~identified, unchecked, sums)

    def left(self, V: Any, spread: Spread, middle: tuple[Floats, Floats]) -> Floats:
        fit, (noise, dispersion), left = self.fit, middle, np.empty_like(spread.right)
        for k, slope in enumerate(fit.penalty_slope if left.size else ()):
            G = spread.right[k].T
            pull = Rows(fit.X, noise).product(G, k) + dispersion[k] * self.penalty.product(G, k)
            left[k] = fit.unit[k] * pull.T + np.outer(slope @ G, slope)
        return left

    def steps(self, spread: Spread, pulls: Floats) -> Floats:
        """Return V H⁺ times the columns of `pulls`."""
        return spread.right @ pulls

    def responses(self, spread: Spread) -> Floats:
        """Return V H⁺."""
        return spread.right
