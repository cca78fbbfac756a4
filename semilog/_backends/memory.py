"""A problem whose arrays are all in this process."""

from typing import Any

import numpy as np

from semilog._arguments import Arguments
from semilog._backends import structure
from semilog._backends.derivatives import Points
from semilog._backends.local import Local
from semilog._core.bindings import evaluation
from semilog._core.bindings.sharing import protect
from semilog._core.matrix.base import Matrix
from semilog._core.matrix.csr import CsrMatrix
from semilog._core.matrix.dense import DenseMatrix
from semilog._core.objective.model import Model
from semilog._core.objective.objective import Objective
from semilog._validation.arrays import Flags, Floats, real_array
from semilog._validation.diagnosis import Rows, rows_of, shape_error
from semilog._validation.matrices import as_matrix, check_entries, is_clean, wild_rows
from semilog._validation.options import Shape, by_problem, column_options, row_options
from semilog._validation.screening import ignored_rows, screen_rows


class InMemory(Local):
    """If y is part of a larger batch, errors number its columns from `first_problem`."""

    _wild_rows: Flags | None = None  # those of X that could not be read

    def __init__(self, arguments: Arguments, exposed: bool, first_problem: int = 0) -> None:
        threads, signed = arguments.threads, arguments.loss.signed_matrix
        matrix = as_matrix("X", arguments.X, threads, signed)
        y = real_array("y", arguments.y, keep_float32=True)
        if not 0 < y.ndim < 3 or len(y) != matrix.n_rows:
            raise shape_error(matrix.n_rows, y.shape)
        self.arguments, self.y, self.batched, self.options = arguments, y, y.ndim == 2, {}
        if arguments.given or not is_clean(matrix, signed):
            matrix = self._check_values(matrix, first_problem)
        n_problems = y.shape[1] if self.batched else 1
        self.model = Model(
            matrix, self.y, arguments.row_loss, n_problems, threads, self.options, structure
        )
        if exposed:
            self._pins = protect(self.model)
        self._screen(first_problem)

    def _check_values(self, matrix: Matrix, first_problem: int) -> Matrix:
        """Check the options and the entries of X. Return X without those that do not count."""
        arguments = self.arguments
        given, loss, threads = arguments.given, arguments.loss, arguments.threads
        shape = Shape(matrix.n_rows, matrix.n_cols, self.y.shape[1] if self.batched else None)
        self.options = row_options(given, shape) | column_options(given, shape, threads)
        omit, signed = arguments.invalid == "omit", loss.signed_matrix
        self.y = screen_rows(matrix, self.y, self.options, loss, omit, (0, first_problem))
        if is_clean(matrix, signed):
            return matrix
        self._wild_rows = wild_rows(matrix, signed)
        ignored = ignored_rows(self.y, self.options, loss)
        return check_entries(
            "X", matrix, threads, signed=signed, ignored=ignored, columns=arguments.names
        )

    def _suspect_rows(self, objective: Objective, problem: int, theta: Floats | None) -> Rows:
        rows = rows_of(self.y, self.options, problem, evaluation.row_weights(objective))
        return rows if theta is None else rows | {"prediction": self.predict(theta[:, None])}

    def hessian(self, theta: Floats, log: bool) -> Any:
        given_as_operator = hasattr(self.arguments.X, "matvec")  # it may be held as sparse
        if isinstance(self.model.matrix, CsrMatrix) and not (self.batched or given_as_operator):
            return self.at(theta, log, Points.sparse_hessian)
        return super().hessian(theta, log)

    def predict(self, theta: Floats) -> Floats:
        if self.batched and isinstance(matrix := self.model.matrix, DenseMatrix):
            with np.errstate(all="ignore"):  # one matrix product beats one for each problem
                prediction = matrix.array @ theta
                if "offset" in self.options:
                    prediction += by_problem(self.options["offset"])
        else:
            prediction = self._answer(theta, False, Points.by_row, "prediction")
        if self._wild_rows is not None:
            prediction[self._wild_rows] = np.nan
        return prediction

    def row_losses(self, theta: Floats) -> Floats:
        return self._answer(theta, False, Points.by_row, "losses")
