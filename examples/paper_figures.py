"""Redraw the three figures of Kagihara and Yoneda: the losses and the densities of ζ and ε.

Usage: python examples/paper_figures.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np

from semilog import plot, stats

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
x = np.linspace(0, 4, 801)

losses = plot.loss_curves(
    {r"semilog: $(z - 1) \log z$": "semilog", r"modified: $(z - 2) \log z$": "modified"}
)
losses.set(title="The two losses", xlabel="$z$ = prediction / observation", xlim=(0, 4))

ratios = plot.densities(
    {
        r"corrected: $\propto \zeta^{-\zeta}$": stats.corrected_ratio,
        r"original: $\propto \zeta^{1 - \zeta}$": stats.original_ratio,
    },
    x=x,
)
ratios.set(title="Semilog densities", xlabel=r"$\zeta$ = prediction / observation")

errors = plot.densities(
    {
        r"corrected: $\propto \epsilon^{1/\epsilon - 2}$": stats.corrected_error,
        r"original: $\propto \epsilon^{1/\epsilon - 3}$": stats.original_error,
    },
    x=x,
)
errors.set(title="Inverse semilog densities", xlabel=r"$\epsilon$ = observation / prediction")

for name, ax in {"losses": losses, "ratio_densities": ratios, "error_densities": errors}.items():
    path = folder / f"{name}.png"
    ax.figure.savefig(path, dpi=120)
    print(f"Saved {path}")
