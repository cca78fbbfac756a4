"""A LinearOperator as X: its two products, and estimates of what only its entries could tell."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import aslinearoperator

from semilog._core.matrix.operator import OperatorMatrix
from semilog._validation.arrays import Floats, real_array

_WRAPPER = type(aslinearoperator(np.eye(1)))
_PROBES = 8  # products for an estimate of squares, whose relative error is then at most √(2 / 8)
_EPSILON = float(np.finfo(float).eps)
_TINY = 1e-300  # stands for a variance of 0 in a divisor
_DOUBLE_ROUNDING = 1e-13  # long sums and FFTs in float64 stay below this
#: Of the largest output: what float32 arithmetic anywhere in an operator can account for.
_SINGLE_ROUNDING = 1e-5
_COARSEST = 1e-2  # an error beyond this is no rounding, even in half precision
#: Times the error that the test of linearity saw. That is a mean over two products, and the worst
#: entry of a later one is larger.
_LEEWAY = 100
_INEXACT = np.pi / 4  # a factor that changes every digit, and so every rounding
#: The variance of log(mean of k squared normals), after the numbers of probes at which to stop.
_SCATTER = {2: 1.645, _PROBES: 0.284}
_SCATTER_MARGIN = 1.1  # an observed variance is itself noisy, so a little more is still no signal
#: One column in this many enters the probe for negative entries, so that few share a row and a
#: positive entry seldom hides a negative one.
_SPIKE_SPACING = 64
#: Of H v / v, which sums a whole row of H and so exceeds its diagonal wherever columns overlap.
_DIAGONAL_SHARE = 0.2
#: Fixed, so that every run gives the same answer, and distinct, so that the draws are unrelated.
_SPIKE_SEED, _PROBE_SEED, _CANCELLATION_SEED = range(3)


def wrapped_matrix(operator: Any) -> Any:
    """The NumPy or SciPy matrix that ``aslinearoperator`` made this from, or None."""
    held = operator.A if type(operator) is _WRAPPER else None
    return held if isinstance(held, np.ndarray) or issparse(held) else None


def as_operator(name: str, operator: Any, signed: bool) -> OperatorMatrix:
    """`signed` says that the loss allows negative entries, which no probe can then rule out."""
    if 0 in operator.shape:
        raise ValueError(
            f"{name} needs at least one row and one column, but its shape is {operator.shape}."
        )
    return OperatorMatrix(Products(name, operator, signed))


class Products:
    """Every method returns a float64 vector, and none changes this object."""

    def __init__(self, name: str, operator: Any, signed: bool) -> None:
        self.name, self.operator, self.has_negatives = name, operator, signed
        n_rows, n_cols = self.shape = tuple(map(int, operator.shape))
        row_sums = self._raw(operator.matvec, np.ones(n_cols))
        try:
            column_sums = self._raw(operator.rmatvec, np.ones(n_rows))
        except NotImplementedError as error:
            raise TypeError(f"{name} is an operator without rmatvec, which solve needs.") from error
        if not (np.isfinite(row_sums).all() and np.isfinite(column_sums).all()):
            raise ValueError(f"{name} is an operator whose output is NaN or infinite.")
        #: The largest output for inputs of at most 1, forward and backward, if X >= 0.
        self.gains = np.abs(row_sums).max(), np.abs(column_sums).max()
        # Negative entries hide in a sum over all columns, and show in a sum over a few.
        rng = np.random.default_rng(_SPIKE_SEED)
        few = rng.choice(n_cols, 1 + n_cols // _SPIKE_SPACING, replace=False)
        indicator = np.bincount(few, minlength=n_cols).astype(float)
        spikes = self._raw(operator.matvec, indicator)
        signs = _random_signs(np.random.default_rng(_PROBE_SEED), n_rows)  # the first of `_probes`
        probe = self._raw(operator.rmatvec, signs.copy())

        nonlinearity = max(
            self._nonlinearity(operator.matvec, indicator, spikes, row_sums),
            self._nonlinearity(operator.rmatvec, signs, probe, column_sums),
        )
        if not nonlinearity <= _COARSEST:
            raise ValueError(
                f"{name} is an operator that is not linear: its product with a sum is not the sum "
                "of its products. Pass a constant part as offset, and take out any clipping."
            )
        #: The relative error that is put down to rounding, and not to a fault of the operator.
        self.leeway = min(max(_LEEWAY * nonlinearity, _SINGLE_ROUNDING), _COARSEST)
        asymmetry = _asymmetry(row_sums, column_sums, few, spikes, signs, probe)
        if asymmetry > self.leeway:
            raise ValueError(f"{name}.rmatvec is not the transpose of {name}.matvec. Check them.")
        outputs = (row_sums, self.gains[0]), (spikes, self.gains[0]), (column_sums, self.gains[1])
        negativity = max(_relative(-output.min(), gain) for output, gain in outputs)
        looks_signed = negativity > self.leeway
        if not signed:
            row_sums, _, column_sums = (self._clipped(*each) for each in outputs)
        #: The relative error of a product, whatever dtype the operator declares. The
        #: nonlinearity is doubled because it is relative to the sizes of two products.
        self.precision = max(2 * nonlinearity, asymmetry, 0 if signed else negativity)
        if self.precision < _DOUBLE_ROUNDING:
            self.precision = _EPSILON
        self.has_empty_rows = bool((row_sums == 0).any())
        probes = chain([(signs, probe)], self._probes(np.ones(n_rows), first=1))
        self.entry = None if looks_signed else _typical_entries(column_sums, probes)

    def _raw(self, product: Any, vector: Floats) -> Floats:
        """A copy, since the operator may reuse its output array."""
        return real_array(f"the output of {self.name}", product(vector)).flatten()

    def _nonlinearity(self, product: Any, v: Floats, image: Floats, sums: Floats) -> float:
        """`image` and `sums` are the products with v and with ones."""
        error = self._raw(product, _INEXACT * v + _INEXACT**2) - _INEXACT * (
            image + _INEXACT * sums
        )
        return _relative(np.abs(error).sum(), np.abs(image).sum() + np.abs(sums).sum())

    def _probes(self, weights: Floats, first: int = 0) -> Iterator[tuple[Floats, Floats]]:
        """Vectors u, which are `weights` with random signs, each with X' u."""
        rng = np.random.default_rng(_PROBE_SEED)
        for count in range(_PROBES):
            u = weights * _random_signs(rng, len(weights))
            if count >= first:
                yield u, self.rmatvec(u.copy())

    def _probed_squares(self, weights: Floats) -> Floats:
        """Estimate (X**2)' weights**2."""
        return np.asarray(sum(probe**2 for _, probe in self._probes(weights))) / _PROBES

    def _apply(self, product: Any, vector: Floats, length: int, gain: float) -> Floats:
        least, greatest = vector.min(), vector.max()
        if not -np.inf < least <= greatest < np.inf:  # a trial step has left the domain
            return np.full(length, np.nan)
        with np.errstate(over="ignore", invalid="ignore"):  # the line search rejects such a step
            output = real_array(f"the output of {self.name}", product(vector)).reshape(-1)
            if self.has_negatives or least < 0:
                return output
            return self._clipped(output, gain * greatest)

    def _clipped(self, output: Floats, largest: float) -> Floats:
        """The output for a non-negative input, which could be as great as `largest`."""
        if not (least := output.min()) < 0:
            return output
        if least < -self.leeway * largest:
            raise ValueError(
                f"{self.name} is an operator that gave {least:g}, at position "
                f"{output.argmin()}, for a non-negative input. Its entries must be non-negative, "
                "except under the squared and Linex losses."
            )
        return np.maximum(output, 0)

    def matvec(self, v: Floats) -> Floats:
        return self._apply(self.operator.matvec, v, self.shape[0], self.gains[0])

    def rmatvec(self, u: Floats) -> Floats:
        return self._apply(self.operator.rmatvec, u, self.shape[1], self.gains[1])

    def errors(self, v: Floats) -> Floats:
        """About the error in each entry of X v, for v >= 0. That of an FFT is spread over all of
        them, however small, so it is also observed."""
        with np.errstate(over="ignore", invalid="ignore"):
            image = self._raw(self.operator.matvec, v.copy())
            observed = np.abs(self._raw(self.operator.matvec, _INEXACT * v) / _INEXACT - image)
            size = np.abs(image)
            if self.entry is None:  # terms may cancel
                signs = _random_signs(np.random.default_rng(_CANCELLATION_SEED), len(v))
                size = np.maximum(size, np.abs(self.matvec(signs * v)))
            elif not self.has_negatives:
                observed = np.maximum(observed, -image)
        return np.maximum(self.precision * size, observed)

    def squares(self, weights: Floats, v: Floats | None = None, image: Any = None) -> Floats:
        """Estimate (X**2)' weights, given the latest product ``image = X @ v``."""
        if self.entry is None:
            return self._probed_squares(np.sqrt(weights))
        estimate = self.entry * np.abs(self.rmatvec(weights))
        if v is None or v.min() < 0:
            return estimate
        # That is far too high for a coefficient that dominates its rows, so that they weigh less
        # than their surroundings. There H v / v, which bounds the diagonal, is the better guide.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            bound = self.rmatvec(weights * image) / v
        return np.where(bound > 0, np.minimum(estimate, _DIAGONAL_SHARE * bound), estimate)

    def magnitudes(self, weights: Floats) -> Floats:
        """Estimate abs(X)' weights, from below."""
        signed_sums = np.abs(self.rmatvec(weights.copy()))
        return np.maximum(signed_sums, np.sqrt(self._probed_squares(weights)))

    def _column(self, j: int) -> Floats:
        return self.matvec(np.eye(1, self.shape[1], j)[0])

    def columns(self) -> Floats:
        X = np.empty(self.shape, order="F")
        for j in range(self.shape[1]):
            X[:, j] = self._column(j)
        return X

    def gram_column(self, weights: Floats, j: int) -> Floats:
        return self.rmatvec(weights * self._column(j))


