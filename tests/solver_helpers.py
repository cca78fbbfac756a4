"""Problems and assertions that the solver's tests share."""

import re
import subprocess
import sys
import warnings
from functools import wraps
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import semilog
from semilog import reference
from semilog.losses._smooth import BY_NAME

LOSSES = sorted(BY_NAME)
X4 = np.array([[1.0, 0], [0, 1], [1, 1], [2, 1]])
Y4 = np.array([2.0, 3, 6, 5])
THETA4 = [1.790017837185, 2.935075176368]

# Arguments that replace or join X4 and Y4, then θ and the loss from 30-digit arithmetic.
KNOWN_ANSWERS = {
    "plain": ({}, THETA4, 0.1430817450655),
    "modified": ({"loss": "modified"}, [2.608398976721, 4.274835550592], -0.5707267279241),
    "weights": ({"weights": [1, 2, 0.5, 3]}, [1.528433984737, 2.759665513103], 0.1988116776745),
    "offset": ({"offset": 0.5}, [1.423552369233, 2.637162785517], 0.1047020485718),
    "upper": ({"upper": [np.inf, 2]}, [2.013390457357, 2], 0.3066987293948),
    "prior": (
        {"prior": [1, 1], "prior_weight": 0.5},
        [1.606535695552, 1.887426113355],
        0.8668239634238,
    ),
    "penalties": (
        {"l2": 1, "l2_operator": [[1, -1]], "l1": 0.1},
        [2.038147028861, 2.202536344157],
        0.6800871825917,
    ),
    "prediction_bounds": (
        {"prediction_bounds": ([1, 2, 4, 4], [3, 4, 7, 7])},
        [1.547583960028, 3.110068678841],
        3.863960562028,
    ),
    "total": ({"total": 4}, [1.632325452928, 2.367674547072], 0.2374513762864),
    "noise_floor": (
        {"noise_floor": 1, "y": [2, 0, 6, 5]},
        [2.751728286973, 0.09193067580222],
        0.3438148011165,
    ),
    "one column": ({"X": [[1], [1], [1]], "y": [1, 2, 4]}, [1.598077706203], 0.8764011358577),
    "on a bound": ({"X": [[1, 1], [1, 2]], "y": [1, 4]}, [0, 1.296366139643], 0.2294678247229),
}

dense_and_sparse = pytest.mark.parametrize(
    "convert", [np.asarray, sparse.csr_array], ids=["dense", "csr"]
)


def assert_known_answer(solve, name, rtol):
    arguments, theta, loss = KNOWN_ANSWERS[name]
    result = solve(**{"X": X4, "y": Y4, **arguments})
    assert result.converged
    assert_allclose(result.theta, theta, rtol=rtol)
    assert_allclose(result.loss, loss, rtol=1e-11)
    for found, expected in zip(result.theta, theta, strict=True):
        assert found == expected or not isinstance(expected, int)  # held by a bound


