from typing import Any

from semilog._core.matrix.base import Matrix
from semilog._core.objective.objective import Objective
from semilog._validation.arrays import Floats

def load(objective: Objective, problem: int) -> tuple[int, bool]: ...
def first_invalid(objective: Objective) -> int | None: ...
def row_weights(objective: Objective) -> Floats: ...
def bounds(objective: Objective) -> tuple[Floats, Floats]: ...
def matrices(objective: Objective) -> list[Any]: ...
def gram(matrix: Matrix, weights: Floats, threads: int) -> Floats: ...
def curvatures(objective: Objective) -> list[Floats]: ...
def product(objective: Objective, v: Floats) -> Floats: ...
def derivatives(
    objective: Objective,
    theta: Floats | None,
    value: Floats,
    gradient: Floats | None = None,
    v: Floats | None = None,
    second: Floats | None = None,
    penalties: Floats | None = None,
) -> None: ...
def by_row(
    objective: Objective,
    theta: Floats,
    prediction: Floats | None = None,
    losses: Floats | None = None,
    slopes: Floats | None = None,
    curvatures: Floats | None = None,
    weights: Floats | None = None,
    bounds: Floats | None = None,
    loaded: bool = False,
) -> None: ...
