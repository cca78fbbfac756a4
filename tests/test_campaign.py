"""A slice of the stress campaign, and proof that its judge can find each kind of fault."""

from types import SimpleNamespace

import numpy as np
import pytest
from campaign.frozen import FOLDER, thaw
from campaign.judge import Judge
from campaign.nasty import Case, generate
from campaign.routes import DEFAULT, FORCED
from solver_helpers import THETA4, X4, Y4, run_python

from semilog import reference
from semilog._core.runtime import dispatch


@pytest.mark.parametrize("level", dispatch.levels)
def test_a_slice_of_the_campaign(level, monkeypatch):
    monkeypatch.setenv("SEMILOG_SIMD", level)
    count = 300 // len(dispatch.levels)
    first = count * dispatch.levels.index(level)
    table = run_python("campaign/run.py", f"--count={count}", f"--seed={first}", "--jobs=2")
    assert f"Instruction set: {level}" in table


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.npz")))
@pytest.mark.filterwarnings("ignore::semilog.ConvergenceWarning")
def test_problems_that_need_special_care(name):
    case = thaw(name)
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


CLAIMS_UNIQUE = {"converged": True, "unique": True}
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
        (small_case(X4[:, [0, 1, 1]]), [*THETA4, 0], CLAIMS_UNIQUE, ["false unique"]),
        (small_case(), THETA4, {"unique": False}, ["false not unique"]),
        (small_case(X4[:, [0, 1, 1]]), [*THETA4, 0], {"unique": False}, []),
        (
            small_case(X4[:, [0, 1, 1]], l1=[0, 0, 1]),
            [*THETA4, 0],
            {"unique": False},
            ["false not unique"],
        ),
        (small_case(X4[:, [0, 1, 1]], l1=[0, 0, 1]), [*THETA4, 0], CLAIMS_UNIQUE, []),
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
        if excess > 2 * judge.allowed(wrong):
            case.planted, tried = wrong, tried + 1
            assert faults(case, wrong, converged=True) == ["false converged"], seed
    assert tried > 40
