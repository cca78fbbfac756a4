"""Options for the benchmarks, and the table of ratios that ends a run."""

import statistics
import time

import numpy as np
import peers
import pytest
from measure import seconds

ROWS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--size", type=float, default=1.0, help="factor on each problem's size")
    parser.addoption("--seed", type=int, default=0, help="seed of the generated problems")
    parser.addoption("--cap", type=float, default=60.0, help="seconds that a peer may take")


@pytest.fixture
def size(request):
    return request.config.getoption("size")


@pytest.fixture
def rng(request):
    return np.random.default_rng(request.config.getoption("seed"))


class Contest:
    """Times semilog under pytest-benchmark, and files its peers' times beside it."""

    def __init__(self, benchmark, request):
        self.benchmark, self.name = benchmark, request.node.name.removeprefix("test_")
        self.cap = request.config.getoption("cap")
        benchmark.group = request.path.name
        self.rows = request.config.stash.setdefault(ROWS, {}).setdefault(benchmark.group, [])

    def time(self, function):
        """Time calls for a sixtieth of the cap, and return the last one's result."""
        time.sleep(0.3)  # BLAS threads spin for a while after the set-up's products
        rounds = int(np.clip(self.cap / 60 / seconds(function, 1e-9), 3, 2000))
        result = self.benchmark.pedantic(function, rounds=rounds)
        self.seconds = self.benchmark.stats["median"]
        return result

    def against(self, peer, theirs, note=""):
        self.benchmark.extra_info[peer] = {"seconds": theirs, "note": note}
        ratio = f"{'>' * (peer == 'none')}{theirs / self.seconds:.2f}x"
        self.rows.append(
            f"{self.name:40}{self.seconds:10.3g}  {peer:22}{theirs:10.3g}{ratio:>10}  {note}"
        )

    def race(self, objectives, thetas, rivals, factor=1, note=""):
        """Check each theta, then file the fastest rival's mean time to match it, times `factor`."""
        winners = []
        for f, theta in zip(objectives, thetas, strict=True):
            target = peers.target_for(f, theta, self.cap / 20)
            winners.append(peers.fastest(f, rivals, target, self.cap))
        names, times = zip(*winners, strict=True)
        self.against(statistics.mode(names), statistics.mean(times) * factor, note)


@pytest.fixture
def contest(benchmark, request):
    return Contest(benchmark, request)


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    for suite, rows in config.stash.get(ROWS, {}).items():
        terminalreporter.section(f"{suite}, size {config.getoption('size'):g}")
        heading = f"{'':40}{'semilog, s':>10}  {'peer':22}{'peer, s':>10}{'ratio':>10}"
        terminalreporter.write_line("\n".join([heading, *rows]))
