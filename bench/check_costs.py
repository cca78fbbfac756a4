"""Set the cost model's predictions beside measured times: ``python bench/check_costs.py``.

The model only ranks methods, so each time is divided by its prediction and then by the median of
those ratios, which is this machine's speed. A ratio above 1 is work that the model underrates.
The exit status is 1 if the method that it prices lowest is far slower than the fastest.

L-BFGS is priced hopefully, as only trying shows its cost, and the solver leaves it when it proves
slow. So where it is priced lowest, the time that counts is that of the default solve.
"""

import argparse
import statistics
import sys
import warnings
from typing import NamedTuple

import families
import numpy as np
from measure import seconds

import semilog
from semilog._core.bindings import evaluation
from semilog._core.bindings.probes import Probe
from semilog._solve import solve_by

SHAPES = {
    "dense, tall": (families.dense, 0.1),
    "dense, square": (families.dense_columns(500), 1),
    "sparse, tall": (families.tall, 0.05),
    "sparse, square": (families.wide, 0.03),
    "band": (families.blur, 0.05),
    "band, long": (families.blur, 0.5),
    "image": (families.blur_2d, 0.15),
    "wide, dense": (families.library, 0.4),
    "wide, sparse": (families.roads_bare, 0.05),
}
METHODS = "active_set", "interior", "lbfgs"  # QR is never a first choice
BUDGET = 0.2  # seconds of repeats for one median
LONGEST = 1.5  # seconds after which a solve is cut off, and for which one may be predicted
MOST_COLUMNS = 2000  # of a Hessian that is timed


class Timing(NamedTuple):
    predicted: float
    measured: float
    finished: bool = True


def time_solve(method, problem):
    """The seconds that it takes, and whether it converges in them."""
    results = []
    taken = seconds(lambda: results.append(solve_by(method, problem, max_time=LONGEST)), BUDGET)
    return taken, results[-1].converged


def time_shape(X, y):
    """The timing of each piece of work that is affordable, and the default solve's seconds."""
    problem, p = semilog.Problem(X, y), X.shape[1]
    theta, objective = np.full(p, y.sum() / X.sum()), problem._backend.workspace()
    predicted = Probe(objective, theta).predicted_seconds()
    pieces = {"pass": lambda: problem.loss_and_gradient(theta)}
    matrix, threads = objective.model.matrix, objective.model.threads
    if p <= min(MOST_COLUMNS, 2 * matrix.bandwidth):  # a band would be timed as a dense square
        pieces["gram"] = lambda: evaluation.gram(matrix, np.ones((1, len(y))), threads)
    timings = {name: Timing(predicted[name], seconds(f, BUDGET)) for name, f in pieces.items()}
    for method in METHODS:
        if predicted[method] <= LONGEST:
            timings[method] = Timing(predicted[method], *time_solve(method, problem))
    taken, converged = time_solve(None, problem)
    return timings, taken if converged else np.inf


def judge(timings, by_default):
    """The method priced lowest, the fastest, and how many times slower the first is."""
    tried = {name: timings[name] for name in METHODS if name in timings}
    times = {name: each.measured if each.finished else np.inf for name, each in tried.items()}
    cheapest = min(tried, key=lambda name: tried[name].predicted)
    fastest = min(tried, key=lambda name: (times[name], tried[name].measured))
    taken = by_default if cheapest == "lbfgs" else times[cheapest]
    return cheapest, fastest, taken / tried[fastest].measured


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--factor", type=float, default=5, help="the slowdown that fails")
    parser.add_argument("--seed", type=int, default=0, help="seed of the generated problems")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", semilog.ConvergenceWarning)
    problems = {
        shape: family(np.random.default_rng(arguments.seed), size)
        for shape, (family, size) in SHAPES.items()
    }
    runs = {shape: time_shape(X, y) for shape, (X, y) in problems.items()}
    every = [each for timings, _ in runs.values() for each in timings.values() if each.finished]
    speed = statistics.median(each.measured / each.predicted for each in every)
    print(f"The median time is {speed:.2f} times its prediction. '>' marks an unfinished solve.")
    n_misranked = 0
    for shape, (timings, by_default) in runs.items():
        n, p = problems[shape][0].shape
        print(f"\n{f'{shape} ({n} x {p})':32}{'predicted, ms':>14}{'measured, ms':>14}{'ratio':>9}")
        for name, (predicted, measured, finished) in timings.items():
            ratio = f"{'' if finished else '>'}{measured / predicted / speed:.2f}"
            print(f"  {name:30}{1e3 * predicted:14.3f}{1e3 * measured:14.3f}{ratio:>9}")
        print(f"  {'default':44}{1e3 * by_default:14.3f}")
        cheapest, fastest, slowdown = judge(timings, by_default)
        verdict = "within" if slowdown <= arguments.factor else "NOT within"
        n_misranked += slowdown > arguments.factor
        print(
            f"  Starting with {cheapest} takes {slowdown:.1f} times as long as {fastest}: "
            f"{verdict} {arguments.factor:g}."
        )
    print(f"\n{n_misranked} of {len(runs)} shapes are misranked.")
    return int(n_misranked > 0)


if __name__ == "__main__":
    sys.exit(main())
