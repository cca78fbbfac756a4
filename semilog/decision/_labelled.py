"""Draws in an xarray DataArray: their dimensions go by name, and answers keep their labels."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from semilog._validation.containers import container
from semilog._validation.frames import axes_of
from semilog._validation.labels import Axis, check_labels
from semilog._validation.units import common_unit

Axes = int | Hashable | tuple[int | Hashable, ...] | None


def is_xarray(values: Any) -> bool:
    return container(values.__class__) == "xarray"


def _data_array(name: str, values: Any) -> Any:
    import xarray as xr

    if isinstance(values, xr.Dataset):
        raise TypeError(
            f"{name} is a Dataset. Pass one of its variables, as in "
            f"{name}[{next(iter(values.data_vars), 'theta')!r}]."
        )
    return xr.DataArray(values)


class Unlabelled:
    """A belief whose dimensions have no names, so that all goes by position."""

    def __init__(self, belief: Any) -> None:
        self.belief = belief

    def pair(self, name: str, values: Any, own_axes: int = 0) -> Any:
        if type(values) is not np.ndarray and type(self.belief) is not np.ndarray:
            common_unit({"belief": self.belief, name: values})
        return values

    def put_on(self, values: Any, summed: int = 0) -> Any:
        return values


class Labels(Unlabelled):
    """The dimensions and coordinates of one call's draws, and of what is paired with them."""

    def __init__(self, belief: Any, axis: Axes) -> None:
        belief = _data_array("belief", belief)
        self.belief, self.drawn = belief, _drawn_dims(belief.dims, axis)
        self.axis = belief.get_axis_num(self.drawn)
        self.dims = [dim for dim in belief.dims if dim not in self.drawn]
        self.coords = dict(belief.coords)

    def weights(self, weights: Any) -> Any:
        """Put labelled weights in the order of the draws."""
        if not is_xarray(weights):
            return self._by_position("weights", weights, self.drawn)
        weights = _data_array("weights", weights)
        if stray := [dim for dim in weights.dims if dim not in self.drawn]:
            raise ValueError(
                f"weights has the dimension {stray[0]!r}, but the draws run over {self.drawn}. "
                "Each draw takes one weight."
            )
        shape = [self.belief.sizes[dim] for dim in self.drawn]
        return np.broadcast_to(self._arrange("weights", weights, self.drawn), shape)

    def pair(self, name: str, values: Any, own_axes: int = 0) -> Any:
        """Line `values` up with one draw. New dimensions go first, but for `own_axes` last ones."""
        if not is_xarray(super().pair(name, values)):
            return self._by_position(name, values, self.dims + [None] * own_axes)
        values = _data_array(name, values)
        if shared := [dim for dim in values.dims if dim in self.drawn]:
            raise ValueError(f"{name} has the dimension {shared[0]!r}, which is one of the draws'.")
        new = [dim for dim in values.dims if dim not in self.dims]
        split = len(new) - own_axes
        self.dims = new[:split] + self.dims
        self.coords |= {key: c for key, c in values.coords.items() if set(c.dims) & set(new)}
        return self._arrange(name, values, self.dims + new[split:])

    def _by_position(self, name: str, values: Any, dims: list[Hashable]) -> Any:
        ours = [self.belief.indexes.get(dim) for dim in dims]
        check_labels("belief", ours, name, axes_of(values)[0])
        return values

    def _arrange(self, name: str, values: Any, dims: list[Hashable]) -> Any:
        """The values in the belief's order, with an axis for each of `dims`."""
        ours = self.belief
        for dim in (dim for dim in values.dims if dim in ours.dims):
            if dim in values.indexes and dim in ours.indexes:
                axis = Axis(f"dimension {dim!r}", "belief", ours.indexes[dim])
                if (order := axis.order(name, values.indexes[dim])) is not None:
                    values = values.isel({dim: order})
            elif values.sizes[dim] != ours.sizes[dim]:
                raise ValueError(
                    f"The dimension {dim!r} has size {ours.sizes[dim]} in belief, but "
                    f"{values.sizes[dim]} in {name}."
                )
        return values.variable.set_dims(dims).data

    def put_on(self, values: Any, summed: int = 0) -> Any:
        """Label an answer that has one draw's dimensions, less the last `summed`."""
        import xarray as xr

        dims = self.dims[: min(len(self.dims) - summed, np.ndim(values))]
        grid = [f"action_dim_{i}" for i in range(np.ndim(values) - len(dims))]  # a plain array's
        sizes = dict(zip(grid + dims, np.shape(values), strict=True))
        coords = {
            name: coord
            for name, coord in self.coords.items()
            if all(sizes.get(dim) == size for dim, size in coord.sizes.items())
        }
        return xr.DataArray(values, coords, list(sizes), self.belief.name)


def _drawn_dims(dims: tuple[Hashable, ...], axis: Any) -> list[Hashable]:
    if axis is None:  # ArviZ's names. Beside "draw", a "sample" is something that was measured.
        usual = {"chain", "draw" if "draw" in dims else "sample"}
        return [dim for dim in dims if dim in usual] or list(dims[:1])
    drawn = []
    for each in axis if isinstance(axis, tuple | list) else [axis]:
        numbered = isinstance(each, int | np.integer) and -len(dims) <= int(each) < len(dims)
        if not (numbered or each in dims):
            raise ValueError(f"axis {each!r} is not among the dimensions of belief, {dims}.")
        drawn.append(dims[each] if numbered else each)
    return drawn
