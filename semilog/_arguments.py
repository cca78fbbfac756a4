"""The checks of a problem's arguments that come before the choice of a backend."""

from math import inf
from typing import Any, cast

import numpy as np

from semilog._core.objective.model import RowLoss
from semilog._core.runtime.threads import max_threads
from semilog._validation.arrays import whole_number
from semilog._validation.containers import is_wrapped
from semilog._validation.labels import Axes
from semilog._validation.options import OPTIONS
from semilog.losses._smooth import BY_NAME, SmoothLoss

_ROW_LOSSES = {name: RowLoss(loss) for name, loss in BY_NAME.items()}
_COMPILED = frozenset(map(type, BY_NAME.values()))
_NEUTRAL = {"lower": 0.0, "upper": inf, "l1": 0.0}  # these constrain nothing and add nothing
_NUMBERS = (float, int)
_MOST_THREADS = 1024  # more than any machine runs well, and the core counts them in a C int


class Arguments:
    """What `Problem` takes, with labels matched. The arrays' shapes and values are not yet judged.

    `given` holds the options that have an effect.
    """

    axes = Axes()
    names: list[Any] | None = None  # of the columns of X
    targets: list[Any] | None = None  # of the columns of y
    row_labels: Any = None

    def __init__(
        self, X: Any, y: Any, loss: Any = "semilog", invalid: Any = "raise", n_threads: Any = None,
        **options: Any,
    ) -> None:  # fmt: skip
        self.X, self.y, self.given = X, y, options
        if options:
            _refuse_unknown(options)
            self.given = effective(options)
        if options or not (type(X) is type(y) is np.ndarray):
            self._match_labels()
        if type(loss) is str and loss in BY_NAME:
            self.loss, self.row_loss = BY_NAME[loss], _ROW_LOSSES[loss]
        else:
            self.loss = as_loss(loss)
            self.row_loss = RowLoss(self.loss)
        if options:
            _check_suited(self.given, self.loss)
        if invalid != "raise" and invalid != "omit":
            raise ValueError(f"invalid must be 'raise' or 'omit', got {invalid!r}.")
        self.invalid, self.n_threads = invalid, n_threads
        if n_threads is None:
            self.threads = max_threads()
        else:
            self.threads = min(whole_number("n_threads", n_threads, least=1), _MOST_THREADS)

    def _match_labels(self) -> None:
        if any(map(is_wrapped, (self.X, self.y, *self.given.values()))):
            axes = self.axes = Axes()
            self.given = axes.match({"X": self.X, "y": self.y} | self.given, apart=True)
            self.X, self.y = self.given.pop("X"), self.given.pop("y")
            self.names, self.targets = axes.names("columns", "X"), axes.names("targets", "y")
            self.row_labels = axes.row_labels()


def _refuse_unknown(options: dict[str, Any]) -> None:
    for name in options:
        if name not in OPTIONS:
            raise TypeError(
                f"Got an unexpected keyword argument {name!r}. The options of a problem are loss, "
                f"invalid, n_threads, {', '.join(OPTIONS)}."
            )


def effective(options: dict[str, Any]) -> dict[str, Any]:
    """Leave out the options that are None, or a number that changes nothing."""
    return {
        name: value
        for name, value in options.items()
        if value is not None and not (type(value) in _NUMBERS and value == _NEUTRAL.get(name))
    }


def as_loss(loss: Any) -> SmoothLoss:
    if type(loss) in _COMPILED:
        return cast(SmoothLoss, loss)
    if isinstance(loss, SmoothLoss):
        raise TypeError(
            f"loss is a {type(loss).__name__}, a subclass of one of semilog's losses. solve runs "
            f"compiled formulas and would ignore its methods. Use {', '.join(map(repr, BY_NAME))}, "
            "or minimise your own loss with scipy.optimize.minimize."
        )
    if isinstance(loss, str) and loss in BY_NAME:
        return BY_NAME[loss]
    hint = " Call the class to make one." if isinstance(loss, type) else ""
    raise (ValueError if isinstance(loss, str) else TypeError)(
        f"loss must be one of {', '.join(map(repr, BY_NAME))}, or the matching object from "
        f"semilog.losses; solve cannot minimise {loss!r}.{hint}"
    )


def _check_suited(given: dict[str, Any], loss: SmoothLoss) -> None:
    if "noise_floor" in given and not loss.of_ratio:
        ratios = ", ".join(repr(name) for name, other in BY_NAME.items() if other.of_ratio)
        raise ValueError(
            f"noise_floor has no meaning with loss={loss.name!r}; it goes with the losses of a "
            f"ratio: {ratios}. For a known background, use offset."
        )
    if "prediction_bounds" in given:
        if loss.name != "semilog":
            raise ValueError(f"prediction_bounds needs loss='semilog', not loss={loss.name!r}.")
        if "noise_floor" in given:
            raise ValueError(
                "prediction_bounds and noise_floor cannot be combined. A lower bound of -s has "
                "the effect of a noise floor s."
            )
