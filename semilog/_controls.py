"""Checking the solver's options, and reporting its progress to the user."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from semilog._validation.arrays import Floats, non_negative_number, whole_number

PHASES = {"auto": (True, True), "descent": (True, False), "newton": (False, True)}
_MOST_ITERATIONS = 2**62  # the core counts them in 64 bits


class Controls(NamedTuple):
    """The solver's options, as the core unpacks them."""

    descent: bool = True
    newton: bool = True
    tol: float = 1e-8
    max_iter: int = 100_000
    max_time: float | None = None
    observer: Callable[..., bool] | None = None
    route: str | None = None  # forces one method, for tests


DEFAULTS = Controls()


@dataclass(frozen=True)
class Progress:
    """What a callback receives after each iteration. `problem` is the column of y."""

    theta: Floats
    loss: float
    optimality: float
    n_iter: int
    problem: int


def check_controls(
    method: Any, tol: Any, max_iter: Any, max_time: Any, callback: Any, route: str | None
) -> Controls:
    unset = max_iter is max_time is callback is route is None
    if unset and method == "auto" and type(tol) is float and tol == DEFAULTS.tol:
        return DEFAULTS  # making them anew would add a tenth to a small solve
    if not isinstance(method, str) or method not in PHASES:
        raise ValueError(f"method must be 'auto', 'descent' or 'newton', got {method!r}.")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, got {callback!r}.")
    if (tol := non_negative_number("tol", tol)) == np.inf:
        raise ValueError("tol must be finite.")
    return Controls(
        *PHASES[method],
        tol,
        DEFAULTS.max_iter
        if max_iter is None
        else min(whole_number("max_iter", max_iter, least=0), _MOST_ITERATIONS),
        None if max_time is None else non_negative_number("max_time", max_time),
        None if callback is None else observer(callback, None),
        route,
    )


def observer(callback: Any, bar: Any) -> Callable[..., bool]:
    """What the core calls after each iteration, to learn whether to stop. `bar` counts those."""

    def observe(theta: bytes, loss: float, optimality: float, n_iter: int, problem: int) -> bool:
        if bar is not None:
            bar.set_postfix_str(f"loss={loss:.9g}, optimality={optimality:.1e}", refresh=False)
            bar.update()
        try:
            if callback is not None:
                callback(Progress(np.frombuffer(theta).copy(), loss, optimality, n_iter, problem))
        except StopIteration:
            return True
        return False

    return observe


@contextmanager
def progress_bar(wanted: bool, n_problems: int | None) -> Iterator[Any]:
    """A bar that counts problems, or iterations if `n_problems` is None; None if not wanted."""
    if not wanted:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(
        total=n_problems, desc="semilog", unit="it" if n_problems is None else "problem"
    ) as bar:
        yield bar


def count_problems(bar: Any, already: int = 0) -> Callable[[int], None] | None:
    return None if bar is None else lambda done: bar.update(already + done - bar.n)
