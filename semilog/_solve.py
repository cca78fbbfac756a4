"""The functions that check a problem and solve it in one call."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from semilog._arrays import whole_number
from semilog._controls import Controls, check_controls, progress_bar
from semilog._core import driver
from semilog._core.objective import Objective
from semilog._core.threads import max_threads
from semilog._problem import _TOL, Problem, problem_class
from semilog._result import Result, Status, warn_if_unfinished

_Job = tuple[Problem, Any]  # with its start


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
    kind = Problem if type(y) is np.ndarray else problem_class(X, y, solved_at_once=True)
    return kind(X, y, **options)._solve(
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
    deadline = None if max_time is None else time.monotonic() + max_time
    threads = max_threads() if n_threads is None else whole_number("n_threads", n_threads, least=1)
    items = list(problems)
    starts = _starts(theta0, len(items))
    results: list[Result] = []
    with progress_bar(progress, len(items)) as bar:
        checked = (_as_problem(k, x, threads, starts[k], options) for k, x in enumerate(items))
        for group in _groups(checked, threads):
            for result in _solve_group(group, controls, deadline, threads):
                results.append(result)
                if bar is not None:
                    bar.update()
    if any(result._records is None or result._status for result in results):
        for result in results:
            result.theta[..., result._status == Status.NO_DATA] = np.nan
        warn_if_unfinished(results, stacklevel=2)
    return results


def _groups(problems: Iterable[_Job], threads: int) -> Iterator[list[_Job]]:
    """Enough work to share out, and little enough that its memory is reused while in cache."""
    group, values = [], 0
    for job in problems:
        group.append(job)
        values += 500 + len(job[0]._y) * job[0]._model.n_cols
        if values > 30_000 * threads and len(group) % threads == 0:
            yield group
            group, values = [], 0
    yield group


def _solve_group(
    group: list[_Job], controls: Controls, deadline: float | None, threads: int
) -> Iterator[Result]:
    """Small problems share out the threads. The others use them all, one problem after another."""

    def with_time_left() -> Controls:
        left = None if deadline is None else max(0.0, deadline - time.monotonic())
        return controls._replace(max_time=left)

    small = {
        k: _one_thread_workspace(problem)
        for k, (problem, _) in enumerate(group)
        if controls.observer is None and not problem._batched and driver.is_small(problem._model)
    }
    starts = [group[k][1] for k in small]
    solved = iter(driver.solve_each(list(small.values()), with_time_left(), starts, threads))
    for k, (problem, start) in enumerate(group):
        if k in small:
            yield Result(next(solved), problem._names)
        else:
            yield problem._run(with_time_left(), start, None)


def _as_problem(k: int, item: Any, threads: int, theta0: Any, options: dict[str, Any]) -> _Job:
    """Check item k, and return it with its start."""
    try:
        if isinstance(item, Problem):
            if options:
                raise TypeError(
                    f"a Problem has its own options, so pass {', '.join(options)} to it instead."
                )
        elif isinstance(item, (tuple, list)) and len(item) == 2:
            item = Problem(item[0], item[1], n_threads=threads, **options)
        else:
            raise TypeError(f"expected a Problem or a pair (X, y), got {type(item).__name__}.")
        return item, None if theta0 is None else item._start(theta0)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"problems[{k}]: {error}") from error


def _starts(theta0: Any, count: int) -> Sequence[Any]:
    if not (isinstance(theta0, list | tuple) and any(x is None or np.ndim(x) for x in theta0)):
        return [theta0] * count
    if len(theta0) != count:
        raise ValueError(f"theta0 has {len(theta0)} starts, but there are {count} problems.")
    return theta0


def _one_thread_workspace(problem: Problem) -> Objective:
    objective = problem._workspace()
    return objective if objective.is_serial() else Objective(problem._model, 1)
