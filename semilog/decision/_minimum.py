"""Minimise many functions of one number at once, and tell where there is no minimum.

A descent stops wherever the values do not fall, and that is also so on a tail that rounding has
made flat, in a dip beyond which they fall for ever, and at a pole. So each stop is put to the test.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import elementwise

from semilog.losses._base import POSITIVE, Array, Interval

HUGE = 1e307  # stands for an infinite loss, at which SciPy would give up
BOTTOMLESS = -1e200  # a descent that gets below this was stopped only by overflow
NEAR = 16  # steps to the first look outwards: twice the spread of the starts
FAR = 1e6  # spreads (or units, or a ratio) to the last. Beyond, users' formulas cancel or overflow
LOOKS = 6  # on each side
RESTARTS = 3
CROWDED = 30  # the log of a ratio to an end of the domain at which floats are about to run out
STEEPEST = 100  # the rise over a doubling of the distance, for a power of up to 6
CLEAR = 1e5  # a rise through which no exponential stays within STEEPEST

#: Maps actions, and the flat indices of the parameters that take them, to expected losses.
Expected = Callable[[Array, Array], Array]


class Precision(NamedTuple):
    noise: float  # the relative error of an expected loss
    halvings: int  # to find where a level stretch ends; quadrature labours very near there


SUMMED, INTEGRATED = Precision(1e-13, 54), Precision(1e-10, 17)


class _Line:
    """The expected losses as functions of x, the distance from an origin in steps.

    So the search has no units, and each end of the domain lies at an infinite x.
    """

    def __init__(
        self,
        expected: Expected,
        domain: Interval,
        precision: Precision,
        origin: Array,
        starts: Array,
    ) -> None:
        self.expected, self.domain, self.precision = expected, domain, precision
        self.origin = origin
        self.by_ratio = domain == POSITIVE
        step = np.ptp(np.log(starts[1:-1]) if self.by_ratio else starts[1:-1], axis=0) / 8
        step = np.where(step > 0, step, np.where(self.by_ratio | (origin == 0), 1, abs(origin)) / 8)
        self.bounded = np.isfinite([domain.low, domain.high]).any()
        room = np.minimum(origin - domain.low, domain.high - origin)
        self.step = step if self.by_ratio else np.minimum(step, room / 2)

    def _end(self, x: Array) -> Array:
        return np.where(x < 0, self.domain.low, self.domain.high)

    def pace(self, x: Array, index: Array) -> Array:
        """The log of the ratio that each step covers, on the side of x; 0 if steps add up."""
        return self.step[index] / (1 if self.by_ratio else abs(self._end(x) - self.origin[index]))

    def action(self, x: Array, index: Array) -> Array:
        origin, move = self.origin[index], self.step[index] * x
        if self.by_ratio:
            moved = origin * np.exp(move)
        elif self.bounded:
            end, log = self._end(x), -abs(x) * self.pace(x, index)
            gap = end - origin
            moved = np.where(log < -1, end - gap * np.exp(log), origin - gap * np.expm1(log))
            moved = np.where(np.isfinite(end), moved, origin + move)
        else:
            moved = origin + move
        return np.clip(moved, *self.domain._interior)

    def grain(self, x: Array, index: Array) -> Array:
        """The least change of x that surely changes the action."""
        size = 1 if self.by_ratio else abs(self.action(x, index))
        return np.finfo(float).eps * (size / self.step[index] + abs(x) + 1)

    def __call__(self, x: Array, index: Array) -> Array:
        values = self.expected(self.action(x, index), index)
        return np.where(values == np.inf, HUGE, values)

    def look(self, places: Array, index: Array) -> Array:
        """The values at rows of x that no descent asked for, and NaN where they are undefined."""
        values = np.full(places.shape, np.nan)
        for row, x in zip(values, places, strict=True):
            with suppress(ValueError, ArithmeticError):  # a user's function, or an infinite moment
                row[:] = self(x, index)
        return values


def minimise(
    expected: Expected,
    starts: Array,
    domain: Interval,
    precision: Precision,
    near: Array | None = None,
) -> Array:
    """Descend from the best of some starts, so that a lesser mode does not trap the search.

    `starts` has a column for each parameter. `near` holds rough answers, if some are known to be
    by a minimum. Where there is no minimum, the result is NaN.
    """
    low, high, index = domain.low, domain.high, np.arange(starts.shape[1])
    spare = (low + high) / 2 if np.isfinite(high - low) else np.clip(0, low + 1, high - 1)
    starts = np.where((low < starts) & (starts < high), starts, spare)
    origin = near
    if origin is None:
        values = np.fmin([expected(start, index) for start in starts], np.inf)  # NaN comes last
        origin = starts[values.argmin(0), index]
    line = _Line(expected, domain, precision, origin, starts)
    stride = np.full(len(index), 1 if near is None else 1 / 32)
    x, value, found = _descend(line, np.zeros(len(index)), stride, index)
    found &= _confirm(line, x, value, np.flatnonzero(found), LOOKS if near is None else 1)
    action = np.where(found, line.action(x, index), np.nan)
    for end in filter(domain.contains, (low, high)):
        there = expected(np.full(len(index), float(end)), index)
        # It beats a true minimum only outright, and a descent that ran towards it in a tie.
        better = there <= value + np.where(found, -1, 1) * precision.noise * abs(value)
        better &= np.isfinite(there)
        action, value = np.where(better, end, action), np.where(better, there, value)
    return action


def _descend(line: _Line, x: Array, stride: Array, index: Array) -> tuple[Array, Array, Array]:
    """Return where a descent from x stops, the value there, and whether it came to rest."""
    around: Any = elementwise.bracket_minimum(
        line, x, xl0=x - stride, xr0=x + stride, args=(index,), maxiter=100
    )

    def remembered(x: Array, index: Array) -> Array:  # SciPy starts by asking for these again
        for point, value in zip(around.bracket, around.f_bracket, strict=True):
            if np.array_equal(x, point):
                return value
        return line(x, index)

    tolerances: Any = {"xatol": 1e-8, "xrtol": 1e-9, "frtol": 4e-16}
    best: Any = elementwise.find_minimum(
        remembered, around.bracket, args=(index,), tolerances=tolerances
    )
    found = around.success & best.success
    found[found] = ~_at_pole(line, best, around, found, index)
    stop, value = np.where(found, best.x, x), np.where(found, best.f_x, around.f_bracket[1])
    if (lost := np.flatnonzero(~around.success)).size:  # it may have been level from the start
        found[lost] = line(x[lost], index[lost]) == value[lost]
    return stop, value, found & (value > BOTTOMLESS) & (value < HUGE)


def _at_pole(line: _Line, best: Any, around: Any, among: Array, index: Array) -> Array:
    """Whether the values go on falling, by no less each time, as a bracket shrinks to nothing."""
    last, first = (np.minimum(f[0], f[2]) - best.f_x for f in (best.f_bracket, around.f_bracket))
    rise = np.maximum(best.f_bracket[0], best.f_bracket[2]) - best.f_x
    # In a bracket 1e-8 steps wide, only a pole, a jump or a cusp still has such a depth.
    pole = among & (rise > 1e-5 * first) & (rise > 1e-9 * abs(best.f_x)) & (last > 0)
    if pole.any():
        own = index[pole]
        bracket: Any = [x[pole] for x in best.bracket]
        exact: Any = {"xatol": 1e-15, "xrtol": 4e-16, "frtol": 0, "fatol": 0}
        x: Any = elementwise.find_minimum(line, bracket, args=(own,), tolerances=exact)
        distances = line.grain(bracket[1], own) * np.array([[1e2], [1e4], [1e6]])
        near, middle, far = np.fmin(*(line.look(x.x + d, own) for d in (-distances, distances)))
        pole[pole] = ~x.success | ((middle - near > 0.9 * (far - middle)) & (far > middle))
    return pole[among]


def _confirm(line: _Line, x: Array, value: Array, index: Array, looks: int) -> Array:
    """Return where x is at a minimum. Where a look outwards finds lower values, x moves there."""
    confirmed = np.zeros(len(x), bool)
    for _ in range(RESTARTS + 1):
        if not index.size:
            break
        here, least = x[index], value[index]
        places = np.array([_outwards(line, here, side, index, looks) for side in (-1, 1)])
        heights = line.look(places.reshape(-1, len(index)), index).reshape(places.shape) - least
        slack = line.precision.noise * abs(least)
        lower = (heights < -slack).any((0, 1))
        confirmed[index] = ~lower
        if (level := ~lower & (abs(heights[:, 0]) <= slack).any(0)).any():
            parts = here, least, places, heights, index
            confirmed[index[level]] = _truly_level(line, *(part[..., level] for part in parts))
        lowest = np.fmin(heights, np.inf).reshape(-1, len(index)).argmin(0, keepdims=True)
        start = np.take_along_axis(places.reshape(-1, len(index)), lowest, 0)[0, lower]
        if (index := index[lower]).size:
            x[index], value[index], found = _descend(line, start, abs(start - x[index]) / 8, index)
            index = index[found]
    return confirmed


def _outwards(line: _Line, x: Array, side: int, index: Array, count: int) -> Array:
    """Rows of places on one side of x, from near to far. The nearest is beyond the origin."""
    near = NEAR + 2 * abs(x)
    pace = line.pace(np.full(len(x), side), index)
    far = np.where(pace > 0, np.log(FAR) / pace, FAR * np.maximum(near, 1 / line.step[index]))
    far = np.clip(far, 4 * near, HUGE)
    return x + side * near * (far / near) ** np.linspace(0, 1, LOOKS)[:count, None]


def _truly_level(
    line: _Line, x: Array, floor: Array, places: Array, heights: Array, index: Array
) -> Array:
    """Whether the level stretch around x ends truly, on each side where it ends at all."""
    sound, slack = np.ones(len(x), bool), line.precision.noise * abs(floor)
    climb = line.look(0 * x[None], index)[0] - floor  # back to the origin
    scale = np.fmax(np.fmax.reduce(heights, (0, 1)), climb)
    for side, outer, above in zip((-1, 1), places, heights > slack, strict=True):
        came = (side * x < 0) & (climb > slack)
        outside = np.where(came, 0, outer[above.argmax(0), np.arange(len(x))])
        if (edged := sound & (came | above.any(0))).any():
            parts = x, outside, outer[-1], floor, scale, index
            sound[edged] = _true_edge(line, *(part[edged] for part in parts))
    return sound


def _true_edge(
    line: _Line, inside: Array, high: Array, last: Array, floor: Array, scale: Array, index: Array
) -> Array:
    """Judge a level stretch by how it ends, on the way from `inside` past `high` to `last`.

    A true one, as under a hinge, ends in a jump or rises as a power of the distance. Where a tail
    has only sunk below rounding or underflow, the values come back far more steeply.
    """
    side, outside, slack = np.sign(high - inside), high, line.precision.noise * abs(floor)

    def height(x: Array) -> Array:
        return line.look(x[None], index)[0] - floor

    for _ in range(line.precision.halvings):  # a root finder would stop anywhere on the level
        middle = np.sinh((np.arcsinh(inside) + np.arcsinh(outside)) / 2)  # whatever its size
        above = ~(height(middle) <= slack)
        inside, outside = np.where(above, inside, middle), np.where(above, middle, outside)
    grain, to_high = line.grain(inside, index), abs(high - inside)
    distance = np.minimum(2 * np.maximum(abs(outside - inside), 8 * grain), to_high)
    first = top = height(inside + side * distance)  # NaN for as long as quadrature fails
    # Follow the rise until it is too high for rounding to explain: that of the floor, that of
    # terms as large as the action, and that of the loss at large.
    hidden = np.maximum(CLEAR * slack, STEEPEST * grain * line.step[index])
    sound = abs(inside) * line.pace(inside, index) < CROWDED
    while True:
        clear = top >= np.maximum(hidden, np.minimum(scale / CLEAR**2, first * CLEAR**2))
        if not (going := sound & ~clear & (distance < abs(last - inside))).any():
            return sound & ~np.isnan(top)
        farther = np.minimum(2 * distance, np.where(distance < to_high, to_high, np.inf))
        distance = np.where(going, farther, distance)
        rise = np.fmax(height(inside + side * distance), top)
        sound &= ~(going & (rise > STEEPEST * top))
        first, top = np.fmin(first, rise), rise