def make_problem(n=40, p=5, *, seed=0, density=1.0, noise=0.1, k=None):
    """Return X with no empty row, y near 1 (with k columns if given), and the planted θ."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0.1, 1, (n, p)) * (rng.random((n, p)) < density)
    X[np.arange(n), np.arange(n) % p] += 0.5
    theta = rng.uniform(0.5, 2, p if k is None else (p, k)) / (1 + density * p / 2)
    mu = X @ theta
    return X, mu * np.exp(noise * rng.standard_normal(mu.shape)), theta


def decay_curves(n=30, p=80):
    """Return a fit of overlapping exponentials: very ill conditioned, most θ on a bound."""
    X = np.exp(-np.outer(np.linspace(0, 5, n), np.geomspace(0.1, 10, p)))
    noise = np.exp(0.01 * np.random.default_rng(0).standard_normal(n))
    return X, (X[:, p // 4] + 2 * X[:, 3 * p // 4]) * noise


def blur(p, reach):
    offsets = np.arange(-reach, reach + 1)
    kernel = np.exp(-((2.5 * offsets / reach) ** 2))
    return sparse.diags_array(list(kernel / kernel.sum()), offsets=offsets, shape=(p, p)).tocsr()


def scattered(rng, n, p, per_row):
    rows = np.repeat(np.arange(n), per_row)
    entries = rng.uniform(0.1, 1, rows.size) / per_row
    return sparse.csr_array((entries, (rows, rng.integers(0, p, rows.size))), shape=(n, p))


def observe(rng, X):
    """Noisy data from a theta of which half is all but 0, so that many bounds hold."""
    p = X.shape[1]
    theta = rng.lognormal(0, 0.5, p) * np.where(rng.random(p) < 0.5, 1, 1e-3)
    return X @ theta * rng.lognormal(0, 0.05, X.shape[0])


def draw_options(rng, X, y, theta, loss, chance=0.4):
    """Draw a combination of options that has a meaning and that `theta` meets."""
    n, p = X.shape
    choices = [
        {"weights": rng.uniform(0.2, 3, n) * (np.arange(n) % 7 != 3)},
        {"offset": rng.uniform(0, 0.2, n)},
        {"lower": theta * rng.choice([0, 0.5, 0.98], p)},
        {"upper": theta * rng.choice([1.02, 2, np.inf], p)},
        {"total": theta.sum()},
        {"prior": theta * rng.uniform(0.5, 2, p), "prior_weight": rng.choice([0, 0.1, 1], p)},
        {"l1": rng.uniform(0, 2, p)},
        {"l2": 0.7} | rng.choice([{}, {"l2_operator": rng.standard_normal((3, p))}]),
    ]
    options = {"loss": loss}
    for choice in choices:
        options |= choice if rng.random() < chance else {}
    if loss == "semilog" and rng.random() < min(chance, 0.5):
        mu = X @ theta + options.get("offset", 0)
        low = np.minimum(y, mu) * rng.choice([-np.inf, 0, 0.7], n)
        high = np.maximum(y, mu) * np.where(low < 0, 1.3, rng.choice([1.3, np.inf], n))
        deleted = options.get("weights", 1) == 0  # such a row may have no bounds
        options["prediction_bounds"] = np.where(deleted, 0, low), np.where(deleted, np.inf, high)
    elif BY_NAME[loss].of_ratio and rng.random() < chance:
        options["noise_floor"] = rng.uniform(0, 0.5, n)
    return options


def assert_honest(result, X, y, **options):
    """Check that θ is feasible and that the loss, gap and status are true. Return the minimum."""
    best = reference.solve(X, y, **options)
    assert best.converged
    theta = result.theta
    assert np.all((options.get("lower", 0) <= theta) & (theta <= options.get("upper", np.inf)))
    assert_allclose(theta.sum(), options.get("total", theta.sum()), rtol=1e-13)
    rounding = 1e-14 * np.sum(options.get("weights", 1) * np.ones(len(y)))
    loss = reference.loss(X, y, theta, **options)
    assert_allclose(result.loss, loss, rtol=1e-11, atol=rounding)
    assert result.gap >= max(loss - best.loss - rounding, 0)
    assert result.converged == (result.status == semilog.Status.CONVERGED)
    if result.converged:
        height = abs(loss) + (0.21 * len(y) if options.get("loss") == "modified" else 0)
        assert loss - best.loss <= 1e-8 * height + rounding
    return best


def assert_minimum(result, X, y, **options):
    assert result.converged, result.message
    return assert_honest(result, X, y, **options)


def solve_recording_warnings(*args, **options):
    """Solve, and check for one warning if the solve did not finish and none if it did."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = semilog.solve(*args, **options)
    expected = [] if np.all(result.converged) else [semilog.ConvergenceWarning]
    assert [warning.category for warning in caught] == expected
    return result


def assert_mentions(message, *words):
    """Check that each argument name or row number stands in the message as a whole word."""
    for word in words:
        assert re.search(rf"\b{word}\b", str(message)), f"{word!r} is not in: {message}"


def isolated(test):
    """Run a test in a new interpreter, so that a crash or a hang fails that test alone."""

    @wraps(test)
    def run_in_child():
        module = f"{Path(test.__code__.co_filename).parent.name}.{test.__module__}"
        code = f"import {module} as tests; tests.{test.__name__}.__wrapped__()"
        run_python("-c", code)

    return run_in_child


def run_python(*arguments):
    command, folder = [sys.executable, *arguments], Path(__file__).parent
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def megabytes(field):
    """Return this process's VmRSS (memory in use) or VmHWM (its peak)."""
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads memory use from /proc")


def central_differences(function, point, step=1e-5):
    """Return the derivatives along each coordinate, on the first axis."""
    shifts = step * np.eye(len(point))
    return np.array([function(point + s) - function(point - s) for s in shifts]) / (2 * step)


def assert_close(actual, desired, rtol=1e-11):
    """Compare relative to the largest entry, since small ones come from cancellation."""
    actual = actual.toarray() if sparse.issparse(actual) else actual
    assert np.shape(actual) == np.shape(desired)
    assert_allclose(actual, desired, rtol=0, atol=rtol * np.abs(desired).max())
