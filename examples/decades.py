"""Least rectangles beside least squares, on a decay that spans five decades with 10% noise.

Usage: python examples/decades.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import semilog

rng = np.random.default_rng(0)
time = np.linspace(0, 30, 120)
X = np.exp(-time[:, None] * [2.0, 0.7, 0.25, 0.03])
truth = np.array([1e4, 500, 20, 0.2])
y = X @ truth * rng.lognormal(0, 0.1, len(time))
fits = {
    "least rectangles": semilog.solve(X, y).theta,
    "least squares": semilog.solve(X, y, loss="squared").theta,
}

figure = Figure((7.5, 3), layout="constrained")
curves, amplitudes = figure.subplots(1, 2)
curves.semilogy(time, y, ".", color="gray", markersize=4, label="readings")
for shift, (name, theta) in zip((-0.2, 0.2), fits.items(), strict=True):
    curves.semilogy(time, X @ theta, label=name)
    bars = amplitudes.bar(np.arange(4) + shift, theta / truth, 0.4)
    amplitudes.bar_label(bars, fmt="%.2f", fontsize=8, padding=3)
    print(f"{name}: fitted / true amplitudes = {np.round(theta / truth, 2)}")
curves.set(xlabel="time", ylabel="signal", ylim=(0.01, 3e4))
curves.legend()
amplitudes.axhline(1, color="gray", linewidth=0.8, zorder=0)
amplitudes.set_xticks(range(4), [f"{value:g}" for value in truth])
amplitudes.set(xlabel="true amplitude", ylabel="fitted / true", ymargin=0.1)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "decades.png", dpi=90)
print(f"Saved {folder / 'decades.png'}")
