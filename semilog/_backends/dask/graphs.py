"""Cutting arguments into blocks, and running a task on each."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed

from semilog._validation.arrays import real_array
from semilog._validation.options import ROW_OPTIONS, Shape, as_pair

Answer = dict[str, Any]
FAN_IN = 16  # answers that one task, or the driver, pools
#: Blocks pool these by taking the greatest, and everything else by adding.
_GREATEST = frozenset({
    "bandwidth", "largest", "has_negatives", "has_singletons", "has_rows", "out_of_range", "stages",
    "rise", "fall", "steepest", "stiffness",
})  # fmt: skip


def with_known_chunks(array: da.Array) -> da.Array:
    if np.isnan(array.shape).any():
        # Measuring the chunks computes them, so keep them. This also spares the caller's array.
        return array.persist().compute_chunk_sizes()
    return array


def as_array(name: str, value: Any) -> Any:
    """A Dask or NumPy array of known shape."""
    if isinstance(value, da.Array):
        return with_known_chunks(value) if value.ndim else real_array(name, value)
    return real_array(name, value, keep_float32=True)


def row_fields(given: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """The row options, with their shapes checked. Their values are checked block by block."""

    def field(name: str, value: Any) -> Any:
        array = as_array(name, value)
        shape.field(name, np.broadcast_to(0.0, array.shape), shape.n_rows)
        return array

    fields = {name: given[name] for name in ROW_OPTIONS if name in given}
    for name, value in fields.items():
        if name != "prediction_bounds":
            fields[name] = field(name, value)
        else:
            fields[name] = tuple(
                None if bound is None else field(f"{name}[{k}]", bound)
                for k, bound in enumerate(as_pair(value))
            )
    return fields


def cut(value: Any, axis: int, sizes: tuple[int, ...]) -> list[Any]:
    """Each block's piece of an array, or of a pair of them; the whole if it has no such axis."""
    if isinstance(value, tuple):
        return list(zip(*(cut(each, axis, sizes) for each in value), strict=True))
    if isinstance(value, da.Array):
        chunks = tuple(sizes if k == axis else -1 for k in range(value.ndim))
        pieces = list(value.rechunk(chunks).to_delayed(optimize_graph=False).flat)
        return pieces if axis < value.ndim else pieces * len(sizes)
    if not isinstance(value, np.ndarray) or axis >= value.ndim:
        return [value] * len(sizes)
    return np.split(value, np.cumsum(sizes[:-1], dtype=int), axis)


def cut_each(fields: dict[str, Any], axis: int, sizes: tuple[int, ...]) -> list[dict[str, Any]]:
    pieces = {name: cut(value, axis, sizes) for name, value in fields.items()}
    return [{name: each[k] for name, each in pieces.items()} for k in range(len(sizes))]


def spans(sizes: tuple[int, ...]) -> list[tuple[int, int]]:
    return list(pairwise(np.cumsum((0, *sizes)).tolist()))


def pool(answers: Sequence[Answer]) -> Answer:
    """Combine answers in order. Lists are joined."""
    pooled: Answer = {}
    with np.errstate(all="ignore"):  # outside the loss's domain they need not be finite
        for answer in answers:
            for name, value in answer.items():
                if name not in pooled:
                    pooled[name] = value
                elif name in _GREATEST:
                    pooled[name] = np.maximum(pooled[name], value)
                else:
                    pooled[name] = pooled[name] + value
    return pooled


class Scheduler:
    """The scheduler that was active when a problem was made, which is where its blocks are."""

    def __init__(self, n_threads: int | None) -> None:
        get = get_scheduler(cls=Delayed)
        self.client = getattr(get, "__self__", None)
        local = self.client is None and n_threads is not None
        self.get = partial(get, num_workers=n_threads) if local else get

    def compute(self, tasks: Sequence[Delayed]) -> tuple[Any, ...]:
        return dask.compute(*tasks, scheduler=self.get, optimize_graph=False)


class Resident:
    """Objects that stay where they were computed. Dask makes them again if a worker is lost."""

    def __init__(self, tasks: Sequence[Delayed], scheduler: Scheduler) -> None:
        self.get = scheduler.get
        self.items = dask.persist(*tasks, scheduler=self.get, optimize_graph=False)
        self.graph = {item.key: item.dask[item.key] for item in self.items}

    def ask(self, question: Callable[[Any], Answer], gathered: int = FAN_IN) -> Answer:
        """One round trip: pool the answers in a fixed tree, of which the driver takes the last
        `gathered` or fewer. A plain graph costs a fraction of what Delayed objects do."""
        token, graph = uuid4().hex, dict(self.graph)

        def add(name: str, tasks: list[Any]) -> list[Any]:
            keys = [(f"semilog-{name}-{token}", len(graph) + k) for k in range(len(tasks))]
            graph.update(zip(keys, tasks, strict=True))
            return keys

        keys = add("block", [(question, key) for key in self.graph])
        while len(keys) > gathered:
            keys = add("pool", [(pool, keys[k : k + FAN_IN]) for k in range(0, len(keys), FAN_IN)])
        return pool(self.get(graph, keys))
