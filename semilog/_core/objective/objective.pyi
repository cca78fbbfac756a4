from typing import Any

from semilog._core.objective.model import Model

class Objective:
    model: Model
    note: Any
    def __init__(self, model: Model, threads: int) -> None: ...
