"""Read a Result of stored format 1. These codes are those of semilog 0.2.0: never change them."""

import numpy as np

from semilog._saved import State

_WORDS = {
    "status": ["CONVERGED", "MAX_ITER", "MAX_TIME", "STOPPED", "STALLED", "NO_DATA"],
    "unique": [False, True, None],  # None was -1
    "obstacle": [None, "no_rows", "infeasible", "out_of_range", "no_start"],
}
_PHASES = ["start", "descent", "newton"]
_RECORD = np.dtype([("phase", "<i8"), ("loss", "<f8"), ("optimality", "<f8"), ("time", "<f8")])


def migrate(old: State) -> State:
    state = {name: value for name, value in old.items() if not name.startswith("_")}
    state |= {name: np.array(words, object)[old[f"_{name}"]] for name, words in _WORDS.items()}
    state["remark"] = state.pop("obstacle")
    state["history"] = None
    if old["_records"] is not None:
        records = np.frombuffer(old["_records"], _RECORD)
        state["history"] = {name: records[name] for name in _RECORD.names or ()}
        state["history"]["phase"] = np.array(_PHASES)[records["phase"]]
    return state
