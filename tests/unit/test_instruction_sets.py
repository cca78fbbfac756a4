"""Run the kernels' tests again under each other instruction set that this CPU has."""

import pytest
from solver_helpers import run_python

from semilog._core.runtime import dispatch


@pytest.mark.parametrize("level", [level for level in dispatch.levels if level != dispatch.level])
def test_derivatives_and_cases(level, monkeypatch):
    monkeypatch.setenv("SEMILOG_SIMD", level)
    chosen = run_python("-c", "import semilog; print(semilog.show_config('dicts')['simd'])")
    assert chosen.strip() == level
    files = "unit/test_derivatives.py", "solver/test_cases.py"
    run_python("-m", "pytest", "-qx", "-pno:cacheprovider", *files)


def test_an_unknown_level_is_refused(monkeypatch):
    monkeypatch.setenv("SEMILOG_SIMD", "mmx")
    with pytest.raises(AssertionError, match=f"SEMILOG_SIMD='mmx'.*{dispatch.level}"):
        run_python("-c", "import semilog")
