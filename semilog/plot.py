"""Plots. Each function takes and returns a matplotlib Axes, and needs the ``plot`` extra."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from semilog._extras import require
from semilog.losses import Loss
from semilog.losses._smooth import BY_NAME

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["densities", "loss_curves"]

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
    ax.set(**labels)
    ax.margins(x=0)
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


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
