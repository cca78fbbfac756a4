"""What every loss has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Interval:
    """A loss's domain. Infinite ends are open."""

    low: float = -inf
    high: float = inf
    low_closed: bool = False
    high_closed: bool = False

    def __str__(self) -> str:
        return f"{'(['[self.low_closed]}{self.low:g}, {self.high:g}{')]'[self.high_closed]}"


REAL = Interval()
POSITIVE = Interval(0.0)
NON_NEGATIVE = Interval(0.0, low_closed=True)


class Loss(ABC):
    """An immutable loss, called as ``loss(truth, action)``."""

    truth_domain: ClassVar[Interval] = REAL
    action_domain: ClassVar[Interval] = REAL

    @abstractmethod
    def __call__(self, truth: ArrayLike, action: ArrayLike) -> Any:
        """Return the loss of taking `action` when `truth` holds, with NumPy broadcasting."""
