"""An inference as a table of text."""

from textwrap import fill

import numpy as np

from semilog._validation.arrays import Floats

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
    "would have without the bound, and every interval allows for the push that the bound gives.",
}


def summarise(
    heading: list[str],
    names: list[str],
    numbers: dict[str, Floats],
    flags: list[str],
    penalties: list[str],
) -> str:
    """Lay out a row for each name and a column for each of `numbers`, and add the notes."""
    columns = [["", *names]]
    columns += [
        [title, *("-" if np.isnan(x) else f"{x:.5g}" for x in values)]
        for title, values in numbers.items()
    ]
    widths = [max(map(len, column)) for column in columns]
    lines = [*heading, ""]
    for name, *cells, flag in zip(*columns, ["", *flags], strict=True):
        aligned = map(str.rjust, cells, widths[1:])
        lines.append("  ".join([name.ljust(widths[0]), *aligned, flag]).rstrip())

    notes = [f"{flag}: {meaning}" for flag, meaning in FLAGS.items() if flag in flags]
    if penalties:
        notes.append(
            f"The errors include the bias to be expected from {' and '.join(penalties)}. They "
            "are too small if theta is further from a prior or penalty than its weight implies."
        )
    if notes:
        lines += ["", *(fill(note, 80, subsequent_indent="  ") for note in notes)]
    return "\n".join(lines)
