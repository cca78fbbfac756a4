"""The functions that check a problem and solve it in one call."""

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from semilog._arguments import Arguments
from semilog._backends import InMemory, make_backend
from semilog._controls import DEFAULTS, Controls, check_controls, count_problems, progress_bar
from semilog._core.bindings import driver, queue
from semilog._core.runtime.threads import cores, max_threads
from semilog._minimise import minimise
from semilog._problem import Problem
from semilog._result import Result, Status, warn_if_unfinished
from semilog._validation.arrays import whole_number


def solve(
    X: Any,
    y: ArrayLike,
    *,
    theta0: ArrayLike | None = None,
    method: Literal["auto", "descent", "newton"] = "auto",
    tol: float = DEFAULTS.tol,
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
    arguments = Arguments(X, y, **options)
    backend = make_backend(arguments, exposed=callback is not None, solved_at_once=True)
    return minimise(backend, theta0, method, tol, max_iter, max_time, callback, progress)


def solve_by(route: str | None, problem: Problem, **controls: Any) -> Result:
    """For tests: ``problem.solve(**controls)`` by a given method, whatever the solver prefers."""
    return minimise(problem._backend, route=route, **controls)


def solve_many(
    problems: Iterable[Problem | tuple[Any, ArrayLike]],
    *,
    theta0: ArrayLike | None = None,
    method: Literal["auto", "descent", "newton"] = "auto",
    tol: float = DEFAULTS.tol,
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
    team = min(threads, len(items), cores())

    def with_time_left() -> Controls:
        left = None if deadline is None else max(0.0, deadline - time.monotonic())
        return controls._replace(max_time=left)

    # Small problems share out the threads. The others use them all, one problem after another.
    with progress_bar(progress, len(items)) as bar:
        jobs = (
            _as_job(k, item, starts[k], options, threads, callback is None)
            for k, item in enumerate(items)
        )
        for small, group in groupby(jobs, itemgetter(0)):
            work = map(itemgetter(1), group)
            if small:
                counter = count_problems(bar, len(results))
                results += driver.solve_each(work, with_time_left(), Result, team, counter)
                continue
            for backend, start in work:
                results.append(backend.solve(with_time_left(), start, None))
                if bar is not None:
                    bar.update(len(results) - bar.n)
        if bar is not None:
            bar.update(len(results) - bar.n)
    if any(result._records is None or result._status for result in results):
        for result in results:
            result.theta[..., result._status == Status.NO_DATA] = np.nan
        warn_if_unfinished(results, stacklevel=2)
    return results


def _as_job(
    k: int, item: Any, theta0: Any, options: dict[str, Any], threads: int, may_share: bool
) -> tuple[bool, Any]:
    """Check item k. Return whether it is small, and what its way of solving takes."""
    try:
        if isinstance(item, (tuple, list)) and len(item) == 2:
            arguments = Arguments(item[0], item[1], n_threads=threads, **options)
            backend = make_backend(arguments, exposed=not may_share)
        elif not isinstance(item, Problem):
            raise TypeError(f"expected a Problem or a pair (X, y), got {type(item).__name__}.")
        elif options:
            raise TypeError(
                f"a Problem has its own options, so pass {', '.join(options)} to it instead."
            )
        else:
            backend = item._backend
        start = None if theta0 is None else backend.start(theta0)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"problems[{k}]: {error}") from error
    if (
        may_share
        and type(backend) is InMemory
        and not backend.batched
        and queue.is_small(backend.model)
    ):
        return True, (backend.workspace(), start, backend.arguments.names)
    return False, (backend, start)


def _starts(theta0: Any, n: int) -> Sequence[Any]:
    if not (isinstance(theta0, list | tuple) and any(x is None or np.ndim(x) for x in theta0)):
        return [theta0] * n
    if len(theta0) != n:
        raise ValueError(f"theta0 has {len(theta0)} starts, but there are {n} problems.")
    return theta0
