"""A LinearOperator as X: its two products, and estimates of what only its entries could tell."""

from typing import Any

import numpy as np

from semilog._arrays import Floats, real_array
from semilog._core.foreign import OperatorMatrix

_PROBES = 8


def as_operator(name: str, operator: Any) -> OperatorMatrix:
    if 0 in operator.shape:
        raise ValueError(
            f"{name} needs at least one row and one column, but its shape is {operator.shape}."
        )
    return OperatorMatrix(Products(name, operator))


class Products:
    """Every method returns a new float64 vector, and none changes this object."""

    def __init__(self, name: str, operator: Any) -> None:
        self.name, self.operator = name, operator
        n_rows, n_cols = self.shape = tuple(map(int, operator.shape))
        self.has_negatives = True  # until the probes below say otherwise
        rng = np.random.default_rng(0)
        try:
            column_sums = self.backward(np.ones(n_rows))
        except NotImplementedError as error:
            raise TypeError(f"{name} is an operator without rmatvec, which solve needs.") from error
        row_sums = self.forward(np.ones(n_cols))
        if not (np.isfinite(row_sums).all() and np.isfinite(column_sums).all()):
            raise ValueError(f"{name} is an operator whose output is NaN or infinite.")
        u, v = rng.random(n_rows), rng.random(n_cols)
        image = self.forward(v)
        # An operator that works in float32 says so only by its dtype, or by its output's.
        single = np.float32 in (
            getattr(operator, "dtype", None),
            np.asarray(operator.matvec(v)).dtype,
        )
        self.rounding = 1e-5 if single else 1e-11
        if abs(u @ image - v @ self.backward(u)) > 1e3 * self.rounding * (u @ np.abs(image)):
            raise ValueError(
                f"{name}.rmatvec is not the transpose of {name}.matvec. Check the two."
            )
        spikes = self.forward((v >= np.sort(v)[-1 - n_cols // 64]).astype(float))
        self.has_negatives = any(map(self._is_negative, (row_sums, column_sums, image, spikes)))
        self.has_empty_rows = bool((row_sums == 0).any())
        # For random signs s, (X's)**2 has the mean sum(x**2).
        signs = rng.choice([-1.0, 1.0], (_PROBES, n_rows))
        self.sum_of_squares = np.mean([self.backward(s) ** 2 for s in signs], axis=0)
        self.entry = self._typical_entries(column_sums)

    def _typical_entries(self, column_sums: Floats) -> Floats:
        """sum(x**2) / sum(x) for each column."""
        seen = column_sums > 0
        if self.has_negatives or not seen.any():
            return np.zeros(self.shape[1])
        spread = np.log(
            np.maximum(self.sum_of_squares[seen] / column_sums[seen] ** 2, 1 / self.shape[0])
        )
        # Shrink the estimates together by as much of their scatter as the probes explain.
        signal = max(0.0, 1 - 2.5 / _PROBES / max(spread.var(), 1e-300))
        entry = np.zeros(self.shape[1])
        entry[seen] = column_sums[seen] * np.exp(spread.mean() + signal * (spread - spread.mean()))
        return entry

    def _is_negative(self, output: Floats) -> bool:
        return bool(output.min() < -self.rounding * np.abs(output).max())

    def _apply(self, product: Any, vector: Floats) -> Floats:
        signed_input = self.has_negatives or vector.min() < 0
        output = real_array(f"the output of {self.name}", product(vector)).reshape(-1)
        if signed_input or output.min() >= 0:
            return output
        if self._is_negative(output):
            raise ValueError(
                f"{self.name} is an operator that gave {output.min():g}, at position "
                f"{output.argmin()}, for a non-negative input. Its entries must be non-negative."
            )
        return np.maximum(output, 0)

    def forward(self, v: Floats) -> Floats:
        return self._apply(self.operator.matvec, v)

    def backward(self, u: Floats) -> Floats:
        return self._apply(self.operator.rmatvec, u)

    def squares(self, weights: Floats) -> Floats:
        """Estimate (X**2)' weights."""
        if self.has_negatives:
            return self.sum_of_squares * weights.mean()
        return self.entry * self.backward(weights)

    def magnitudes(self, weights: Floats) -> Floats:
        """Estimate abs(X)' weights, from above."""
        return np.sqrt(self.sum_of_squares * (weights @ weights))

    def gram_column(self, weights: Floats, j: int) -> Floats:
        unit = np.zeros(self.shape[1])
        unit[j] = 1
        return self.backward(weights * self.forward(unit))
