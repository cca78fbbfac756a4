"""A LinearOperator as X: its two products, and estimates of what only its entries could tell."""

from typing import Any

import numpy as np

from semilog._arrays import Floats, real_array
from semilog._core.foreign import OperatorMatrix

_PROBES = 8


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
        rng = np.random.default_rng(0)
        u, v = rng.random(n_rows), rng.random(n_cols)
        image = np.asarray(operator.matvec(v.copy())).reshape(-1)
        single = np.float32 in (getattr(operator, "dtype", None), image.dtype)
        self.rounding = 1e-5 if single else 1e-11  # of the largest output
        try:
            column_sums = self.backward(np.ones(n_rows))
        except NotImplementedError as error:
            raise TypeError(f"{name} is an operator without rmatvec, which solve needs.") from error
        row_sums = self.forward(np.ones(n_cols))
        if not (np.isfinite(row_sums).all() and np.isfinite(column_sums).all()):
            raise ValueError(f"{name} is an operator whose output is NaN or infinite.")
        if abs(u @ image - v @ self.backward(u.copy())) > 1e3 * self.rounding * (u @ np.abs(image)):
            raise ValueError(f"{name}.rmatvec is not the transpose of {name}.matvec. Check them.")
        self.has_empty_rows = bool((row_sums == 0).any())
        # Negative entries hide in a sum over all columns, and show in a sum over a few.
        spikes = self.forward((v >= np.sort(v)[-1 - n_cols // 64]).astype(float))
        looks_signed = any(map(self._is_negative, (row_sums, column_sums, image, spikes)))
        self.entry = None if looks_signed else self._typical_entries(column_sums)

    def _probe(self, weights: Floats) -> Floats:
        """Estimate (X**2)' weights**2: the mean of (X' (s weights))**2 for random signs s."""
        rng = np.random.default_rng(1)
        total = np.zeros(self.shape[1])
        for _ in range(_PROBES):
            total += self.backward(weights * rng.choice([-1.0, 1.0], len(weights))) ** 2
        return total / _PROBES

    def _typical_entries(self, column_sums: Floats) -> Floats:
        """sum(x**2) / sum(x) for each column."""
        entry, seen = np.zeros(self.shape[1]), column_sums > 0
        if seen.any():
            n_rows, sums = self.shape[0], column_sums[seen]
            evenness = np.sqrt(self._probe(np.ones(n_rows))[seen]) / sums
            spread = 2 * np.log(np.clip(evenness, n_rows**-0.5, 1))
            # Shrink the estimates together by as much of their scatter as the probes explain.
            signal = max(0.0, 1 - 2.5 / _PROBES / max(spread.var(), 1e-300))
            entry[seen] = sums * np.exp(spread.mean() + signal * (spread - spread.mean()))
        return entry

    def _is_negative(self, output: Floats) -> bool:
        return bool(output.min() < -self.rounding * np.abs(output).max())

    def _apply(self, product: Any, vector: Floats, length: int) -> Floats:
        least = vector.min()
        if not -np.inf < least <= vector.max() < np.inf:  # a trial step has left the domain
            return np.full(length, np.nan)
        with np.errstate(over="ignore", invalid="ignore"):  # the line search rejects such a step
            output = real_array(f"the output of {self.name}", product(vector)).reshape(-1)
        if self.has_negatives or least < 0 or not output.min() < 0:
            return output
        if self._is_negative(output):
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
            return self._probe(np.sqrt(weights))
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
        return np.maximum(np.abs(self.backward(weights.copy())), np.sqrt(self._probe(weights)))

    def gram_column(self, weights: Floats, j: int) -> Floats:
        unit = np.zeros(self.shape[1])
        unit[j] = 1
        return self.backward(weights * self.forward(unit))
