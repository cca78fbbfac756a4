"""Problems kept as arrays, so that they outlive any change to the generator."""

from pathlib import Path

import numpy as np
from campaign.nasty import Case

from semilog.losses import Linex

FOLDER = Path(__file__).parents[1] / "regressions" / "problems"
FIELDS = "X", "y", "planted", "mu"


def freeze(case, name):
    options = dict(case.options)
    if isinstance(options["loss"], Linex):
        options |= {"loss": "linex", "k": options["loss"].k}
    arrays = {field: getattr(case, field) for field in FIELDS}
    np.savez_compressed(FOLDER / name, **arrays, **options)


def thaw(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        options = {key: array if array.ndim else array.item() for key, array in file.items()}
    X, y, planted, mu = map(options.pop, FIELDS)
    if "k" in options:
        options["loss"] = Linex(options.pop("k"))
    if "prediction_bounds" in options:
        options["prediction_bounds"] = tuple(options["prediction_bounds"])
    return Case(X, y, options, planted, mu, [])
