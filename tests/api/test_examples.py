"""Every example runs, and shows what it claims to."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Run an example as a script in an empty folder, and return its variables."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    return run


def test_smoothing_lowers_the_error(run):
    images = run("tomography", "out")["images"]
    _, rough, smooth = (np.linalg.norm(image - images["truth"]) for image in images.values())
    assert smooth < rough / 3
    assert Path("out/tomography.png").exists()


def test_counts_and_prior_beat_either_alone(run):
    found = run("trips", "out")
    *others, both = (np.median(abs(t / found["truth"] - 1)) for t in found["estimates"].values())
    assert both < 0.75 * min(others)
    assert Path("out/trips.png").exists()


def test_least_rectangles_finds_the_small_amplitudes(run):
    found = run("decades", "out")
    rectangles, squares = (abs(t / found["truth"] - 1).max() for t in found["fits"].values())
    assert rectangles < 0.1 < 0.9 < squares
    assert Path("out/decades.png").exists()


@pytest.mark.parametrize(
    "name",
    sorted(
        {path.stem for path in EXAMPLES.glob("*.py")}
        # These have tests of their own, here or in stats/test_inference.py.
        - {"tomography", "trips", "decades", "interval_coverage"}
    ),
)
def test_other_examples_run(run, capsys, name):
    run(name, "out")
    assert capsys.readouterr().out
