"""A solved problem as statistics sees it. Here the first axis runs over a batch's problems."""

from typing import Any

import numpy as np

from semilog._problem import Problem
from semilog._result import Result
from semilog._validation.arrays import Floats, refuse_entries
from semilog._validation.labels import Axes
from semilog._validation.options import by_problem
from semilog._view import FitView
from semilog.stats._numerics import CACHE, quietly
from semilog.stats._rows import Rows

#: Of the loss's excess for each observation. A gap this small puts theta within a few hundredths of
#: a standard error of the minimum.
_NEAR_ENOUGH = 1e-3
#: A result belongs to a problem if their losses agree to this share of the loss, plus its square
#: times the loss's scale for an exact fit. Rounding is far smaller, and other data far larger.
_SAME_LOSS = 1e-6


class Fit(FitView):
    """A view, with what counts as an observation and which coefficients are free.

    A row that does not count has weight, loss and derivatives 0. So has every row of a problem
    that has no solution.
    """

    @quietly
    def __init__(self, problem: Problem, result: Result, frequency_weights: bool = False) -> None:
        super().__init__(problem, result)
        self._clear_what_does_not_count()
        self._require_own(result)
        self.counted = self.weights > 0
        #: How many observations each row stands for, and the precision of each of them.
        self.repeats = self.weights if frequency_weights else self.counted
        unequal = self.has("weights") and not frequency_weights
        self.precisions = self.weights if unequal else np.ones((1, 1))
        #: The middle of a sandwich is held in this unit, since the weights' squares may not fit.
        self.unit = self.weights.max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
        self.frequency_weights, self.n_obs = frequency_weights, self.repeats.sum(axis=1)
        self.excess = np.maximum(
            self.losses.sum(axis=1) - self.loss.floor * self.weights.sum(axis=1), 0
        )
        self.solved = result.converged | (result.gap < _NEAR_ENOUGH * self.excess / self.n_obs)
        self.slopes[~self.solved] = self.curvatures[~self.solved] = 0  # they could overflow
        self.free = self.lower < self.upper
        self.on_bound = self.free & ((self.theta == self.lower) | (self.theta == self.upper))
        self.has_total = self.has("total")
        A = self.penalty_rows
        small = 0 < self.penalty_curvatures.size * A.shape[1] <= CACHE  # sparse calls cost more
        self.penalty = Rows(A.toarray() if small else A, self.penalty_curvatures)
        #: Whether a penalty adds to the Hessian, so that the data need not pin theta down alone.
        self.regularised = bool(self.penalty_curvatures.any())

    def _clear_what_does_not_count(self) -> None:
        ignored = ~(self.exists[:, None] & (self.weights > 0))
        for rows in self.losses, self.slopes, self.curvatures, self.weights:
            np.copyto(rows, 0, where=ignored)

    def _require_own(self, result: Result) -> None:
        scale = np.sum(self.curvatures * self.mu**2, axis=1, where=self.weights > 0)
        allowed = _SAME_LOSS * abs(np.asarray(result.loss)) + _SAME_LOSS**2 * scale
        outside = ((self.theta < self.lower) | (self.theta > self.upper)).any(axis=1)
        differs = abs(self.objective - result.loss) > allowed
        if (np.isfinite(result.loss) & (outside | differs)).any():
            raise ValueError(
                "result did not come from this problem: its theta has another loss here, or is "
                "out of bounds. Give Problem the X, y and options that were solved."
            )

    def hessian(self, curvatures: Floats, which: slice = slice(None)) -> Floats:
        """Return H for some of the problems, given the curvatures of the data's rows."""
        H = self.gram(curvatures[which])
        return self.penalty.add_to(H, which) if self.regularised else H

    def has(self, name: str) -> bool:
        """Say whether `Problem` was given an option."""
        return ("low" if name == "prediction_bounds" else name) in self.options

    def option_for_new_rows(self, name: str, value: Any, n: int, default: float) -> Floats:
        """Check a row option for n new rows. If it is None, take what the fitted rows share."""
        if value is None and np.ndim(value := self.options.get(name, default)):
            raise ValueError(f"The fitted rows had their own {name}, so give {name} for the new.")
        values = self.sizes.field(name, value, n)
        refuse_entries(
            name, values, ~(values >= 0) | np.isinf(values), "be finite and non-negative"
        )
        return by_problem(values).T.astype(float)

    def match(self, **new: Any) -> Any:
        """Put frames in the order of the fit's columns and targets, and of the new X's rows."""
        axes = Axes.of_fit(columns=self.names, targets=self.targets)
        axes.dims, axes.units = dict(self.axes.dims), dict(self.axes.units)
        return axes.match(new).values()

    def reweighted(self, origin: Any, weights: Floats) -> Problem:
        """Return the batch of the problems numbered `origin`, with new weights and no penalty."""
        options: dict[str, Any] = {
            name: values[:, origin] if values.ndim == 2 else values
            for name, values in self.options.items()
            if name in ("offset", "noise_floor", "low", "high")
        }
        if "low" in options:
            options["prediction_bounds"] = options.pop("low"), options.pop("high")
        if self.has_total:
            options["total"] = np.broadcast_to(self.option("total"), (len(self.y), 1))[origin, 0]
        return Problem(
            self.X,
            np.where(self.counted[origin], self.y[origin], np.nan).T,
            loss=self.loss,
            weights=weights.T,
            lower=self.lower[origin].T,
            upper=self.upper[origin].T,
            n_threads=self.threads,
            **options,
        )

    @quietly
    def reachable(self) -> tuple[Floats, Floats]:
        """Return the bounds on each coefficient, tightened by any total."""
        if not self.has_total:
            return self.lower, self.upper
        total = self.option("total")
        upper = np.minimum(self.upper, self.lower + total - self.lower.sum(axis=1, keepdims=True))
        lower = np.maximum(self.lower, upper + total - upper.sum(axis=1, keepdims=True))
        return np.fmin(lower, self.theta), np.fmax(upper, self.theta)

    def require_minimum(self, result: Result) -> None:
        if not (self.batched or self.solved[0]):
            raise ValueError(
                f"result is not a minimum, so it has no standard errors. {result.message}"
            )
