"""Reconstruct an image from a few noisy projections, without and with smoothing.

Rays through air read zero plus noise, so some are negative: a noise floor makes them usable.

Usage: python examples/tomography.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from matplotlib.figure import Figure

import semilog

SIDE, ANGLES, BINS = 48, 40, 70
rng = np.random.default_rng(0)
u, v = (axis.ravel() - (SIDE - 1) / 2 for axis in np.indices((SIDE, SIDE)))
truth = 1.0 * (np.hypot(u, 1.2 * v) < 20) + (np.hypot(u + 7, v - 4) < 6)
truth -= 0.7 * (np.hypot(u - 8, v + 3) < 5)

# At each angle, a pixel's shadow is shared between the two nearest detector bins.
angle = np.linspace(0, np.pi, ANGLES, endpoint=False)[:, None]
position = u * np.cos(angle) + v * np.sin(angle) + (BINS - 1) / 2 + BINS * np.c_[:ANGLES]
share, ray = np.modf(position.ravel())
rays, pixels = np.r_[ray, ray + 1].astype(int), np.tile(np.arange(SIDE**2), 2 * ANGLES)
X = sp.csr_array((np.r_[1 - share, share], (rays, pixels)))
y = X @ truth * rng.lognormal(0, 0.04, X.shape[0]) + rng.normal(0, 0.2, X.shape[0])

floor = 0.2 / 0.04  # the reading at which the two kinds of noise are equal
smooth = semilog.difference_operator((SIDE, SIDE))
images = {
    "truth": truth,
    "noise floor": semilog.solve(X, y, noise_floor=floor).theta,
    "and smoothing": semilog.solve(X, y, noise_floor=floor, l2=0.05, l2_operator=smooth).theta,
}

figure = Figure((7.5, 3), layout="constrained")
for axes, (name, image) in zip(figure.subplots(1, 3), images.items(), strict=True):
    error = np.linalg.norm(image - truth) / np.linalg.norm(truth)
    title = name if image is truth else f"{name}: error {error:.0%}"
    axes.imshow(image.reshape(SIDE, SIDE), cmap="gray", vmin=0, vmax=2.2)
    axes.set(title=title, xticks=[], yticks=[])
    print(title)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
figure.savefig(folder / "tomography.png", dpi=90)
print(f"Saved {folder / 'tomography.png'}")
