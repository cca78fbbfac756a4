"""The folders are the layers: each imports only from those before it, and nothing forms a cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "semilog"

#: From the bottom up. A module belongs to the longest entry that begins its name.
PYTHON_LAYERS = [
    "semilog._core",
    "semilog._config",
    "semilog._extras",
    "semilog._saved",
    "semilog._validation",
    "semilog._grids",
    "semilog.losses",
    "semilog._arguments",
    "semilog._controls",
    "semilog._result_version1",
    "semilog._result",
    "semilog._backends",
    "semilog._minimise",
    "semilog._problem",
    "semilog._solve",
    "semilog._view",
    "semilog.reference",
    "semilog.stats",
    "semilog.decision",
    "semilog.plot",
    "semilog.sklearn",
    "semilog",
]


def module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


SOURCES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def nodes_of(module):
    return ast.walk(ast.parse(SOURCES[module].read_text("utf-8")))


def imports_of(module):
    """The package's modules that it names in any import, in a function or for types included."""
    found = set()
    for node in nodes_of(module):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in SOURCES else node.module for name in names}
    return {name for name in found if name.partition(".")[0] == "semilog"}


def layer_of(module):
    return max((layer for layer in PYTHON_LAYERS if f"{module}.".startswith(f"{layer}.")), key=len)


def test_the_table_lists_what_there_is():
    assert {".".join(module.split(".")[:2]) for module in SOURCES} == set(PYTHON_LAYERS)


def test_no_python_module_imports_from_a_later_layer():
    upward = [
        (module, imported)
        for module in SOURCES
        for imported in imports_of(module)
        if PYTHON_LAYERS.index(layer_of(imported)) > PYTHON_LAYERS.index(layer_of(module))
    ]
    assert not upward


def test_python_imports_form_no_cycle():
    graph = {module: imports_of(module) for module in SOURCES}
    order = list(TopologicalSorter(graph).static_order())  # a CycleError names the modules
    assert order.index("semilog._backends.dask.rows") < order.index("semilog._problem")


@pytest.mark.parametrize("layer", ["semilog.stats", "semilog.plot", "semilog.sklearn"])
def test_the_upper_layers_do_not_know_how_a_problem_is_held(layer):
    for module in (name for name in SOURCES if layer_of(name) == layer):
        assert not {"semilog._core", "semilog._backends"} & set(map(layer_of, imports_of(module)))
        assert "_backend" not in {getattr(node, "attr", None) for node in nodes_of(module)}
