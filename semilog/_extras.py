"""Optional dependencies, imported on use."""

from importlib import import_module
from types import ModuleType


def require(module_name: str, extra: str) -> ModuleType:
    """Import a module, or say which of semilog's extras installs it."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise ImportError(
            f"This feature needs {module_name}, which could not be imported ({error}). "
            f'Install it with `pip install ".[{extra}]"` in the semilog source folder.',
            name=module_name,
        ) from error
