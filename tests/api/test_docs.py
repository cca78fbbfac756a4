"""The examples in the README, the manual and the docstrings give the output that they show."""

import doctest
import pkgutil
from importlib import import_module
from pathlib import Path

import matplotlib
import pytest

import semilog

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.rst", *sorted((ROOT / "docs").glob("*.rst"))]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(semilog.__path__, "semilog.")
    if not module.name.startswith("semilog._core")  # some need a CPU that this one may not be
]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(autouse=True)
def no_files_or_windows(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    outcome = doctest.testfile(
        str(page), module_relative=False, optionflags=FLAGS, encoding="utf-8", verbose=False
    )
    assert not outcome.failed


@pytest.mark.parametrize("name", ["semilog", *MODULES])
def test_docstrings(name):
    assert not doctest.testmod(import_module(name), optionflags=FLAGS, verbose=False).failed
