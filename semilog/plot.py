"""Plots. Each function takes and returns a matplotlib Axes, and needs the ``plot`` extra."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from semilog._extras import require
from semilog._problem import Problem
from semilog._result import Result
from semilog._validation.arrays import whole_number
from semilog.losses import Loss
from semilog.losses._smooth import BY_NAME

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["convergence", "densities", "loss_curves", "observed_fitted", "qq"]

_POINTS = 600
_LINE_STYLES = ("-", "--", "-.", ":")  # curves stay apart without colour


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    return ax


def _labelled(name: str, items: Any) -> list[tuple[str | None, Any]]:
    """Turn one item, several, or a mapping from labels into (label, item) pairs."""
    if isinstance(items, str) or not isinstance(items, Iterable):
        items = [items]
    pairs: list[tuple[str | None, Any]]
    pairs = list(items.items()) if isinstance(items, Mapping) else [(None, i) for i in items]
    if not pairs:
        raise ValueError(f"{name} is empty; give at least one.")
    return pairs


def _draw(ax: Axes | None, x: Any, curves: list[tuple[str, Any]], **labels: str) -> Axes:
    ax = _axes(ax)
    for label, values in curves:
        ax.plot(x, values, label=label, linestyle=_LINE_STYLES[len(ax.lines) % len(_LINE_STYLES)])
    ax.margins(x=0)
    return _finish(ax, **labels)


def loss_curves(
    losses: Loss | str | Iterable[Loss | str] | Mapping[str, Loss | str] = ("semilog", "modified"),
    *,
    truth: float = 1.0,
    actions: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot losses against the prediction, for one observed value.

    Parameters
    ----------
    losses : Loss or str, a sequence of them, or a mapping from legend labels to them
        By default the semilog and modified losses.
    truth : float
        The observed value. At 1, the horizontal axis is the ratio z.
    actions : array_like, optional
        The predictions. By default 0.1 to 4 times a positive `truth`, and otherwise both sides.
    ax : matplotlib.axes.Axes, optional
        By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if actions is None:
        span = (0.1 * truth, 4 * truth) if truth > 0 else (3 * truth - 1, 1 - truth)
        actions = np.linspace(*span, _POINTS)
    curves = []
    for label, given in _labelled("losses", losses):
        loss = BY_NAME.get(given) if isinstance(given, str) else given
        if not callable(loss):
            raise ValueError(f"losses must be Loss objects or in {list(BY_NAME)}, got {given!r}.")
        curves.append((label or repr(loss).removesuffix("()"), loss(truth, actions)))
    xlabel = "prediction / observation" if truth == 1 else f"prediction (observation {truth:g})"
    return _draw(ax, actions, curves, xlabel=xlabel, ylabel="loss")


def densities(
    distributions: Any = None, *, x: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Plot probability densities.

    Parameters
    ----------
    distributions : frozen distribution, a sequence of them, or a mapping from legend labels to them
        From `semilog.stats` or `scipy.stats`. By default ``corrected_ratio`` and
        ``original_ratio``.
    x : array_like, optional
        Where to evaluate them. By default the bulk of each, without any long tail.
    ax : matplotlib.axes.Axes, optional
        By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if distributions is None:
        from semilog import stats  # slow to import, and loss curves do without it

        distributions = [stats.corrected_ratio, stats.original_ratio]
    pairs = _labelled("distributions", distributions)
    for _, law in pairs:
        if not hasattr(law, "dist") or np.shape(law.median()) or np.isnan(law.median()):
            raise ValueError(
                "distributions must be frozen with valid scalar parameters, "
                f"like semilog_ratio(1, 50); got {law!r}."
            )
    if x is None:
        x = np.unique([_bulk(law) for _, law in pairs])
    curves = [(label or _describe(law), law.pdf(x)) for label, law in pairs]
    ax = _draw(ax, x, curves, xlabel="value", ylabel="density")
    ax.set_ylim(bottom=0, auto=None)
    return ax


def _bulk(law: Any) -> np.ndarray:
    """Span the central 99.8%, but at most three interquartile ranges beyond the quartiles."""
    low, first, third, high = law.ppf([0.001, 0.25, 0.75, 0.999])
    fence = 3 * (third - first)
    return np.linspace(max(low, first - fence), min(high, third + fence), _POINTS)


def _describe(law: Any) -> str:
    arguments = [f"{a:g}" for a in law.args] + [f"{k}={v:g}" for k, v in law.kwds.items()]
    return f"{law.dist.name}({', '.join(arguments)})"


def convergence(result: Result, *, ax: Axes | None = None) -> Axes:
    """Plot the optimality of each iteration, marked by the phase that took it.

    Parameters
    ----------
    result : Result
        Of a single problem. A batch keeps no history.
    ax : matplotlib.axes.Axes, optional
        By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    history = getattr(result, "history", None)
    if history is None or not len(history):
        raise ValueError("result must be the Result of one problem: a batch keeps no history.")
    ax = _axes(ax)
    # A log scale has no 0, so what is below rounding is drawn at rounding.
    steps, optimality = np.arange(len(history)), np.maximum(history["optimality"], 1e-16)
    ax.plot(steps, optimality, color="0.7", linewidth=1)
    size = 6 if len(history) < 60 else 3
    for phase, marker, colour in (
        ("start", "s", "0.3"),
        ("descent", "o", "C0"),
        ("newton", "^", "C1"),
    ):
        if (taken := history["phase"] == phase).any():
            ax.plot(steps[taken], optimality[taken], marker, color=colour, ms=size, label=phase)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set_yscale("log")
    if np.ptp(np.log10(optimality)) > 3:
        ax.minorticks_off()  # over many decades they only crowd the axis, and take half the time
    return _finish(ax, xlabel="iteration", ylabel="optimality")


