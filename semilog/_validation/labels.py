"""Matching the arguments of one call by their labels, the names of their dimensions and units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from semilog._validation.arrays import real_array
from semilog._validation.containers import any_wrapped, container, is_wrapped
from semilog._validation.frames import Labelled, axes_of, is_labelled, label_at, split
from semilog._validation.units import Stated, check_units, common_unit

#: What each argument's dimensions run over.
_DIMENSIONS: dict[str, tuple[str | None, ...]] = {
    "X": ("rows", "columns"),
    "l2_operator": (None, "columns"),
    **dict.fromkeys(
        ["y", "weights", "sample_weight", "noise_floor", "offset", "prediction_bounds"],
        ("rows", "targets"),
    ),
    **dict.fromkeys(["y_pred", "prediction"], ("rows", "targets")),
    **dict.fromkeys(
        ["lower", "upper", "prior", "prior_weight", "l1", "theta0", "theta", "v"],
        ("columns", "targets"),
    ),
    **dict.fromkeys(["total", "l2", "kappa"], ("targets",)),
}
_PAIR = "prediction_bounds"


@dataclass(frozen=True)
class Axis:
    """The labels of the rows, columns or targets, as the argument `owner` first gave them."""

    noun: str
    owner: str
    labels: Any

    def __getitem__(self, position: int) -> Any:
        return label_at(self.labels, position)

    def order(self, name: str, labels: Any) -> Any:
        """Return where each of this axis's labels is in `labels`, or None if they agree."""
        if type(labels) is type(self.labels) is list:
            if labels == self.labels:
                return None
            places = {label: place for place, label in enumerate(labels)}
            order = np.array([places.get(label, -1) for label in self.labels])
        else:
            import pandas as pd

            ours, theirs = (pd.Index(x) if type(x) is list else x for x in (self.labels, labels))
            if ours.equals(theirs):
                return None
            if not (ours.is_unique and theirs.is_unique):
                raise self.mismatch(name, labels, "Repeated labels cannot be matched")
            order = theirs.get_indexer(ours) if ours.nlevels == theirs.nlevels else np.array([-1])
        if (order < 0).any():
            lacking = self[np.argmax(order < 0).item()]
            raise self.mismatch(name, labels, f"{name} lacks {lacking!r}")
        if len(labels) > len(order):
            extra = label_at(labels, np.setdiff1d(np.arange(len(labels)), order)[0])
            raise self.mismatch(name, labels, f"{self.owner} lacks {extra!r}")
        return None if np.array_equal(order, np.arange(len(order))) else order

    def mismatch(self, name: str, labels: Any, reason: str) -> ValueError:
        pairs = enumerate(zip(self.labels, labels, strict=False))
        where = next(
            (
                f"position {i} is {a!r} in {self.owner} but {b!r} in {name}"
                for i, (a, b) in pairs
                if repr(a) != repr(b)  # unlike !=, this can compare missing labels
            ),
            f"{self.owner} has {len(self.labels)} and {name} has {len(labels)}",
        )
        return ValueError(
            f"The labels of {name} disagree with the {self.noun} of {self.owner}: {where}. "
            f"{reason}. If equal labels belong together, put both in one order with reindex. If "
            "equal positions do, drop the labels with to_numpy()."
        )


