"""What the plots draw."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from semilog import plot, stats
from semilog.losses import Linex


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_default_loss_curves():
    ax = plot.loss_curves()
    assert legend(ax) == ["Semilog", "ModifiedSemilog"]
    for c, line in zip([1, 2], ax.lines, strict=True):
        z, values = line.get_data()
        assert_allclose(values, (z - c) * np.log(z), atol=1e-14)


def test_loss_curves_add_to_the_given_axes():
    _, ax = plt.subplots()
    assert plot.loss_curves({"mine": "squared"}, truth=2, actions=[0, 5], ax=ax) is ax
    plot.loss_curves(Linex(2), truth=-1, ax=ax)
    assert legend(ax) == ["mine", "Linex(k=2)"]
    assert_allclose(ax.lines[0].get_ydata(), [4, 9])
    assert ax.lines[1].get_xdata().min() < -1 < ax.lines[1].get_xdata().max()


def test_default_densities():
    ax = plot.densities()
    assert legend(ax) == ["semilog_ratio(1, 1)", "semilog_ratio(2, 1)"]
    x, values = ax.lines[0].get_data()
    assert_allclose(values, x**-x / 1.99545595750014)


def test_densities_resolve_narrow_and_heavy_tailed_laws_together():
    _, ax = plt.subplots()
    plot.densities(scipy.stats.norm(), ax=ax)
    assert plot.densities([stats.semilog_error(1, kappa=1e8), stats.corrected_error], ax=ax) is ax
    x, values = ax.lines[1].get_data()
    assert_allclose(values.max(), np.sqrt(1e8 / np.pi), rtol=1e-3)
    assert x.max() < 20
    assert ax.get_ylim()[1] > values.max()


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (plot.loss_curves, "semi", "losses must be.*'semilog'"),
        (plot.loss_curves, [], "losses is empty"),
        (plot.densities, stats.semilog_ratio, "frozen"),
        (plot.densities, stats.semilog_ratio(1, -1), "valid"),
        (plot.densities, stats.semilog_ratio(1, [1, 2]), "scalar"),
    ],
)
def test_bad_input_opens_no_figure(function, argument, message):
    with pytest.raises(ValueError, match=message):
        function(argument)
    assert not plt.get_fignums()


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        plot.loss_curves()


def test_paper_figures_example(monkeypatch, tmp_path):
    script = str(Path(__file__).parents[1] / "examples" / "paper_figures.py")
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path / "figures")])
    runpy.run_path(script)
    assert len(list(tmp_path.glob("figures/*.png"))) == 3
