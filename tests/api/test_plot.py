"""What the plots draw."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from semilog import Problem, plot, stats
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
    script = str(Path(__file__).parents[2] / "examples" / "paper_figures.py")
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path / "figures")])
    runpy.run_path(script)
    assert len(list(tmp_path.glob("figures/*.png"))) == 3


def simulated(**options):
    X = np.random.default_rng(0).uniform(0.1, 1, (300, 2))
    return X, stats.simulate(X, [1, 2], kappa=50, rng=0, **options)


def test_convergence_marks_each_phase():
    problem = Problem(*simulated())
    _, ax = plt.subplots()
    for method in "descent", "newton":
        ax.clear()
        result = problem.solve(method=method, theta0=[3, 0.5])
        assert plot.convergence(result, ax=ax) is ax
        assert legend(ax) == ["start", method]
        assert_allclose(ax.lines[2].get_ydata(), result.history["optimality"][1:], atol=1e-16)


def test_observed_fitted_marks_the_outlier_and_skips_rows_that_do_not_count():
    X, y = simulated()
    y[17], y[3] = y[17] / 20, np.nan
    labels = [f"$row_{i}^^$" for i in range(len(y))]
    problem = Problem(X, pd.Series(y, labels), invalid="omit")
    result = problem.solve()
    ax = plot.observed_fitted(problem, result, n_marked=2)
    assert_allclose(ax.lines[0].get_data(), np.delete([X @ result.theta, y], 3, axis=1))
    assert len(ax.texts) == 2
    assert ax.texts[0].get_text() == "$row_17^^$"
    assert ax.get_yscale() == "log"
    ax.figure.canvas.draw()  # which fails if a label is read as mathematics


def test_observed_fitted_shows_negative_values():
    X, y = simulated()
    problem = Problem(X, y - 1, loss="squared")
    ax = plot.observed_fitted(problem, problem.solve(), n_marked=0)
    assert ax.get_ylim()[0] < (y - 1).min() < 0
    assert not ax.texts


@pytest.mark.parametrize("weights", [None, np.geomspace(0.01, 100, 300)])
def test_qq_follows_the_line_only_under_the_right_model(weights):
    problem = Problem(*simulated(weights=weights), weights=weights)
    slopes = [
        np.polyfit(*plot.qq(problem, problem.solve(), kappa=kappa).lines[0].get_data(), 1)[0]
        for kappa in (None, 200)
    ]
    assert_allclose(slopes, [1, 2], rtol=0.1)


def test_qq_counts_repeats():
    problem = Problem([[1], [1]], [1, 2], weights=[1, 3])
    ax = plot.qq(problem, problem.solve(), kappa=5, frequency_weights=True)
    assert_allclose(stats.semilog_ratio.cdf(ax.lines[0].get_xdata(), 1, 5), [3 / 8, 7 / 8])


def test_plots_of_a_fit_refuse_what_they_cannot_show():
    batch, other = Problem(*simulated(replicates=2)), Problem(*simulated(), loss="poisson")
    with pytest.raises(ValueError, match="no history"):
        plot.convergence(batch.solve())
    with pytest.raises(ValueError, match="single problem"):
        plot.observed_fitted(batch, batch.solve())
    with pytest.raises(ValueError, match=r"qq needs a likelihood.*poisson"):
        plot.qq(other, other.solve())
    assert not plt.get_fignums()