@dataclass
class Axes:
    """What has been met so far, by noun: "rows" and "columns" of X, and "targets", those of y."""

    known: dict[str, Axis] = field(default_factory=dict)
    #: xarray's name for each noun's dimension, and the argument that gave it.
    dims: dict[str, tuple[Any, str]] = field(default_factory=dict)
    units: dict[str, Stated] = field(default_factory=dict)
    #: As in scikit-learn, whose transformers renumber the rows of X and leave y as it is.
    rows_by_position: bool = False

    @classmethod
    def of_fit(cls, **labels: list[Any] | None) -> "Axes":
        """The labels that a fit had, to which new data are matched."""
        return cls({noun: Axis(noun, "the fit", own) for noun, own in labels.items() if own})

    def names(self, noun: str, owner: str) -> list[Any] | None:
        axis = self.known.get(noun)
        return list(axis.labels) if axis is not None and axis.owner == owner else None

    def row_labels(self) -> Axis | None:
        """The labels to show in messages, unless they merely count from 0."""
        axis = self.known.get("rows")
        return None if axis is None or counts_from_zero(axis.labels) else axis

    def match(self, arguments: dict[str, Any], *, apart: bool = False) -> dict[str, Any]:
        """Replace each labelled argument by an array in the order of X and y, which come first.

        With `apart`, X may come back as Columns, which the solver reads wherever they lie.
        """
        if not any(map(is_wrapped, arguments.values())):
            return dict(arguments)
        check_units(self.units, arguments)
        arguments = _with_sides(arguments)
        _check_other_coordinates(arguments)
        parts = {name: _split(name, arguments[name], apart and name == "X") for name in arguments}
        for name, value in parts.items():
            if type(value) is Labelled and any(dim is not None for dim in value.dims):
                parts[name] = self._orient(name, value)
        bare = [name for name, value in parts.items() if _lacks_row_labels(name, value)]
        matched = {name: self._align(name, value, bare) for name, value in parts.items()}
        if f"{_PAIR}[0]" in matched:
            matched[_PAIR] = matched.pop(f"{_PAIR}[0]"), matched.pop(f"{_PAIR}[1]")
        return matched

    def match_later(self, name: str, value: Any) -> Any:
        """Match a method's argument, leaving this object as it is."""
        if not is_wrapped(value):
            return value
        copy = replace(self, known=dict(self.known), dims=dict(self.dims), units=dict(self.units))
        return copy.match({name: value})[name]

    def _orient(self, name: str, value: Labelled) -> Labelled:
        """Transpose it if the names of its dimensions say so, and refuse one that is misplaced."""
        nouns = _nouns(name)
        meanings = {dim: noun for noun, (dim, _) in reversed(self.dims.items())}
        if len(value.dims) == len(nouns) == 2 and None not in nouns:
            first, second = map(meanings.get, value.dims)
            if first != second and (first == nouns[1] or second == nouns[0]):
                value = Labelled(value.values.T, value.labels[::-1], value.dims[::-1])
        for noun, dim in zip(nouns, value.dims, strict=False):
            meant = meanings.get(dim, noun)
            if meant != noun and self.dims.get(noun or "", (None,))[0] != dim:
                owner = self.dims[meant or ""][1]
                remedy = "X must have its rows first: if it has not, transpose it."
                raise ValueError(
                    f"{name} has the dimension {dim!r} where its {noun or 'own rows'} belong, but "
                    f"that runs over the {meant} of {owner}. "
                    + (remedy if name == "y" else f"Transpose, broadcast or rename {name}.")
                )
            if noun is not None and dim is not None:
                self.dims.setdefault(noun, (dim, name))
        return value

    def _align(self, name: str, value: Any, bare: list[str]) -> Any:
        if type(value) is not Labelled:
            return value
        values = value.values
        for dimension, (noun, own) in enumerate(zip(_nouns(name), value.labels, strict=False)):
            if noun is None or own is None:
                continue
            axis = self.known.setdefault(noun, Axis(noun, name, own))
            if axis.labels is own or (noun == "rows" and self.rows_by_position):
                continue
            if (order := axis.order(name, own)) is None:
                continue
            if doubt := _doubt(axis, name, own, bare):
                raise axis.mismatch(name, own, doubt)
            values = values[:, order] if dimension else values[order]
        return values


def counts_from_zero(labels: Any) -> bool:
    """Whether they are 0, 1, 2, ..., as pandas numbers whatever has lost its labels."""
    if not len(labels) or type(first := label_at(labels, 0)) is not int or first:
        return False
    if hasattr(labels, "step"):  # a RangeIndex, which may be long
        return bool(labels.step == 1)
    return np.array_equal(np.asarray(labels, object), np.arange(len(labels)))


def check_labels(owner: str, ours: Sequence[Any], name: str, theirs: Sequence[Any]) -> None:
    """Refuse to pair axes by position, from the last one back, if their labels differ."""
    for own, other in zip(ours[::-1], theirs[::-1], strict=False):
        if own is None or other is None:
            continue
        if (axis := Axis("labels", owner, own)).order(name, other) is not None:
            raise axis.mismatch(name, other, "They are in another order")


