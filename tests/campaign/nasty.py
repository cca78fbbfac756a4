"""Seeded problems that are valid and feasible, and otherwise as hard as we can make them."""

from dataclasses import dataclass

import numpy as np

from semilog.losses import Linex
from semilog.losses._smooth import BY_NAME


@dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    options: dict
    planted: np.ndarray  # feasible, with a finite loss
    mu: np.ndarray  # its prediction
    traits: list


class Dice:
    """A random generator that remembers which traits it switched on."""

    def __init__(self, seed):
        self.rng, self.traits = np.random.default_rng(seed), []

    def has(self, trait, chance):
        if drawn := self.rng.random() < chance:
            self.traits.append(trait)
        return drawn

    def some(self, shape, share):
        return self.rng.random(shape) < share

    def decades(self, low, high, shape=None):
        return 10.0 ** self.rng.uniform(low, high, shape)

    def scalar_or_array(self, values):
        return values if self.rng.random() < 0.5 else float(np.median(values))


def draw_matrix(dice, loss):
    rng = dice.rng
    n, p = (
        rng.integers((40, 13), (600, 60)) if dice.has("medium", 0.03) else rng.integers(1, (40, 13))
    )
    if dice.has("wide", 0.15):
        n = rng.integers(1, p + 1)
    X = rng.random((n, p))
    if dice.has("decay curves", 0.08):
        X = np.exp(-np.outer(np.linspace(0, 5, n), dice.decades(-1, 1, p)))
    elif dice.has("low rank", 0.1):
        rank = rng.integers(1, p // 2 + 2)
        X = 1.0 * rng.integers(0, 4, (n, rank)) @ rng.integers(0, 4, (rank, p))
    elif dice.has("zeros and ones", 0.1):
        X = X.round()
    elif dice.has("entries over many decades", 0.2):
        X *= dice.decades(-1, 1, (n, p)) ** rng.choice([1, 3, 10, 30])
    if dice.has("large level", 0.08):  # as a clock's readings, or years, have
        X = X + dice.decades(2, 9) * X.max()
    if dice.has("sparse", 0.4):
        X *= dice.some((n, p), rng.uniform(0.05, 0.7))
    if loss.signed_matrix and dice.has("signed", 0.4):
        X *= rng.choice([-1, 1], (n, p))
    if dice.has("zero column", 0.06):
        X[:, rng.integers(p)] = 0
    empty = np.flatnonzero(~X.any(axis=1))
    X[empty, rng.integers(p, size=empty.size)] = 1
    if dice.has("nearly equal columns", 0.15):
        X[:, rng.integers(p)] = X[:, 0] * (1 + dice.decades(-11, -2) * rng.uniform(-1, 1, n))
    if dice.has("equal columns", 0.1):
        X[:, rng.integers(p)] = X[:, -1]
    X[~X.any(axis=1)] = 1
    return X


def draw_units(dice, X, theta):
    """Rescale by powers of two, which leave a rank deficiency exact."""
    n, p = X.shape
    reach = dice.rng.choice([10, 30, 100])  # 2**100 is 1e30
    if dice.has("row units", 0.2):
        X = X * 2.0 ** dice.rng.integers(-reach, reach, (n, 1))
    elif dice.has("one unit", 0.15):
        X = X * 2.0 ** dice.rng.integers(-100, 100)
    if dice.has("one large row", 0.08):
        X = (
            X
            * np.where(np.arange(n) == dice.rng.integers(n), 2.0 ** dice.rng.integers(20, 40), 1)[
                :, None
            ]
        )
    if dice.has("column units", 0.25):
        unit = 2.0 ** dice.rng.integers(-reach, reach, p)
        X, theta = X * unit, theta / unit
    return X, theta


def draw_truth(dice, X):
    p = X.shape[1]
    theta = dice.decades(-6, 6, p) if dice.has("θ over decades", 0.15) else dice.decades(-1, 1, p)
    if dice.has("θ on a bound", 0.5):
        sparse = theta * dice.some(p, 0.6)
        needed = X[np.abs(X) @ sparse == 0].any(axis=0)
        theta = np.where(needed, theta, sparse)
    return theta


def draw_observations(dice, mu, size, loss):
    rng, n = dice.rng, len(mu)
    if dice.has("exact fit", 0.2):  # with θ on a bound, the gradient there is zero
        return mu.copy()
    spread = rng.choice([1e-9, 1e-6, 1e-3, 0.03, 0.3, 1.5])
    y = mu * np.exp(spread * rng.standard_normal(n))
    if loss.signed_matrix and dice.has("additive noise", 0.5):
        y = mu + spread * size * rng.standard_normal(n)
    if loss.name == "poisson" and dice.has("counts", 0.6):
        count = np.median(mu) / dice.decades(-1, 2)
        y = np.where(mu < 1e9 * count, count * rng.poisson(np.minimum(mu / count, 1e9)), y)
    if dice.has("outliers", 0.15):
        y *= np.where(dice.some(n, 0.15), rng.choice([1e-6, 1e6], n), 1)
    return y


def draw_column_options(dice, theta, typical, mass):
    """Draw constraints that `theta` meets, and penalties of about `mass` near it."""
    p, options = len(theta), {}
    if dice.has("lower", 0.2):
        options["lower"] = theta * dice.rng.choice([0, 0.5, 0.99, 1], p)
    if dice.has("upper", 0.2):
        options["upper"] = np.where(theta > 0, theta, typical) * dice.rng.choice(
            [1, 1.01, 2, np.inf], p
        )
    if dice.has("total", 0.15):
        options["total"] = theta.sum()
        # A sum taken in another order must not fall outside the bounds.
        j = np.argmax(theta)
        for bound, factor in (("lower", 0.5), ("upper", 2.0)):
            if bound in options:
                options[bound][j] = factor * theta[j]
    if dice.has("prior", 0.15):
        options["prior"] = theta * dice.decades(-2, 2, p)
        weakest = -22 if dice.has("weak prior", 0.3) else -8
        weight = mass * dice.decades(weakest, 1) * dice.decades(-1, 1, p) * dice.some(p, 0.8)
        options["prior_weight"] = dice.scalar_or_array(weight)
    if dice.has("l1", 0.15):
        options["l1"] = dice.scalar_or_array(mass * dice.decades(-6, 1) / typical)
    if dice.has("l2", 0.15):
        options["l2"] = mass * dice.decades(-6, 2) / typical.max() ** 2
        if p > 1 and dice.has("l2_operator", 0.6):
            options["l2_operator"] = np.diff(np.eye(p), axis=0)
    return options


def draw_row_options(dice, y, mu, loss):
    n, options = len(y), {}
    if dice.has("weights", 0.3):
        options["weights"] = dice.decades(-1, 1, n) ** dice.rng.choice([1, 4])
        if dice.has("heavy row", 0.2):
            options["weights"][dice.rng.integers(n)] = dice.decades(8, 20)
    if loss.name == "semilog" and dice.has("prediction_bounds", 0.25):
        low = np.minimum(y, mu) * dice.rng.choice([0, 0.5, 0.999], n)
        high = np.maximum(y, mu) * dice.rng.choice([1.001, 2, np.inf], n)
        options["prediction_bounds"] = (low, high)
    elif loss.of_ratio and dice.has("noise_floor", 0.2):
        floor = options["noise_floor"] = dice.scalar_or_array(mu * dice.decades(-3, 1))
        y = np.where(dice.some(n, 0.15), -floor * dice.rng.choice([0, 0.9], n), y)
    return y, options


def add_ignored_rows(dice, case):
    """Append two wild rows that `weights` or `invalid` takes out again."""
    options, n = case.options, len(case.y)
    by_weight = dice.has("rows of weight 0", 0.08)
    if not by_weight and not dice.has("omitted rows", 0.08):
        return
    if by_weight:
        options["weights"] = np.append(options.get("weights", np.ones(n)), [0, 0])
    else:
        options["invalid"] = "omit"

    def extend(values):
        return np.append(values, [values[0]] * 2) if np.shape(values) == (n,) else values

    for name in options.keys() & {"weights", "noise_floor", "offset"}:
        options[name] = extend(options[name])
    if "prediction_bounds" in options:
        options["prediction_bounds"] = tuple(map(extend, options["prediction_bounds"]))
    wild = np.outer([np.nan, 1e200] if by_weight else [1, 1], np.ones_like(case.planted))
    case.X, case.mu = np.vstack([case.X, wild]), np.append(case.mu, [np.nan] * 2)
    case.y = np.append(case.y, [-1.0 if by_weight else np.nan, np.nan])


def generate(seed):
    dice = Dice(seed)
    loss = BY_NAME[dice.rng.choice(["semilog"] * 3 + sorted(BY_NAME))]
    X = draw_matrix(dice, loss)
    X, theta = draw_units(dice, X, draw_truth(dice, X))
    if dice.has("subnormal entries", 0.05):  # not alone in a column, whose θ would overflow
        X = np.where((X == 0) & X.any(axis=0), dice.decades(-323, -308, X.shape), X)
    mu, size, options = X @ theta, np.abs(X) @ theta, {"loss": loss.name}
    if dice.has("offset", 0.15):
        options["offset"] = size * dice.decades(-3, 1)
        mu = mu + options["offset"]
    y = draw_observations(dice, mu, size, loss)
    if dice.has("large offset", 0.06):
        background = size * dice.decades(3, 10)
        y, mu, options["offset"] = (
            y + background,
            mu + background,
            options.get("offset", 0) + background,
        )
    y, row_options = draw_row_options(dice, y, mu, loss)

    largest = max(np.abs(y).max(), size.max(), mu.max())
    mass = {"squared": np.mean(size**2), "poisson": np.mean(size)}.get(loss.name, 1.0)
    if loss.name == "linex":
        options["loss"] = Linex(dice.rng.choice([-1, 1]) * dice.decades(-3, 1.5) / largest)
        mass = min(1, (options["loss"].k * largest) ** 2)
    with np.errstate(divide="ignore", over="ignore"):
        typical = np.where(theta > 0, theta, (size[:, None] / np.abs(X)).min(axis=0))
    typical[np.isinf(typical)] = theta.max()
    options |= row_options | draw_column_options(dice, theta, typical, mass)
    case = Case(X, y, options, theta, mu, dice.traits)
    add_ignored_rows(dice, case)
    return case
