"""Run nasty problems through every route to the solver, and judge each answer.

    python tests/campaign/run.py --count 100000 --seed 0
    python tests/campaign/run.py --show 1234 --routes csr32

Set SEMILOG_SIMD to choose the instruction set. The exit status is 1 if there is any fault, or if
under 99.9% of the solves at default settings converge.
"""

import argparse
import faulthandler
import multiprocessing
import os
import sys
import time
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from judge import Judge
from nasty import generate
from routes import DEFAULT, FORCED, ROUTES

import semilog
from semilog._core.runtime import dispatch

FAULTS = ("false converged", "low gap", "wrong loss", "infeasible", "false unique")
FAULTS += ("false not unique", "exception", "crash or hang")
TARGET = 0.999


def try_problem(seed, routes):
    """Return (seed, route, converged, faults, seconds) for each route."""
    case, results, verdicts = generate(seed), {}, []
    for route in routes:
        start = time.process_time()
        try:
            with warnings.catch_warnings(action="error"):
                warnings.filterwarnings("ignore", category=semilog.ConvergenceWarning)
                results[route] = ROUTES[route](case), time.process_time() - start
        except Exception as error:
            verdicts.append((seed, route, False, [f"exception: {error!r}"], 0.0))
    judge = Judge(case, [result.theta for result, _ in results.values()])
    found = {}  # many routes give the same bits
    for route, (result, seconds) in results.items():
        claims = result.theta.tobytes(), result.loss, result.gap, result.converged, result.unique
        if claims not in found:
            found[claims] = judge.faults(result)
        verdicts.append((seed, route, bool(result.converged), found[claims], seconds))
    return verdicts


def work(seeds, routes, timeout, pipe):
    faulthandler.enable()
    for seed in seeds:
        faulthandler.dump_traceback_later(timeout, exit=True)  # needs no GIL
        pipe.send(try_problem(seed, routes))


def supervise(seeds, routes, timeout):
    """Yield verdicts from a child process, and replace the child when a problem kills it."""
    context = multiprocessing.get_context("spawn")
    while seeds:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(seeds, routes, timeout, sender), daemon=True)
        child.start()
        sender.close()
        with receiver, suppress(EOFError):
            while True:
                yield from receiver.recv()
                seeds = seeds[1:]
        child.join()
        if seeds and len(routes) == 1:
            yield seeds[0], routes[0], False, [f"crash or hang: exit status {child.exitcode}"], 0.0
        elif seeds:
            for route in routes:
                yield from supervise(seeds[:1], [route], timeout)
        seeds = seeds[1:]


def report(verdicts, routes, listed):
    """Print the table and the seeds to look at. Return whether the campaign passed."""
    counts, unconverged, faults = defaultdict(Counter), defaultdict(list), defaultdict(list)
    for seed, route, converged, found, seconds in sorted(verdicts):
        counts[route].update(solves=1, converged=converged, seconds=seconds)
        for fault in found:
            kind = fault.partition(":")[0]
            counts[route][kind] += 1
            faults[route, kind].append(f"seed {seed}, {route}: {fault}")
        if not converged:
            unconverged[route].append(seed)
    for group, members in (("all default", DEFAULT), ("all forced", FORCED)):
        counts[group] = sum((counts[route] for route in members), Counter())

    print(f"Instruction set: {dispatch.level}")
    print(f"{'route':12}  solves  converged  ms each", *FAULTS, sep="  ")
    for route in (*routes, "all default", "all forced"):
        count = counts[route]
        if n := count["solves"]:
            row = (
                f"{route:12} {n:7} {count['converged'] / n:10.3%} {1e3 * count['seconds'] / n:8.2f}"
            )
            print(row, *(f"{count[kind]:{len(kind)}}" for kind in FAULTS), sep="  ")
    for route, seeds in unconverged.items():
        print(f"{len(seeds)} unconverged, {route}:", *seeds[:listed])
    for lines in faults.values():
        print(*lines[:listed], sep="\n")
    default = counts["all default"]
    return not faults and default["converged"] >= TARGET * default["solves"]


def show(seed, routes):
    case = generate(seed)
    print(f"Shape {case.X.shape}; {', '.join(case.traits)}")
    with np.printoptions(precision=6, linewidth=120):
        arrays = {"X": case.X, "y": case.y, "planted": case.planted}
        for name, value in (arrays | case.options).items():
            print(f"{name} = {value!r}")
        results = {route: ROUTES[route](case) for route in routes}
        judge = Judge(case, [result.theta for result in results.values()])
        print(f"\nJudge: {judge.best}")
        for route, result in results.items():
            print(f"\n{route}: {result!r}", *judge.faults(result), sep="\n")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=1000, help="number of problems")
    parser.add_argument("--seed", type=int, default=0, help="seed of the first problem")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=[*DEFAULT, *FORCED])
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="number of processes")
    parser.add_argument("--timeout", type=float, default=60, help="seconds that count as a hang")
    parser.add_argument("--list", type=int, default=20, help="most seeds to list of each kind")
    parser.add_argument("--show", type=int, metavar="SEED", help="print and replay one problem")
    args = parser.parse_args()
    if args.show is not None:
        return show(args.show, args.routes)

    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # the jobs fill the cores
    seeds = range(args.seed, args.seed + args.count)
    jobs = [supervise(seeds[i :: args.jobs], args.routes, args.timeout) for i in range(args.jobs)]
    with ThreadPoolExecutor(args.jobs) as pool:
        verdicts = [verdict for job in pool.map(list, jobs) for verdict in job]
    return 0 if report(verdicts, args.routes, args.list) else 1


if __name__ == "__main__":
    sys.exit(main())