def observed_fitted(
    problem: Problem, result: Result, *, n_marked: int = 5, ax: Axes | None = None
) -> Axes:
    """Plot y against its prediction, and mark the rows with the largest Cook's distance.

    The axes are logarithmic if the values are positive and span a decade. Rows that do not count
    are left out.

    Parameters
    ----------
    problem, result : Problem, Result
        A single problem and its solution.
    n_marked : int, default 5
        How many rows to mark with their label or position. Ties go to the larger loss. Unless it
        is 0, this needs a converged fit and costs as much as `semilog.stats.infer`.
    ax : matplotlib.axes.Axes, optional
        By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    n_marked, fit = whole_number("n_marked", n_marked, least=0), _single_fit(problem, result)
    rows = np.flatnonzero(fit.counted[0])
    y, mu, marked = fit.y[0], fit.mu[0], rows[:0]
    if n_marked:
        fit.require_minimum(result)
        marked = _most_influential(fit, rows, n_marked)
    ax = _against_diagonal(ax, mu[rows], y[rows], "observed = fitted")
    if n_marked:
        ax.plot(mu[marked], y[marked], "o", color="C3", fillstyle="none", ms=9, label="influential")
    ax.margins(0.15)  # room for the labels
    ax.autoscale_view()
    spots = ax.transData.transform(np.column_stack([mu[marked], y[marked]]))
    for i, spot in zip(marked, spots, strict=True):
        label = i if fit.row_labels is None else fit.row_labels[i]
        # Away from the diagonal, and fanned out where influential rows lie together.
        shift, side = (-1, "right") if y[i] > mu[i] else (1, "left")
        near = np.hypot(*(spots - spot).T) < ax.figure.dpi / 3
        rank = np.count_nonzero(near & (shift * spots[:, 1] > shift * spot[1]))
        ax.annotate(
            str(label), (mu[i], y[i]), (12 * shift, -7 * rank * shift),
            textcoords="offset points", color="C3", ha=side, va="center", fontsize="small",
            arrowprops={"arrowstyle": "-", "color": "C3", "linewidth": 0.5, "shrinkB": 5},
            parse_math=False, usetex=False, in_layout=False,
        )  # fmt: skip
    return _finish(ax, xlabel="fitted", ylabel="observed")


def _most_influential(fit: Any, rows: Any, count: int) -> Any:
    from semilog.stats._inference import covariance_of

    with np.errstate(all="ignore"):
        influence = covariance_of(fit, False, None, 0).influence()[0, rows]
    top = influence >= np.sort(influence)[-count:][0]  # sorting by two keys is ten times slower
    return rows[top][np.lexsort((-fit.losses[0, rows[top]], -influence[top]))[:count]]


def qq(
    problem: Problem,
    result: Result,
    *,
    kappa: float | None = None,
    frequency_weights: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the sorted ratios of fitted to observed against the error model's quantiles.

    Points near the line support the model, on which Fisher errors and prediction intervals rest.
    The ratios of rows with unequal precisions are first moved to the same quantile of a row of
    median precision.

    Parameters
    ----------
    problem, result : Problem, Result
        A single problem of the semilog or modified loss that has a likelihood, and its solution.
    kappa : float, optional
        The concentration. By default its maximum-likelihood estimate.
    frequency_weights : bool, default False
        Count weights as repeats of their rows, not as precisions.
    ax : matplotlib.axes.Axes, optional
        By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    from semilog.stats import semilog_ratio
    from semilog.stats._error_model import SHAPES, likeliest_kappa, require_likelihood
    from semilog.stats._likelihood import positive

    fit = _single_fit(problem, result, frequency_weights)
    require_likelihood(fit, "qq", of_ratios=True)
    c, rows, floor = SHAPES[fit.loss.name], fit.counted, fit.option("noise_floor")
    kappa = float(likeliest_kappa(fit, c)[0] if kappa is None else positive("kappa", kappa, (0,)))
    if kappa == np.inf:
        raise ValueError("The fit is exact, so it has no errors to plot.")
    ratios = (fit.mu + floor)[rows] / (fit.y + floor)[rows]
    kappas = kappa * np.broadcast_to(fit.precisions, rows.shape)[rows]
    kappa = float(np.median(kappas))
    if np.ptp(kappas):
        # Normal scores hold both tails. Beyond 37, a probability is no longer a float.
        scores = np.clip(semilog_ratio._to_score(ratios, c, kappas), -37, 37)
        ratios = semilog_ratio._from_score(scores, c, kappa)
    order = np.argsort(ratios)
    counts = fit.repeats[rows][order]
    quantiles = semilog_ratio.ppf((counts.cumsum() - counts / 2) / counts.sum(), c, kappa)
    model = f"semilog_ratio({c:g}, {kappa:.4g})"
    ax = _against_diagonal(ax, quantiles, ratios[order], model)
    return _finish(ax, xlabel="quantile of the model", ylabel="fitted / observed")


def _single_fit(problem: Problem, result: Result, frequency_weights: bool = False) -> Any:
    from semilog.stats._fitted import Fit

    fit = Fit(problem, result, frequency_weights)
    if fit.batched or not fit.counted.any():
        raise ValueError("This plot needs a single problem with data. Solve one column of y.")
    return fit


def _against_diagonal(ax: Axes | None, x: Any, y: Any, line: str) -> Axes:
    ax, span = _axes(ax), [min(x.min(), y.min()), max(x.max(), y.max())]
    ax.plot(x, y, ".", alpha=0.6, label="rows", rasterized=len(x) > 10_000)
    ax.plot(span, span, color="0.3", linewidth=1, label=line)
    if span[1] > 10 * span[0] > 0:
        ax.set(xscale="log", yscale="log")
        if span[1] < 100 * span[0]:  # here matplotlib would label ticks that crowd one another
            for axis in ax.xaxis, ax.yaxis:
                axis.set_major_locator(
                    require("matplotlib.ticker", "plot").LogLocator(subs=(1, 2, 5))
                )
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
    return ax


def _finish(ax: Axes, **settings: str) -> Axes:
    ax.set(**settings)
    ax.grid(alpha=0.3)
    ax.legend()
    return ax
