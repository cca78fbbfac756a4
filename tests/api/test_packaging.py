"""What is installed, what importing it does, and what the README promises."""

import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from import_graph import COMPILED, PYTHON, ROOT, imports_of, module_name
from solver_helpers import run_python

import semilog

PACKAGE = Path(semilog.__file__).parent

IMPORT_AND_COMPARE = """
import logging, os, signal, sys, threading, warnings
import numpy as np, scipy.sparse
from threadpoolctl import threadpool_info

def state():
    return {
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "error state": np.geterr(),
        "print options": np.get_printoptions(),
        "random state": repr(np.random.get_state()),
        "subnormals": float(np.float64(5e-324) * 2).hex(),
        "Ctrl-C": signal.getsignal(signal.SIGINT),
        "logging": list(logging.root.handlers),
        "path": list(sys.path),
        "threads": threading.active_count(),
    }

before, pools, modules = state(), threadpool_info(), set(sys.modules)
import semilog
assert not (changed := [name for name, value in state().items() if value != before[name]]), changed
assert all(pool in threadpool_info() for pool in pools)
print(*(set(sys.modules) - modules))
"""


def test_importing_changes_no_global_state_and_loads_nothing_heavy():
    loaded = run_python("-c", IMPORT_AND_COMPARE).split()
    heavy = r"scipy\.(linalg|stats|optimize|special)|pandas|polars|dask|matplotlib|tqdm|sklearn"
    assert "semilog" in loaded
    assert not [name for name in loaded if re.match(heavy, name)]


def test_the_version_is_that_of_the_project():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert semilog.__version__ == version
    assert version in (ROOT / "CHANGELOG.rst").read_text("utf-8").splitlines()


def test_the_stubs_are_those_of_the_compiled_modules_that_python_imports():
    assert (PACKAGE / "py.typed").exists()
    importers = [*PYTHON.values(), *(ROOT / "tests").rglob("*.py")]
    imported = set().union(*map(imports_of, importers))
    assert set(map(module_name, (ROOT / "semilog").rglob("*.pyi"))) == COMPILED & imported


@pytest.mark.skipif(PACKAGE.parent == ROOT, reason="needs a regular install")
def test_no_stray_file_is_installed():
    files = [Path(file) for file in metadata.files("semilog") if file.parts[0] == "semilog"]
    files = [file for file in files if file.suffix != ".pyc"]  # pip makes these
    assert len(files) == len(set(files))
    assert {file.suffix for file in files} == {".py", ".pyi", ".pxd", ".so", ".typed"}
    assert {file.stem for file in files if file.suffix == ".pxd"} == {"api", "cython_api"}
    folders = {file.parent for file in files if file.suffix == ".so"}
    assert {folder / "__init__.py" for folder in folders} <= set(files)


def test_the_unbuilt_source_folder_gives_advice_that_works(tmp_path):
    shutil.copytree(ROOT / "semilog", tmp_path / "semilog", ignore=shutil.ignore_patterns("*.so"))

    def import_there(*flags):
        command = [sys.executable, *flags, "-c", "import semilog"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    failed = import_there("-S")  # without the hook by which an editable install would be found
    assert re.search(r"ImportError: .*source folder.*pip install \..*python -P", failed.stderr)
    assert import_there("-P").returncode == 0


def test_the_quickstart():
    output = run_python(str(ROOT / "examples/quickstart.py"))
    assert "status: CONVERGED" in output
    assert float(re.search(r"error of theta: ([\d.]+)%", output)[1]) < 5
