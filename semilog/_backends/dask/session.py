"""The data term as the driver sees it: each question is a round trip to every block."""

import sys
from operator import methodcaller
from typing import Any

import numpy as np

from semilog._backends.dask.block import LINEARISED, State, first_error
from semilog._backends.dask.graphs import FAN_IN, Answer, Resident
from semilog._validation.arrays import Floats
from semilog._validation.matrices import as_matrix, check_entries
from semilog._validation.options import Shape
from semilog.losses import SmoothLoss

# Nanoseconds, as the solver's costs are. They are fixed, so that the same chunks take the same
# steps on any scheduler.
_TASK = 2e6  # to schedule a task
_DOUBLE = 8.0  # to send a double
_ROUND_TRIP = 4 * _TASK  # to submit a graph and fetch its answer, besides its tasks
_LARGE = 1 << 17  # doubles in an answer from which the driver takes only the final sum


def held_columns(upper: Floats) -> bytes:
    return np.flatnonzero(upper <= 0).astype(np.int64).tobytes()


class RemoteRows:
    """What every session of a problem shares: the blocks, and the facts of their pooled scans."""

    def __init__(self, blocks: Resident, shape: Shape, loss: SmoothLoss, may_hold: bool) -> None:
        self.blocks, self.n_rows, self.n_cols = blocks, shape.n_rows, shape.n_cols
        # The losses that take a signed X have units, and their survey waits for the size of y.
        self.loading: dict[str, tuple[Any, ...]] = {"load": ()}
        self.loading |= {"measure": ()} if loss.signed_matrix else {"survey": (1.0,)}
        # Unless columns may be held at 0, the first load is known now and shares this round trip.
        early = {} if may_hold or shape.n_problems == 0 else self.loading
        facts = self.ask(State(), describe=(), **early)
        if "refusals" in facts:
            raise first_error(facts["refusals"])
        # The largest entry stands for X in the one check that no block can make alone.
        check_entries("X", as_matrix("X", [[facts["largest"]]], 1), 1, signed=True)
        self.loaded = {State(): facts} if early else {}

        n_cols, self.bandwidth = shape.n_cols, int(facts["bandwidth"])
        self.has_negatives, self.has_singletons = facts["has_negatives"], facts["has_singletons"]
        n_blocks = len(blocks.items)
        self.hessian_size = (
            n_cols * (self.bandwidth + 1) - self.bandwidth * (self.bandwidth + 1) // 2
        )
        costs = {
            "diagonal": facts["pass_cost"] + n_blocks * n_cols * _DOUBLE,
            "hessian": facts["gram_cost"] + n_blocks * self.hessian_size * _DOUBLE,
        }
        latency = _ROUND_TRIP + n_blocks * _TASK
        self.pass_cost, self.gram_cost = costs["diagonal"] + latency, costs["hessian"] + latency
        #: The questions that cost less to ask in vain than to ask in a round trip of their own.
        self.cheap = {name for name, cost in costs.items() if cost < latency}

    def session(self) -> "Session":
        return Session(self)

    def ask(self, state: State, **questions: tuple[Any, ...]) -> Answer:
        size = self.hessian_size if "hessian" in questions else self.n_cols
        question = methodcaller("answer", state, questions)
        return self.blocks.ask(question, FAN_IN if size < _LARGE else 1)


class Session:
    """One solver's place in a problem. `accept` and `relax` only change what is sent next."""

    def __init__(self, rows: RemoteRows) -> None:
        self.rows, self.state = rows, State()

    def load(self, problem: int, upper: Floats) -> tuple[Any, ...]:
        self.state = State(problem, held_columns(upper))
        self.known: dict[str, Answer] = {}  # about the latest point
        self.expected: str | None = None  # what followed the last evaluation
        found = self.rows.loaded.get(self.state) or self.rows.ask(self.state, **self.rows.loading)
        self.size = np.sqrt(found["squares"] / found["weight"]) if found.get("squares") else 1.0
        self.surveys = {0: found} if "pull" in found else {}
        tame = min(found["tame"], sys.float_info.max)
        return (
            found["n_omitted"],
            not found["has_rows"],
            found["out_of_range"],
            found["stages"],
            tame,
        )

    def relax(self, stage: int) -> None:
        self.state = self.state._replace(stage=stage)

    def survey(self) -> Answer:
        self.state = self.state._replace(accepted=None)
        if self.state.stage not in self.surveys:
            self.surveys[self.state.stage] = self.rows.ask(self.state, survey=(self.size,))
        return self.surveys[self.state.stage]

    def evaluate(self, theta: Floats | None, with_gradient: bool) -> Answer:
        self.state = self.state._replace(latest=LINEARISED if theta is None else theta.tobytes())
        guess, self.expected = self.expected, None
        if theta is None and self.rows.n_cols <= self.rows.n_rows:
            fused = ["hessian"]  # a linearised start always asks for it next
        else:
            fused = [guess] if with_gradient and guess in self.rows.cheap else []
        self.known = {}
        questions = {name: self._arguments(name) for name in fused}
        sums = self.rows.ask(self.state, evaluate=(with_gradient,), **questions)
        self.known = dict.fromkeys(fused, sums)
        return sums

    def accept(self) -> None:
        self.state = self.state._replace(accepted=self.state.latest)

    def about_latest(self, name: str) -> Answer:
        if name in self.rows.cheap:
            self.expected = name
        if name not in self.known:
            self.known[name] = self.rows.ask(self.state, **{name: self._arguments(name)})
        return self.known[name]

    def ask(self, **questions: tuple[Any, ...]) -> Answer:
        return self.rows.ask(self.state, **questions)

    def product(self, v: Floats) -> Floats:
        return self.rows.ask(self.state, product=(v,))["product"]

    def _arguments(self, name: str) -> tuple[Any, ...]:
        return (self.rows.bandwidth,) if name == "hessian" else ()