def _random_signs(rng: np.random.Generator, n: int) -> Floats:
    return 1.0 - 2.0 * np.unpackbits(rng.integers(256, size=n // 8 + 1, dtype=np.uint8))[:n]


def _relative(error: float, size: float) -> float:
    return float(error / size) if size else np.inf if error > 0 else 0.0


def _asymmetry(
    row_sums: Floats, column_sums: Floats, few: Any, spikes: Floats, signs: Floats, probe: Floats
) -> float:
    """The most that u . (X v) and (X' u) . v differ, over the products at hand."""
    usual, worst = np.abs(probe).mean(), 0.0  # sums that cancel keep the rounding of their terms
    for output, columns in (row_sums, slice(None)), (spikes, few):
        for u, transposed in (1, column_sums[columns]), (signs, probe[columns]):
            size = max(np.abs(output).sum() + np.abs(transposed).sum(), usual * len(transposed))
            worst = max(worst, _relative(abs(np.sum(u * output) - transposed.sum()), size))
    return worst


def _typical_entries(column_sums: Floats, probes: Iterator[tuple[Floats, Floats]]) -> Floats:
    """Estimate sum(x**2) / sum(x) for each column. If all look alike, two probes are enough."""
    entry, seen = np.zeros(len(column_sums)), column_sums > 0
    sums, squares = column_sums[seen], np.zeros(np.count_nonzero(seen))
    for count, (u, probe) in enumerate(probes if seen.any() else [], 1):
        squares += (probe[seen] / sums) ** 2
        if count in _SCATTER:
            spread = np.log(np.clip(squares / count, 1 / len(u), 1))
            # Shrink the estimates together by as much of their scatter as the probes explain.
            signal = max(0.0, 1 - _SCATTER_MARGIN * _SCATTER[count] / max(spread.var(), _TINY))
            entry[seen] = sums * np.exp(spread.mean() + signal * (spread - spread.mean()))
            if not signal:
                break
    return entry
