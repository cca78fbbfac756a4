"""The source tree's modules, and which of the package's own each one imports."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts).removeprefix("src.").removesuffix(".__init__")


PYTHON = {module_name(path): path for path in (ROOT / "semilog").rglob("*.py")}
COMPILED = {module_name(path) for path in (ROOT / "src/semilog").rglob("*.pyx")}
CYTHON_FILES = [
    path
    for folder in ("src", "semilog")
    for path in sorted((ROOT / folder).rglob("*"))
    if path.suffix in (".pyx", ".pxd", ".pxi")
]
MODULES = {*PYTHON, *map(module_name, CYTHON_FILES)}

_IMPORT = re.compile(r"^ *((?:from +[\w.]+ +)?c?import +(?:\([^)]*\)|.*))", re.MULTILINE)
_LONG_STRING = re.compile(r'""".*?"""', re.DOTALL)


def nodes_of(path):
    """Of a Cython file only the imports and cimports, which Python's parser can then read."""
    text = path.read_text("utf-8")
    if path.suffix != ".py":
        statements = _IMPORT.findall(_LONG_STRING.sub("", text))
        text = re.sub(r"\bcimport\b", "import", "\n".join(statements))
    return ast.walk(ast.parse(text))


def imports_of(path):
    """Every import counts, even in a function or only for types."""
    found = set()
    for node in nodes_of(path):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in names}
    return {name for name in found if name.partition(".")[0] == "semilog"}
