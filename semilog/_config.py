"""How this copy was built, and which of its kernels run here."""

from typing import Any, Literal

from semilog._core.api import version
from semilog._core.runtime import dispatch, threads


def show_config(mode: Literal["stdout", "dicts"] = "stdout") -> dict[str, Any] | None:
    """Print which instruction set and how many threads a solve uses.

    The environment variable ``SEMILOG_SIMD``, read at import, forces one of the available levels.

    Parameters
    ----------
    mode : {"stdout", "dicts"}
        With ``"dicts"``, return the facts and print nothing.
    """
    config = {
        "version": version,
        "simd": dispatch.level,
        "simd_available": dispatch.levels,
        "vector_math": dispatch.vector_math,
        "openmp": threads.has_openmp,
        "threads": min(threads.max_threads(), threads.cores()),
    }
    if mode == "dicts":
        return config
    if mode != "stdout":
        raise ValueError(f"mode must be 'stdout' or 'dicts', got {mode!r}.")
    for name, value in config.items():
        print(f"{name:15} {', '.join(value) if isinstance(value, tuple) else value}")
    return None
