"""Every example runs, and shows what it claims to."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

EXAMPLES = Path(__file__).parents[1] / "examples"
X = np.array([[1.0, 0], [0, 1], [1, 1], [2, 1]])
Y = np.array([2.0, 3, 6, 5])
THETA = [1.790017837185, 2.935075176368]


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
        # These have tests of their own, here or in test_inference.py.
        - {"tomography", "trips", "decades", "from_files", "interval_coverage"}
    ),
)
def test_other_examples_run(run, capsys, name):
    run(name, "out")
    assert capsys.readouterr().out


WRITERS = {
    "npy": np.save,
    "npz": lambda path, values: sp.save_npz(path, sp.csr_array(np.c_[values])),
    "mtx": lambda path, values: scipy.io.mmwrite(path, sp.coo_array(np.c_[values])),
    "csv": lambda path, values: np.savetxt(path, values, delimiter=","),
    "txt": np.savetxt,
}


def fit_files(run, *arguments):
    run("from_files", *arguments)
    return np.loadtxt("theta.csv", delimiter=",")


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_file_format(run, suffix):
    WRITERS[suffix](f"X.{suffix}", X)
    WRITERS[suffix](f"y.{suffix}", Y)
    np.testing.assert_allclose(fit_files(run, f"X.{suffix}", f"y.{suffix}"), THETA, rtol=1e-7)


def test_spreadsheet_export_with_two_problems(run):
    Path("X.CSV").write_bytes(b'\xef\xbb\xbfa;b\r\n"1";0\r\n0;1\r\n1;1\r\n2;1\r\n')
    Path("y.csv").write_text("u;v\n2;20\n3;30\n6;60\n5;50\n")
    theta = fit_files(run, "X.CSV", "y.csv", "--header-lines=1", "--delimiter=;", "--columns=2")
    np.testing.assert_allclose(theta, np.outer(THETA, [1, 10]), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("y.csv", "2,5\n3,5\n6,5\n5,5\n", "has 2 columns.*decimal commas"),
        ("y.csv", "load\n2\n3\n6\n5\n", "Cannot read y.csv.*'load'.*headers"),
        ("y.csv", "2\n#N/A\n3\n6\n5\n", "Cannot read y.csv.*#N/A"),
        ("y.csv", "", "Cannot read y.csv.*no data"),
        ("y.csv", "2\n3\n6\n", "X has 4 rows"),
        ("y.csv", "2\n0\n6\n5\n", "row 1"),
        ("y.npy", "2", "Cannot read y.npy"),
        ("y.xlsx", "2", "suffix must be one of"),
        ("y.txt", None, "Cannot read y.txt.*not found"),
    ],
)
def test_bad_files_are_refused(run, name, text, message):
    np.save("X.npy", X)
    if text is not None:
        Path(name).write_text(text)
    with pytest.raises(SystemExit, match=message):
        run("from_files", "X.npy", name)
    assert not Path("theta.csv").exists()
