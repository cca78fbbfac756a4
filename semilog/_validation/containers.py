"""Recognising the containers that hold more than numbers: a mask, labels or a unit.

``numpy.asarray`` drops all three without a word. They are known by the names of their classes, so
no library is imported until one of its objects has been passed.
"""

from collections.abc import Collection
from functools import lru_cache
from itertools import chain
from typing import Any, Literal

Container = Literal[
    "sequence", "masked", "astropy", "pint", "dask array",
    "pandas", "polars", "xarray", "dask frame", "labelled",
]  # fmt: skip

_CLASSES: dict[str, dict[str, Container | None]] = {
    "builtins": {"list": "sequence", "tuple": "sequence"},
    "collections": {"deque": "sequence", "UserList": "sequence"},
    "numpy": {"MaskedArray": "masked"},
    "astropy": dict.fromkeys(["Masked", "Quantity", "Column", "NDDataArray"], "astropy"),
    "pint": {"Quantity": "pint"},
    "dask": {"Array": "dask array", "DataFrame": "dask frame", "Series": "dask frame"},
    "pandas": dict.fromkeys(["DataFrame", "Series"], "pandas"),
    "polars": dict.fromkeys(["DataFrame", "Series", "LazyFrame"], "polars"),
    "xarray": dict.fromkeys(["DataArray", "Variable", "Dataset"], "xarray"),
    "semilog": {"Labelled": "labelled", "Columns": None, "WithOnes": None},  # tuples, not of rows
}


@lru_cache(maxsize=128)
def container(kind: type) -> Container | None:
    for base in kind.__mro__:
        classes = _CLASSES.get(base.__module__.partition(".")[0], {})
        if base.__name__ in classes:
            return classes[base.__name__]
    return None


def is_wrapped(value: Any) -> bool:
    """Whether it is one of these containers, or a list with one at any depth."""
    found = container(value.__class__)
    return any_wrapped(value) if found == "sequence" else found is not None


def any_wrapped(items: Collection[Any]) -> bool:
    """For the items of a list. It looks only at their types, a level at a time, which is quick."""
    found = set(map(container, set(map(type, items))))
    if "sequence" not in found:
        return any(found)
    if len(found) == 1:
        return any_wrapped(list(chain.from_iterable(items)))
    return any(map(is_wrapped, items))
