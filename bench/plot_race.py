"""Draw the ratios of a race.

pytest bench/test_race.py --benchmark-json race.json
python bench/plot_race.py race.json docs/images/race.png
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def main(results, picture):
    ratios = {}
    for run in json.loads(Path(results).read_text())["benchmarks"]:
        ((peer, theirs),) = run["extra_info"].items()
        ratios[run["param"]] = theirs["seconds"] / run["stats"]["median"], peer == "none"
    names = sorted(ratios, key=ratios.get)
    figure = Figure(figsize=(6.4, 1 + 0.22 * len(names)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, [ratios[name][0] - 1 for name in names], left=1, color="#3b75af")
    labels = [f"{'>' * ratios[name][1]}{ratios[name][0]:.1f}" for name in names]
    axes.bar_label(bars, labels, padding=2)
    axes.axvline(10, color="grey", linestyle=":", zorder=0)
    axes.set(xscale="log", xlabel="time of the fastest peer / time of semilog.solve")
    axes.margins(x=0.1, y=0.01)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
