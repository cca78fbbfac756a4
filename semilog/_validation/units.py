"""The units of astropy and Pint quantities, which must agree since only their numbers are used."""

from typing import Any, NamedTuple

from semilog._validation.containers import any_wrapped, container

#: The arguments that are compared with one another, by whose unit they share.
_SHARED = {
    "X": "X",
    **dict.fromkeys(
        ["y", "y_pred", "prediction", "offset", "noise_floor", "prediction_bounds"], "y"
    ),
    **dict.fromkeys(["theta", "theta0", "lower", "upper", "prior", "total"], "theta"),
}


class Stated(NamedTuple):
    """A unit, and the argument that is in it."""

    owner: str
    unit: Any

    def __str__(self) -> str:
        return f"{self.owner} is in {str(self.unit) or 'dimensionless'!r}"


def unit_of(name: str, value: Any) -> Any:
    """Return the unit, or None for plain numbers. The quantities in a list must have the same."""
    match container(value.__class__):
        case "astropy":
            return getattr(value, "unit", None)
        case "pint":
            return value.units
        case "masked" | "xarray":
            return unit_of(name, getattr(value, "data", None))
        case "labelled":
            return unit_of(name, value.values)
        case "dask array":
            return unit_of(name, value._meta)  # an empty array of its chunks' type
        case "sequence" if any_wrapped(value):
            return common_unit({f"{name}[{k}]": item for k, item in enumerate(value)})
    return None


def common_unit(arguments: dict[str, Any]) -> Any:
    """Return the one unit of those that have any."""
    first = None
    for name, value in arguments.items():
        if (unit := unit_of(name, value)) is not None:
            first = first or Stated(name, unit)
            _require_same(first, Stated(name, unit))
    return first and first.unit


def check_units(known: dict[str, Stated], arguments: dict[str, Any]) -> None:
    """Refuse units that disagree with one another or with those `known`, and add them to it."""
    for name, value in arguments.items():
        if name in _SHARED and (unit := unit_of(name, value)) is not None:
            stated = Stated(name, unit)
            _require_same(known.setdefault(_SHARED[name], stated), stated)
    X, y, theta = map(known.get, ("X", "y", "theta"))
    if y is None:
        return
    # Theta is returned as plain numbers, so its unit must not hide a factor such as km / m.
    other = X or theta
    if other and (not _same_library(y, other) or _convertible(y, other)):
        _require_same(y, other)
    if X and theta:
        _require_same(Stated(f"{y.owner} / X", y.unit / X.unit), theta)


def require_as_fitted(name: str, value: Any, fitted: str | None) -> None:
    """A saved model keeps its units as text, so that it loads without their library."""
    if fitted is not None and (unit := unit_of(name, value)) is not None:
        _require_same(Stated(f"the fitted {name}", fitted), Stated(name, str(unit)))


def _same_library(a: Stated, b: Stated) -> bool:
    return hasattr(a.unit, "is_equivalent") == hasattr(b.unit, "is_equivalent")  # astropy's


def _convertible(a: Stated, b: Stated) -> bool:
    test = getattr(a.unit, "is_equivalent", None) or a.unit.is_compatible_with
    return bool(test(b.unit))


def _require_same(a: Stated, b: Stated) -> None:
    if not _same_library(a, b):
        raise TypeError(
            f"The units of {a.owner} and {b.owner} cannot be compared. Use astropy for both, or "
            "Pint for both."
        )
    if a.unit != b.unit:
        raise ValueError(
            f"The units differ: {a}, but {b}. Only their numbers are used, so convert "
            f"{b.owner} first, with its method to()."
        )
