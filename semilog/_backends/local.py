"""A backend whose solver runs in this process, wherever the rows of X are."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from semilog._backends.base import Backend, problems_last
from semilog._backends.derivatives import Points
from semilog._controls import Controls, count_problems
from semilog._core.bindings import driver, evaluation
from semilog._core.objective.objective import Objective
from semilog._core.solver.outcome import Remark
from semilog._result import REMARKS, Result, batch_result
from semilog._validation.arrays import Floats
from semilog._validation.diagnosis import Rows, conflict_error, invalid_rows_error


class Local(Backend):
    """A subclass builds `model`, and then calls `_screen`."""

    _workspaces: list[Objective]  # those that no thread is using

    @abstractmethod
    def _suspect_rows(self, objective: Objective, problem: int, theta: Floats | None) -> Rows:
        """Of the loaded problem, at least the first rows that are invalid or, given theta, that
        are outside their prediction bounds."""

    def _screen(self, first_problem: int = 0) -> None:
        """Refuse what the core finds that it cannot fit. Errors count from `first_problem`."""
        self._workspaces = []
        model, strict = self.model, self.arguments.invalid == "raise"
        if self.batched and (not strict or not model.n_problems or model.is_plainly_valid()):
            return
        objective = Objective(model, model.threads)
        problem = evaluation.first_invalid(objective) if self.batched else 0
        if problem is not None:
            n_invalid, out_of_range = evaluation.load(objective, problem)
            if n_invalid and strict:
                arguments = self.arguments
                raise invalid_rows_error(
                    self._suspect_rows(objective, problem, None), n_invalid, len(self.y),
                    arguments.loss, arguments.row_labels, arguments.targets,
                    first_problem + problem if self.batched else None,
                )  # fmt: skip
            if out_of_range:
                raise ValueError(REMARKS[Remark["OUT_OF_RANGE"]])
        self._workspaces.append(objective)

    def workspace(self) -> Objective:
        """Take scratch memory for one thread. It is reused if it is put back on `_workspaces`."""
        try:
            return self._workspaces.pop()
        except IndexError:
            return Objective(self.model, self.model.threads)

    def solve(self, controls: Controls, start: NDArray[Any] | None, bar: Any) -> Result:
        if self.batched:
            theta, outcomes = driver.solve_batch(self.model, controls, start, count_problems(bar))
            return batch_result(theta, outcomes, self.arguments.names, self.arguments.targets)
        objective = self.workspace()
        objective.note = None
        result = Result(driver.solve_one(objective, controls, start), self.arguments.names)
        self._workspaces.append(objective)
        return result

    def refuse_conflict(self, result: Result) -> None:
        if not self.batched and result._remark == Remark["INFEASIBLE"]:
            objective = self.workspace()
            evaluation.load(objective, 0)
            rows = self._suspect_rows(objective, 0, result.theta)
            raise conflict_error(rows, self.arguments.row_labels)

    def at(self, theta: Floats, log: bool, ask: Callable[..., Any], *others: Any) -> Any:
        """Ask something of the `Points` that have each problem at its own theta."""
        objective = self.workspace()
        answers = ask(Points(objective, theta.T, log), *others)
        self._workspaces.append(objective)
        return answers

    def _answer(self, theta: Floats, log: bool, ask: Callable[..., Any], *others: Any) -> Any:
        return problems_last(self.at(theta, log, ask, *others), self.batched)

    def loss(self, theta: Floats, log: bool) -> Any:
        return self._answer(theta, log, Points.loss)

    def loss_and_gradient(self, theta: Floats, log: bool) -> tuple[Any, Floats]:
        values, gradients = self.at(theta, log, Points.loss_and_gradient)
        return problems_last(values, self.batched), problems_last(gradients, self.batched)

    def hessian(self, theta: Floats, log: bool) -> Any:
        return self._answer(theta, log, Points.hessian)

    def hessp(self, theta: Floats, v: Floats, log: bool) -> Floats:
        return self._answer(theta, log, Points.hessp, v.T)
