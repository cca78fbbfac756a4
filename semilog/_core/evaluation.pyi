from semilog._arrays import Floats
from semilog._core.objective import Objective

def load(objective: Objective, problem: int) -> tuple[int, bool]: ...
def first_invalid(objective: Objective) -> int | None: ...
def row_weights(objective: Objective) -> Floats: ...
def bounds(objective: Objective) -> tuple[Floats, Floats]: ...
def curvatures(objective: Objective) -> list[Floats]: ...
def product(objective: Objective, v: Floats) -> Floats: ...
def derivatives(
    objective: Objective,
    theta: Floats | None,
    value: Floats,
    gradient: Floats | None = None,
    v: Floats | None = None,
    second: Floats | None = None,
    prior: Floats | None = None,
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
