"""A slice of the stress campaign, and proof that its judge can find each kind of fault."""

from types import SimpleNamespace

import numpy as np
import pytest
from campaign.judge import Judge
from campaign.nasty import Case, generate
from campaign.routes import DEFAULT, FORCED
from solver_helpers import THETA4, X4, Y4, run_python

from semilog import reference
from semilog._core import dispatch


@pytest.mark.parametrize("level", dispatch.levels)
def test_a_slice_of_the_campaign(level, monkeypatch):
    monkeypatch.setenv("SEMILOG_SIMD", level)
    count = 300 // len(dispatch.levels)
    first = count * dispatch.levels.index(level)
    table = run_python("campaign/run.py", f"--count={count}", f"--seed={first}", "--jobs=2")
    assert f"Instruction set: {level}" in table


@pytest.mark.parametrize(
    "seed",
    [
        2775,  # two zero columns under a total are not unique
        48262,  # a Newton step too small to change theta still changes the gradient
        134455,  # the decrement is small only because of a row whose curvature will fade
        136820,  # the box lies far beyond where an outlier puts the start
        159980,  # equal columns under a total are not unique
        171613,  # an operator with a subnormal column sum
        251277,  # signed columns that cancel, and a minimum 5,000 times as far away
        252827,  # the same, with nearly equal columns
        422918,  # against a wall of the box, rounding in the loss exceeds its usual size
        428328,  # rounding in H hides as much of a slope as the ridge does
        454778,  # the barrier holds back a coefficient that should be 1e21 times as large
        683510,  # of two flat directions, rounding makes one far flatter
        810918,  # rounding moves an exponent by 1,600, so no float64 loss can be right
        850539,  # the same, with equal columns
        943897,  # every count is 0, and the whole total belongs in a column of zeros
        1052252,  # two walls of the box cut short every step away from a third
        1086199,  # terms of 1e15 cancel in a light row, beside a heavy one
    ],
)
@pytest.mark.filterwarnings("ignore::semilog.ConvergenceWarning")
def test_problems_that_need_special_care(seed):
    case = generate(seed)
    results = [route(case) for route in (DEFAULT | FORCED).values()]
    judge = Judge(case, [result.theta for result in results])
    assert [judge.faults(result) for result in results] == [[]] * len(results)


def test_every_planted_theta_is_feasible():
    for seed in range(200):
        case = generate(seed)
        assert Judge(case, []).is_feasible(case.planted)
        assert np.isfinite(reference.loss(case.X, case.y, case.planted, **case.options))


def faults(case, theta, **claims):
    """Return the kinds of fault in a result that is honest except for `claims`."""
    theta = np.array(theta, float)
    loss = reference.loss(case.X, case.y, theta, **case.options)
    honest = {"theta": theta, "loss": loss, "converged": False, "gap": np.inf, "unique": None}
    found = Judge(case, [theta]).faults(SimpleNamespace(**honest | claims))
    return [fault.partition(":")[0] for fault in found]


def small_case(X=X4, **options):
    planted = np.full(X.shape[1], 2.0)
    return Case(X, Y4, {"loss": "semilog", **options}, planted, X @ planted, [])


NEAR = np.multiply(THETA4, 1 + 3e-5)  # 2.5e-8 above the minimum, relative to it


@pytest.mark.parametrize(
    ("case", "theta", "claims", "expected"),
    [
        (small_case(), THETA4, {"converged": True, "gap": 1e-15, "unique": True}, []),
        (small_case(), NEAR, {"gap": 4e-9}, []),
        (small_case(), NEAR, {"converged": True}, ["false converged"]),
        (small_case(), NEAR, {"gap": 3e-9}, ["low gap"]),
        (small_case(), NEAR, {"gap": np.nan}, ["low gap"]),
        (small_case(), THETA4, {"loss": 0.14308174507}, ["wrong loss"]),
        (small_case(), [0, 1], {"loss": 1.0}, ["infeasible"]),
        (small_case(), [0, 1], {"converged": True}, ["infeasible"]),
        (small_case(upper=2), [2, 2 + 1e-15], {}, ["infeasible"]),
        (small_case(total=4), [2, 2 + 1e-12], {}, ["infeasible"]),
        (small_case(X4[:, [0, 1, 1]]), [*THETA4, 0], {"unique": True}, ["false unique"]),
        (small_case(X4[:, [0, 1, 1]], l1=[0, 0, 1]), [*THETA4, 0], {"unique": True}, []),
    ],
)
def test_the_judge_finds_each_kind_of_fault(case, theta, claims, expected):
    assert faults(case, theta, **claims) == expected


def test_the_judge_catches_perturbed_answers_to_nasty_problems():
    """The planted θ is replaced by the wrong answer, so the judge must find a better one."""
    tried = 0
    for seed in range(100):
        case = generate(seed)
        judge = Judge(case, [])
        wrong = (0.99 * judge.best.theta + 0.01 * case.planted).astype(float)
        wrong = np.clip(wrong, judge.f.lower, judge.f.upper).astype(float)
        excess = judge.f.value(wrong) - judge.best.loss
        if excess > 2 * (1e-8 * (judge.best.loss - judge.floor) + judge.allowance):
            case.planted, tried = wrong, tried + 1
            assert faults(case, wrong, converged=True) == ["false converged"], seed
    assert tried > 40
