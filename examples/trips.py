"""Estimate the trips between 14 stops of a bus line from today's counts and an old survey.

The counts of people who board and alight at each stop are precise, but there are 26 of them for
91 kinds of trip. The survey covers every kind, roughly, and the town has grown unevenly since.

Usage: python examples/trips.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import semilog

STOPS, COUNT_ERROR, SURVEY_ERROR = 14, 0.02, 0.7
rng = np.random.default_rng(0)
origin, destination = np.triu_indices(STOPS, 1)
X = np.vstack([origin == np.c_[: STOPS - 1], destination == np.c_[1:STOPS]])
survey = rng.lognormal(3.5, 1.2, len(origin))
growth = rng.lognormal(0, 0.5, (2, STOPS))
truth = survey * growth[0, origin] * growth[1, destination] * rng.lognormal(0, 0.15, len(origin))
counts = X @ truth * rng.lognormal(0, COUNT_ERROR, len(X))

alone = semilog.solve(X, counts)
both = semilog.solve(X, counts, prior=survey, prior_weight=(COUNT_ERROR / SURVEY_ERROR) ** 2)
print(f"Is the answer unique? From counts alone: {alone.unique}. With the prior: {both.unique}.")

estimates = {"counts alone": alone.theta, "survey alone": survey, "counts and prior": both.theta}
figure = Figure((7.5, 3), layout="constrained")
panels = figure.subplots(1, 3, sharex=True, sharey=True)
for axes, (name, estimate) in zip(panels, estimates.items(), strict=True):
    error = np.median(np.abs(estimate / truth - 1))
    axes.loglog(truth, estimate, ".")
    axes.axline((1, 1), (10, 10), color="gray", linewidth=0.8)
    axes.set(title=f"{name}\nmedian error {error:.0%}", xlabel="true trips")
    if zeros := np.count_nonzero(estimate == 0):
        axes.text(0.97, 0.03, f"{zeros} are 0, not shown", ha="right", transform=axes.transAxes)
    print(f"{name}: median error {error:.0%}")
panels[0].set(ylabel="estimated trips", xlim=(0.5, 3000), ylim=(0.5, 3000))

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "trips.png", dpi=90)
print(f"Saved {folder / 'trips.png'}")
