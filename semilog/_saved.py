"""The stored format: what pickle and joblib write for results, losses and the estimator.

A state is a dict of names, words, numbers and arrays, with the format's version. It holds no code
of the compiled core and nothing cached, and classes go by their public paths. Raise VERSION in any
release that changes what is stored, and add its files to tests/saved/.

Every earlier version must go on loading. Version 1 (semilog 0.2.0) has no version entry, and names
its classes by the private paths of its day. So these must stay importable, wherever the code moves:
``semilog._result`` and ``semilog.losses._base``, ``_smooth``, ``_scalar``, ``_deviance``,
``_integrated`` and ``_multivariate``, each with the classes that tests/saved/version1.pickle names.
"""

from collections.abc import Callable
from typing import Any, TypeVar

VERSION = 2
_VERSION_KEY = "_semilog_format"

State = dict[str, Any]
_Class = TypeVar("_Class", bound=type)


def public(module: str) -> Callable[[_Class], _Class]:
    """Make pickle name a class by the module from which users import it."""

    def rename(cls: _Class) -> _Class:
        cls.__module__ = module
        return cls

    return rename


def attributes(state: Any) -> State:
    """Flatten Python's default state, which is None, a dict, or a dict and the slots."""
    parts = state if isinstance(state, tuple) else (state,)
    return {name: value for part in parts if part for name, value in part.items()}


def stamped(state: State) -> State:
    return {_VERSION_KEY: VERSION, **state}


def unstamped(owner: object, stored: Any) -> tuple[int, State]:
    """Return the version of a stored state, and a copy of the rest."""
    state = attributes(stored)
    version = state.pop(_VERSION_KEY, 1)
    if version > VERSION:
        raise ValueError(
            f"This {type(owner).__name__} was saved by a later semilog, in format {version}, and "
            f"this one reads formats up to {VERSION}. Upgrade semilog to load it."
        )
    return version, state
