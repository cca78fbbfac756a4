"""An inference as a table of text."""

from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from semilog.stats._inference import Inference

#: What each flag means. A coefficient gets the first that applies.
FLAGS = {
    "not solved": "the solver did not reach a minimum.",
    "fixed": "the options leave it a single value.",
    "not identified": "the loss has no curvature in a direction that changes it. A prior would "
    "add some.",
    "no residuals": "the fit uses up every observation, so the noise cannot be measured.",
    "leverage 1": "it rests on a single row, whose error cannot be seen. Where there is an "
    "error model, method='fisher' takes that error from the other rows.",
    "on a bound": "its estimate is not normally distributed. Its standard error is the one it "
    "would have without the bound; the bootstrap gives none.",
}
_METHODS = {"hc3": "HC3 sandwich", "fisher": "Fisher information", "bootstrap": "bootstrap"}


def summarise(inference: "Inference", alpha: float, k: int) -> str:
    fit = inference._fit

    def pick(values: Any) -> Any:
        return values[..., k] if fit.batched else values

    target = "" if fit.problem._targets is None else f": {fit.problem._targets[k]}"
    lines = [f"Problem {k} of {len(fit.y)}{target}"] * fit.batched + [
        f"Loss: {fit.problem._loss.name}   Covariance: {_METHODS[inference.method]}",
        f"Observations: {pick(inference.n_obs):.10g}   "
        f"Residual degrees of freedom: {round(float(pick(inference.df_resid)), 1):.10g}",
    ]
    if not fit.without_likelihood():
        lines.append(
            f"kappa: {pick(inference.kappa):.4g}   "
            f"Log-likelihood: {pick(inference.log_likelihood):.2f}   "
            f"AIC: {pick(inference.aic):.2f}   BIC: {pick(inference.bic):.2f}"
        )

    flags, (low, high) = pick(inference.flags).tolist(), pick(inference.conf_int(alpha)).T
    numbers = {
        "theta": pick(inference.theta),
        "stderr": pick(inference.stderr),
        "df": pick(inference.df).round(),
        f"{50 * alpha:g}%": low,
        f"{100 - 50 * alpha:g}%": high,
    }
    columns = [["", *map(str, inference.names)]]
    columns += [
        [title, *("-" if np.isnan(x) else f"{x:.5g}" for x in values)]
        for title, values in numbers.items()
    ]
    widths = [max(map(len, column)) for column in columns]
    lines.append("")
    for name, *cells, flag in zip(*columns, ["", *flags], strict=True):
        aligned = map(str.rjust, cells, widths[1:])
        lines.append("  ".join([name.ljust(widths[0]), *aligned, flag]).rstrip())

    notes = [f"{flag}: {meaning}" for flag, meaning in FLAGS.items() if flag in flags]
    if fit.penalties:
        notes.append(
            f"The errors include the bias to be expected from {' and '.join(fit.penalties)}. They "
            "are too small if theta is further from a prior or penalty than its weight implies."
        )
    if notes:
        lines += ["", *(fill(note, 80, subsequent_indent="  ") for note in notes)]
    return "\n".join(lines)
