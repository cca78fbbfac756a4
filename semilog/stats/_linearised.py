"""The covariance of linear functions of theta, from the fit linearised about its solution.

With H the Hessian of the whole objective, P that of its penalties and b their linear part,

    cov = H⁺ (Xᵀ diag(noise) X + φ P + b bᵀ) H⁺,

where `noise` is the variance of each row's slope and φ the dispersion. The last two terms are the
squared bias: on average over the prior for P (as in Wahba's intervals for splines), and exactly
for b. H⁺ inverts H along the directions that equal bounds and a total leave open. A coefficient
that merely rests on a bound counts as free, since other data could have moved it off.

Where a bound holds, θ is not linear in the noise. Coefficients that are truly 0 can only err
upwards, which pushes all the others down. The unbounded step θ − H⁺ g, for the gradient g, is
linear again and has that covariance. So an interval joins one about θ to one about the step.

A sandwich variance is a weighted sum of squared residuals, and few of them may matter. Let row i
have leverage ℓᵢ = 1 − sᵢ and the share aᵢ of a function's variance, and let dᵢ = aᵢ / sᵢ². If the
noise follows the curvatures, HC3 is on average 1 + Σ d s ℓ times the variance. Bell and McCaffrey's
degrees of freedom are that squared, over Σ dᵢ² sᵢ² + Σ_{i≠j} dᵢ dⱼ hᵢⱼ² for the hat matrix h. To
avoid the pairs, each row's neighbours are taken to have its own d, except that those of the largest
have the second largest. Then only Σ_{j≠i} hᵢⱼ² = sᵢ ℓᵢ is needed. The mean of m rows gets m − 1.

Arrays have the problems first. `V` holds one linear function in each row, dense or sparse, or is a
vector of the positions of single coefficients.
"""

from typing import Any, NamedTuple

import numpy as np

from semilog._validation.arrays import Floats
from semilog.stats._fitted import Fit

#: A share of a variance, or a distance from leverage 1, that rounding could account for.
NEGLIGIBLE = 1e-6
#: An eigenvalue of the scaled H, or a singular value of its root, that counts as 0 beside the
#: largest. Rounding leaves it three digits.
SINGULAR = 1e-12
_LIGHT = 0.01  # rows whose leverage is below this add less than this to 1 / df, all together


class Spread(NamedTuple):
    """Linear functions as a system has solved for them, and those that have no variance.

    Their covariance is ``system.left(V, spread, middle) @ right.mT``.
    """

    right: Floats
    unidentified: Any
    unchecked: Any  # resting on a row of leverage 1, whose error leaves no residual
    sums: Floats  # Σ d s ℓ and the denominator of the degrees of freedom, on a first axis


def dots(a: Floats, b: Floats) -> Floats:
    """Unlike `numpy.vecdot`, this is quick for short vectors."""
    return np.einsum("...j,...j", a, b)


def heavy_slack(leverage: Floats, slack: Floats, lone: Any) -> Floats:
    """Return s for the rows that can lower a function's degrees of freedom, and else infinity."""
    return np.where(~lone & (leverage > _LIGHT * slack * slack * slack), slack, np.inf)


def tally(images: Floats, curvatures: Floats, slack: Floats, repeats: Floats) -> Floats:
    """Return `Spread.sums` from X H⁺ v / √(vᵀ H⁺ v), shape (k, m, n), which is overwritten."""
    d, heavy = np.square(images, out=images), slack < np.inf
    d *= np.where(heavy, curvatures / (repeats * slack * slack), 0)[:, None]
    own = np.where(heavy, repeats * slack, 0)
    shared = own * np.where(heavy, 1 - slack, 0)
    inflation, squares = np.vecdot(d, shared[:, None]), np.einsum("kmn,kmn,kn->km", d, d, own)
    top = d.argmax(axis=2, keepdims=True)
    largest = np.take_along_axis(d, top, 2)[..., 0]
    np.put_along_axis(d, top, 0, 2)
    alone = np.where(repeats <= 1, shared, 0)  # a repeat ties with the largest
    single = np.take_along_axis(alone, top[..., 0], 1)
    return np.stack([inflation, squares - largest * (largest - d.max(axis=2)) * single])


def equilibrate(fit: Fit, diagonal: Floats) -> tuple[Floats, Floats]:
    """Return scales that give H a unit diagonal, and the unit normal (or 0) of the total."""
    scale = np.where(fit.free & (diagonal > 0), diagonal**-0.5, 0)
    if not (fit.has_total or (scale == 0).any()):
        return scale, np.zeros_like(scale)
    widest = scale.max(axis=1, keepdims=True)
    scale = np.where(fit.free & (scale == 0), np.where(widest > 0, widest, 1), scale)
    return scale, fit.has_total * np.nan_to_num(scale / np.linalg.norm(scale, axis=1)[:, None])
