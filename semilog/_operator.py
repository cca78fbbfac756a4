"""A LinearOperator as X: its two products, and estimates of what only its entries could tell."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import aslinearoperator

from semilog._arrays import Floats, real_array
from semilog._core.foreign import OperatorMatrix

_WRAPPER = type(aslinearoperator(np.eye(1)))
_PROBES = 8
#: The variance of log(mean of k squared normals), after the numbers of probes at which to stop.
_SCATTER = {2: 1.645, _PROBES: 0.284}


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
        image = np.asarray(operator.matvec(np.ones(n_cols)))
        single = np.float32 in (getattr(operator, "dtype", None), image.dtype)
        self.rounding = 1e-5 if single else 1e-11  # of the largest output
        row_sums = self._checked(image, 1.0).copy()  # the operator may reuse its output array
        try:
            column_sums = self.backward(np.ones(n_rows)).copy()
        except NotImplementedError as error:
            raise TypeError(f"{name} is an operator without rmatvec, which solve needs.") from error
        if not (np.isfinite(row_sums).all() and np.isfinite(column_sums).all()):
            raise ValueError(f"{name} is an operator whose output is NaN or infinite.")
        self.has_empty_rows = bool((row_sums == 0).any())
        self.noise = self.rounding * np.abs(row_sums).max()
        # Negative entries hide in a sum over all columns, and show in a sum over a few.
        few = np.random.default_rng(0).choice(n_cols, 1 + n_cols // 64, replace=False)
        spikes = self._sum_of(few)
        probes = self._probes(np.ones(n_rows))
        signs, probe = first = next(probes)
        usual = np.abs(probe).mean()  # sums that cancel leave rounding of the size of their terms
        for output, columns in (row_sums, slice(None)), (spikes, few):
            for u, transposed in (1, column_sums[columns]), (signs, probe[columns]):
                misfit = abs(np.sum(u * output) - transposed.sum())
                size = max(np.abs(output).sum() + np.abs(transposed).sum(), usual * len(transposed))
                if misfit > 500 * self.rounding * size:
                    raise ValueError(
                        f"{name}.rmatvec is not the transpose of {name}.matvec. Check them."
                    )
        looks_signed = any(map(self._is_negative, (row_sums, column_sums, spikes)))
        self.entry = None if looks_signed else _typical_entries(column_sums, chain([first], probes))

    def _probes(self, weights: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Vectors u, which are `weights` with random signs, each with X' u."""
        rng = np.random.default_rng(1)
        for _ in range(_PROBES):
            bits = np.unpackbits(rng.integers(256, size=len(weights) // 8 + 1, dtype=np.uint8))
            u = weights * (1.0 - 2.0 * bits[: len(weights)])
            yield u, self.backward(u.copy())

    def _probed_squares(self, weights: Floats) -> Floats:
        """Estimate (X**2)' weights**2."""
        return np.asarray(sum(probe**2 for _, probe in self._probes(weights))) / _PROBES

    def _is_negative(self, output: Floats) -> bool:
        return bool(output.min() < -self.rounding * np.abs(output).max())

    def _sum_of(self, columns: Any) -> Floats:
        """Columns of zeros, as beyond a blurred image's edge, give nothing but rounding."""
        indicator = np.bincount(columns, minlength=self.shape[1]).astype(float)
        return self._apply(self.operator.matvec, indicator, self.shape[0], self.noise)

    def _apply(self, product: Any, vector: Floats, length: int, noise: float = 0) -> Floats:
        least = vector.min()
        if not -np.inf < least <= vector.max() < np.inf:  # a trial step has left the domain
            return np.full(length, np.nan)
        with np.errstate(over="ignore", invalid="ignore"):  # the line search rejects such a step
            return self._checked(product(vector), least, noise)

    def _checked(self, output: Any, least: float, noise: float = 0) -> Floats:
        """`least` is the least entry of the input. An output within `noise` of 0 has no sign."""
        output = real_array(f"the output of {self.name}", output).reshape(-1)
        if self.has_negatives or least < 0 or not output.min() < 0:
            return output
        if self._is_negative(output) and np.abs(output).max() > noise:
            raise ValueError(
                f"{self.name} is an operator that gave {output.min():g}, at position "
                f"{output.argmin()}, for a non-negative input. Its entries must be non-negative, "
                "except under the squared and Linex losses."
            )
        return np.maximum(output, 0)

    def forward(self, v: Floats) -> Floats:
        return self._apply(self.operator.matvec, v, self.shape[0])

    def backward(self, u: Floats) -> Floats:
        return self._apply(self.operator.rmatvec, u, self.shape[1])

    def squares(self, weights: Floats, v: Floats | None = None, image: Any = None) -> Floats:
        """Estimate (X**2)' weights, given the latest product ``image = X @ v``."""
        if self.entry is None:
            return self._probed_squares(np.sqrt(weights))
        estimate = self.entry * np.abs(self.backward(weights))
        if v is None or v.min() < 0:
            return estimate
        # That is far too high for a coefficient that dominates its rows, so that they weigh less
        # than their surroundings. There H v / v, which bounds the diagonal, is the better guide.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            bound = self.backward(weights * image) / v
        return np.where(bound > 0, np.minimum(estimate, 0.2 * bound), estimate)

    def magnitudes(self, weights: Floats) -> Floats:
        """Estimate abs(X)' weights, from below."""
        signed_sums = np.abs(self.backward(weights.copy()))
        return np.maximum(signed_sums, np.sqrt(self._probed_squares(weights)))

    def gram_column(self, weights: Floats, j: int) -> Floats:
        return self.backward(weights * self._sum_of([j]))


def _typical_entries(column_sums: Floats, probes: Iterator[tuple[Floats, Floats]]) -> Floats:
    """Estimate sum(x**2) / sum(x) for each column. If all look alike, two probes are enough."""
    entry, seen = np.zeros(len(column_sums)), column_sums > 0
    sums, squares = column_sums[seen], np.zeros(np.count_nonzero(seen))
    for count, (u, probe) in enumerate(probes if seen.any() else [], 1):
        squares += (probe[seen] / sums) ** 2
        if count in _SCATTER:
            spread = np.log(np.clip(squares / count, 1 / len(u), 1))
            # Shrink the estimates together by as much of their scatter as the probes explain.
            signal = max(0.0, 1 - 1.1 * _SCATTER[count] / max(spread.var(), 1e-300))
            entry[seen] = sums * np.exp(spread.mean() + signal * (spread - spread.mean()))
            if not signal:
                break
    return entry
