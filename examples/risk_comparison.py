"""Compare the risk of least rectangles, least squares and Poisson fits under multiplicative noise.

Three decay curves are mixed, and each reading is multiplied by lognormal noise of mean 1 or of
median 1. Every fit sees the same data sets, and is scored by the absolute and by the relative
squared error of its amplitudes.

Usage: python examples/risk_comparison.py [folder for risk_comparison.png]
"""

import sys
from pathlib import Path

import numpy as np

import semilog
from semilog import decision, losses

X = np.exp(-np.linspace(0, 10, 60)[:, None] * [3.0, 1.0, 0.2])
THETA = np.array([100.0, 10.0, 1.0])
FITS = {"least rectangles": "semilog", "least squares": "squared", "Poisson": "poisson"}
SCORES = {"squared error": losses.Squared(), "relative error": losses.Relative()}
SPREADS = [0.05, 0.2, 0.5, 1.0]  # of the noise's logarithm
CENTRES = ["mean", "median"]


def scores(theta, estimate):
    return [loss(theta, estimate).sum() for loss in SCORES.values()]


def simulate(loss, spread, centre):
    def sample(theta, rng):
        log_median = -(spread**2) / 2 if centre == "mean" else 0
        return X @ theta * rng.lognormal(log_median, spread, len(X))

    def fit(y):
        return semilog.solve(X, y, loss=loss).theta

    return decision.risk(scores, THETA, fit, sample, n_trials=400, rng=0)


def verdict(risks, score):
    """Name the best fit, unless the paired differences leave the runner-up within reach."""
    best, second = sorted(risks, key=lambda name: risks[name].value[score])[:2]
    lead = risks[second].losses[:, score] - risks[best].losses[:, score]
    clear = lead.mean() > 2 * lead.std(ddof=1) / np.sqrt(len(lead))
    return best if clear else f"{best} or {second}"


def report(results):
    for score, title in enumerate(SCORES):
        print(f"\nRisk under {title}, ± its standard error")
        print(f"{'noise':20}", *(f"{name:22}" for name in FITS), "least risk")
        for (centre, spread), risks in results.items():
            cells = (
                f"{r.value[score]:.3g} ± {r.standard_error[score]:.2g}" for r in risks.values()
            )
            noise = f"{centre} 1, σ = {spread}"
            print(f"{noise:20}", *(f"{cell:22}" for cell in cells), verdict(risks, score))


def draw(results, folder):
    from matplotlib.figure import Figure

    figure = Figure((8, 6), layout="constrained")
    for row, centre in zip(figure.subplots(2, 2, sharex=True), CENTRES, strict=True):
        for score, (axes, title) in enumerate(zip(row, SCORES, strict=True)):
            for name in FITS:
                values = [results[centre, spread][name].value[score] for spread in SPREADS]
                axes.loglog(SPREADS, values, "o-", label=name)
            axes.set(title=f"{title}, noise of {centre} 1", xlabel="σ", ylabel="risk")
    figure.axes[0].legend()
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "risk_comparison.png")


if __name__ == "__main__":
    results = {
        (centre, spread): {name: simulate(loss, spread, centre) for name, loss in FITS.items()}
        for centre in CENTRES
        for spread in SPREADS
    }
    report(results)
    if len(sys.argv) > 1:
        draw(results, Path(sys.argv[1]))
