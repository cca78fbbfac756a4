"""The examples in the README, the manual and the docstrings give the output that they show."""

import doctest
from importlib import import_module
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[2]


def with_examples(paths):
    return sorted(path for path in paths if ">>> " in path.read_text("utf-8"))


PAGES = with_examples([ROOT / "README.rst", *(ROOT / "docs").glob("*.rst")])
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in with_examples((ROOT / "semilog").rglob("*.py"))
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
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    outcome = doctest.testmod(import_module(name), optionflags=FLAGS, verbose=False)
    assert outcome.attempted
    assert not outcome.failed
