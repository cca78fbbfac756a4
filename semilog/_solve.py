"""The functions that check a problem and solve it in one call."""

import time
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from semilog._arrays import whole_number
from semilog._controls import check_controls, count_problems, progress_bar
from semilog._core import driver
from semilog._core.objective import Objective
from semilog._core.threads import max_threads
from semilog._problem import _TOL, Problem
from semilog._result import Result, Status, warn_if_unfinished


def solve(
    X: Any,
    y: ArrayLike,
    *,
    theta0: ArrayLike | None = None,
    method: Literal["auto", "descent", "newton"] = "auto",
    tol: float = _TOL,
    max_iter: int | None = None,
    max_time: float | None = None,
    callback: Callable[[Any], object] | None = None,
    progress: bool = False,
    **options: Any,
) -> Result:
    """Find the theta >= 0 for which ``X @ theta`` is closest to y, by default in relative terms.

    This is ``Problem(X, y, **options).solve(...)``. See :class:`Problem` for X, y and the options
    of the model, and :meth:`Problem.solve` for those of the solver.

    Examples
    --------
    >>> import semilog
    >>> result = semilog.solve([[1, 0], [0, 1], [1, 1], [2, 1]], [2, 3, 6, 5])
    >>> result.converged
    True
    >>> result.theta.round(4)
    array([1.79  , 2.9351])
    """
    return Problem(X, y, **options)._solve(
        theta0, method, tol, max_iter, max_time, callback, progress, None
    )


def solve_many(
    problems: Iterable[Problem | tuple[Any, ArrayLike]],
    *,
    theta0: ArrayLike | None = None,
    method: Literal["auto", "descent", "newton"] = "auto",
    tol: float = _TOL,
    max_iter: int | None = None,
    max_time: float | None = None,
    callback: Callable[[Any], object] | None = None,
    progress: bool = False,
    n_threads: int | None = None,
    **options: Any,
) -> list[Result]:
    """Solve problems that each have their own X, across threads.

    One unfinished problem does not spoil the rest: it gets its own status, and the call emits one
    :class:`ConvergenceWarning` in all.

    Parameters
    ----------
    problems : iterable of Problem or of (X, y)
        They may have any shapes. To give each its own options, pass Problems.
    theta0 : float, array_like of shape (p,), or a list with a start or None for each problem
        Warm starts.
    method, tol, max_iter, max_time, callback, progress
        As for :meth:`Problem.solve`.
    n_threads : int, optional
        The most threads to use.
    **options
        Options of :class:`Problem`, for every (X, y) pair.

    Returns
    -------
    list of Result
    """
    controls = check_controls(method, tol, max_iter, max_time, callback, None)
    threads = max_threads() if n_threads is None else whole_number("n_threads", n_threads, least=1)
    prepared = [_as_problem(k, item, threads, options) for k, item in enumerate(problems)]
    starts = _starts(theta0, prepared)
    # Small problems share out the threads. The others use them all, one problem after another.
    small = [
        k
        for k, problem in enumerate(prepared)
        if callback is None and not problem._batched and driver.is_small(problem._model)
    ]
    results: dict[int, Result] = {}
    began = time.monotonic()
    with progress_bar(progress, len(prepared)) as bar:
        objectives = [_one_thread_workspace(prepared[k]) for k in small]
        solved = driver.solve_each(
            objectives, controls, [starts[k] for k in small], threads, count_problems(bar)
        )
        for k, fields in zip(small, solved, strict=True):
            results[k] = Result(fields, prepared[k]._names)
        for k, problem in enumerate(prepared):
            if k not in results:
                left = None if max_time is None else max(0.0, max_time - (time.monotonic() - began))
                results[k] = problem._run(
                    check_controls(method, tol, max_iter, left, callback, None), starts[k], None
                )
                if bar is not None:
                    bar.update()
    ordered = [results[k] for k in range(len(prepared))]
    if any(result._records is None or result._status for result in ordered):
        for result in ordered:
            result.theta[..., result._status == Status.NO_DATA] = float("nan")
        warn_if_unfinished(ordered, stacklevel=2)
    return ordered


def _as_problem(k: int, item: Any, threads: int, options: dict[str, Any]) -> Problem:
    if isinstance(item, Problem):
        if options:
            raise TypeError(
                f"problems[{k}] is a Problem, which has its own options, so solve_many cannot give "
                f"it {', '.join(options)}. Pass them to Problem."
            )
        return item
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise TypeError(
            f"problems[{k}] must be a Problem or a pair (X, y), got {type(item).__name__}."
        )
    try:
        return Problem(item[0], item[1], n_threads=threads, **options)
    except (TypeError, ValueError) as error:
        raise type(error)(f"problems[{k}]: {error}") from None


def _starts(theta0: Any, problems: list[Problem]) -> list[Any]:
    if not (
        isinstance(theta0, list | tuple)
        and any(start is None or np.ndim(start) for start in theta0)
    ):
        theta0 = [theta0] * len(problems)
    if len(theta0) != len(problems):
        raise ValueError(
            f"theta0 has {len(theta0)} starts, but there are {len(problems)} problems."
        )
    return [
        None if start is None else problem._start(start)
        for start, problem in zip(theta0, problems, strict=True)
    ]


def _one_thread_workspace(problem: Problem) -> Objective:
    objective = problem._workspace()
    return objective if objective.is_serial() else Objective(problem._model, 1)