def check_pair(owner: str, ours: Any, name: str, theirs: Any) -> None:
    """Refuse two arguments that NumPy's broadcasting would pair against their labels or units."""
    if not (is_wrapped(ours) and is_wrapped(theirs)):
        return
    common_unit({owner: ours, name: theirs})
    _check_other_coordinates({owner: ours, name: theirs})
    (our_labels, our_dims), (their_labels, their_dims) = axes_of(ours), axes_of(theirs)
    for place, dim in enumerate(our_dims[::-1]):
        if dim is not None and dim in their_dims and their_dims[::-1].index(dim) != place:
            raise ValueError(
                f"{owner} has the dimensions {ours.dims} and {name} has {theirs.dims}, but they "
                "are paired from the last one back. Line them up with xarray.broadcast."
            )
    check_labels(owner, our_labels, name, their_labels)


def _check_other_coordinates(arguments: dict[str, Any]) -> None:
    """xarray pairs a dimension that has no index by position. Its other coordinates must agree."""
    seen: dict[tuple[Any, ...], tuple[str, Any]] = {}
    for name, value in arguments.items():
        coords = getattr(value, "coords", {}) if container(value.__class__) == "xarray" else {}
        for key, coord in coords.items():
            if coord.ndim == 1 and coord.dims[0] not in coords:
                owner, first = seen.setdefault((key, *coord.dims), (name, coord.variable))
                if not first.equals(coord.variable):
                    raise ValueError(
                        f"The coordinate {key!r} differs between {owner} and {name}. To match them "
                        f"by it, call set_index({coord.dims[0]}={key!r}) on both. To pair them by "
                        f"position, call drop_vars({key!r})."
                    )


def _nouns(name: str) -> tuple[str | None, ...]:
    return _DIMENSIONS[name.partition("[")[0]]


def _with_sides(arguments: dict[str, Any]) -> dict[str, Any]:
    """Make each side of the prediction bounds an argument of its own."""
    pair: Any = arguments.get(_PAIR)
    if is_labelled(pair) and np.ndim(pair := split(_PAIR, pair).values) != 1:
        raise TypeError(f"{_PAIR} must be a pair (a, b). Pass its two columns, one for each side.")
    if container(pair.__class__) != "sequence" or len(pair) != 2:
        return arguments if pair is None else arguments | {_PAIR: pair}
    sides = {f"{_PAIR}[{k}]": side for k, side in enumerate(pair)}
    return {name: value for name, value in arguments.items() if name != _PAIR} | sides


def _split(name: str, value: Any, apart: bool) -> Any:
    """A Labelled, if it has labels. Those of the series in a list belong to its columns."""
    if is_labelled(value):
        return split(name, value, apart=apart)
    if container(value.__class__) != "sequence" or name == _PAIR or not any_wrapped(value):
        return value
    rows = {f"{name}[{k}]": row for k, row in enumerate(value) if is_labelled(row)}
    if not rows:
        return value
    owner, first = next(iter(rows.items()))
    for place, row in rows.items():
        check_pair(owner, first, place, row)
    labels, dims = axes_of(first)
    return Labelled(real_array(name, value), [None, *labels], [None, *dims])


def _lacks_row_labels(name: str, value: Any) -> bool:
    if name == "X" or _nouns(name)[0] != "rows":
        return False
    if type(value) is Labelled:
        return bool(value.labels) and value.labels[0] is None
    return container(value.__class__) == "sequence" or getattr(value, "shape", ()) != ()


def _doubt(axis: Axis, name: str, labels: Any, bare: list[str]) -> str | None:
    """Why the same labels in another order cannot simply be aligned."""
    for owner, own in (axis.owner, axis.labels), (name, labels):
        if counts_from_zero(own):
            return f"Those of {owner} merely count from 0, as after a renumbering, and say nothing"
    # It must be plain which order the unlabelled arguments follow.
    if axis.owner not in ("X", "y", "the fit"):
        return f"{'y' if axis.noun == 'targets' else 'X'} has no labels to settle the order"
    if name == "y" and axis.noun == "rows" and bare:
        return f"{bare[0].partition('[')[0]} has no labels and could follow either"
    return None
