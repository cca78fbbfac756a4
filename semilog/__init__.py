"""Positive inverse problems by least rectangles.

Given X >= 0 and y > 0, :func:`solve` finds the theta >= 0 for which X @ theta is closest to y in
relative terms.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if find_spec("semilog._core.api") is None:
    raise ImportError(
        f"semilog was imported from {__path__[0]}, which has no compiled core: this is the source "
        "folder, not an installed copy. Run `pip install .` in the clone, then start Python from "
        "another folder, or with `python -P` (and run the tests as `pytest`, not "
        "`python -m pytest`)."
    )

from semilog import losses
from semilog._config import show_config
from semilog._core.api import version as _version
from semilog._grids import difference_operator
from semilog._problem import Problem
from semilog._result import ConvergenceWarning, Result, Status
from semilog._solve import solve, solve_many

if TYPE_CHECKING:
    from semilog import decision, plot, reference, sklearn, stats  # noqa: F401

__version__ = _version
__all__ = [
    "ConvergenceWarning",
    "Problem",
    "Result",
    "Status",
    "difference_operator",
    "losses",
    "show_config",
    "solve",
    "solve_many",
]

_ON_FIRST_USE = ["decision", "plot", "reference", "sklearn", "stats"]


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return import_module(f"semilog.{name}")
    raise AttributeError(f"module 'semilog' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_ON_FIRST_USE]
