"""One solve, from the user's controls to a result and its warning."""

from typing import Any

import numpy as np

from semilog._backends import Backend
from semilog._controls import DEFAULTS, check_controls, observer, progress_bar
from semilog._result import Result, warn_if_unfinished


def minimise(
    backend: Backend, theta0: Any = None, method: Any = "auto", tol: Any = DEFAULTS.tol,
    max_iter: Any = None, max_time: Any = None, callback: Any = None, progress: Any = False,
    route: str | None = None,
) -> Result:  # fmt: skip
    """`route` forces one method. Call this straight from a public function, for the warning."""
    start = None if theta0 is None else backend.start(theta0)
    controls = check_controls(method, tol, max_iter, max_time, callback, route)
    if progress:
        with progress_bar(True, backend.shape.n_problems) as bar:
            if not backend.batched:
                controls = controls._replace(observer=observer(callback, bar))
            result = backend.solve(controls, start, bar)
    else:
        result = backend.solve(controls, start, None)
    if np.count_nonzero(result._status) if backend.batched else result._status:
        backend.refuse_conflict(result)
        warn_if_unfinished(result, stacklevel=3)
    return result
