"""The losses that `solve` takes. Their formulas are in src/kernels/losses.pxi."""

from dataclasses import dataclass
from typing import Any, ClassVar

from semilog._core.bindings.elementwise import KINDS
from semilog.losses._base import (
    NON_NEGATIVE,
    POSITIVE,
    REAL,
    ElementwiseLoss,
    check_number,
    exported,
)


@exported
class SmoothLoss(ElementwiseLoss):
    """A loss that is smooth and convex in the action, which in a fit is the prediction."""

    name: ClassVar[str]
    #: Whether it depends on action / truth alone, and so takes a noise floor.
    of_ratio: ClassVar[bool] = False
    #: Whether X may hold negative entries.
    signed_matrix: ClassVar[bool] = False
    #: Its least value, and action / truth where that is reached.
    floor: ClassVar[float] = 0.0
    best_ratio: ClassVar[float] = 1.0
    #: Whether its curvature never changes, so that Newton's steps only refine a linear solve.
    _quadratic: ClassVar[bool] = False
    #: Whether it is as steep as ``exp(parameter * error)``, so that a start needs milder ones.
    _exponential: ClassVar[bool] = False
    #: Under noise of variance v, the linearised fit is about 1 + this × v times below the minimum.
    _start_bias: ClassVar[float] = 0.0

    def _breaks(self, action: Any) -> tuple[Any, ...]:
        return () if self._built_in else (action,)


@exported
@dataclass(frozen=True)
class Semilog(SmoothLoss):
    """``(z - 1) log z`` with z = action / truth: the loss of least rectangles."""

    name, kind, of_ratio = "semilog", KINDS["semilog"], True
    _start_bias = 0.75
    truth_domain = action_domain = POSITIVE


@exported
@dataclass(frozen=True)
class ModifiedSemilog(SmoothLoss):
    """``(z - 2) log z`` with z = action / truth. It is least, and negative, at z = 1.4547."""

    name, kind, of_ratio = "modified", KINDS["semilog"], True
    truth_domain = action_domain = POSITIVE
    floor, best_ratio = -0.2043782739283115, 1.4547332175610648

    @property
    def parameter(self) -> float:
        return 2.0


@exported
@dataclass(frozen=True)
class Squared(SmoothLoss):
    """``(truth - action)**2``."""

    name, kind, signed_matrix = "squared", KINDS["squared"], True
    _quadratic = True


@exported
@dataclass(frozen=True)
class Relative(SmoothLoss):
    """``(action / truth - 1)**2``."""

    name, kind, of_ratio = "relative", KINDS["relative"], True
    _quadratic = True
    truth_domain, action_domain = POSITIVE, REAL


@exported
@dataclass(frozen=True)
class ReverseEntropy(SmoothLoss):
    """``z - log z - 1`` with z = action / truth."""

    name, kind, of_ratio = "reverse_entropy", KINDS["reverse_entropy"], True
    truth_domain = action_domain = POSITIVE


@exported
@dataclass(frozen=True)
class Poisson(SmoothLoss):
    """``t log(t / a) - t + a`` for truth t and action a. At t = 0 it is a, which may be 0."""

    name, kind = "poisson", KINDS["poisson"]
    truth_domain = action_domain = NON_NEGATIVE


@exported
@dataclass(frozen=True)
class Linex(SmoothLoss):
    """``exp(k e) - k e - 1`` with e = truth - action. For k > 0, falling short costs more."""

    k: float = 1.0

    name, kind, signed_matrix = "linex", KINDS["linex"], True
    _exponential = True

    def __post_init__(self) -> None:
        check_number("k", self.k, REAL)
        if self.k == 0:
            raise ValueError("k must not be 0. For the limit of small k, use Squared().")

    @property
    def parameter(self) -> float:
        return float(self.k)


#: The losses that `solve` takes by name.
BY_NAME: dict[str, SmoothLoss] = {loss.name: loss() for loss in SmoothLoss.__subclasses__()}
