"""The folders are the layers: each imports only from those before it, and nothing forms a cycle."""

from collections import defaultdict
from graphlib import TopologicalSorter

import pytest
from import_graph import CYTHON_FILES, PYTHON, imports_of, module_name, nodes_of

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
CYTHON_LAYERS = [
    "semilog._core.runtime",
    "kernels",
    "semilog._core.linalg",
    "semilog._core.matrix",
    "semilog._core.objective",
    "semilog._core.methods",
    "semilog._core.solver",
    "semilog._core.bindings",
    "semilog._core.api",
    "semilog.cython_api",
]

PYTHON_GRAPH = {module: imports_of(path) for module, path in PYTHON.items()}
CYTHON_GRAPH = defaultdict(set)  # a module's .pyx and .pxd are one node
for path in CYTHON_FILES:
    if path.stem != "__init__":
        CYTHON_GRAPH[module_name(path)] |= imports_of(path) - {module_name(path)}


def layer_of(module, layers=PYTHON_LAYERS):
    matches = (layer for layer in layers if f"{module}.".startswith(f"{layer}."))
    return max(matches, key=len, default=None)


def test_the_tables_list_what_there_is():
    assert {".".join(module.split(".")[:2]) for module in PYTHON} == set(PYTHON_LAYERS)
    assert {layer_of(module, CYTHON_LAYERS) for module in CYTHON_GRAPH} == set(CYTHON_LAYERS)


def test_each_form_of_cython_import_is_seen(tmp_path):
    path = tmp_path / "module.pyx"
    path.write_text(
        '"""A docstring that goes on\nimport semilog.plot\n"""\n'
        "cimport semilog._core.api as api  # a comment\n"
        "from semilog._core.solver cimport (\n    loop,\n    history,\n)\n"
        "cdef int f():\n    from semilog.losses import Squared\n"
    )
    assert imports_of(path) == {
        "semilog._core.api",
        "semilog._core.solver.loop",
        "semilog._core.solver.history",
        "semilog.losses",
    }


def test_compiled_code_imports_nothing_from_the_python_layers():
    imported = set().union(*CYTHON_GRAPH.values())
    assert {layer_of(module) for module in imported} == {"semilog._core"}


@pytest.mark.parametrize(
    ("graph", "layers"),
    [(PYTHON_GRAPH, PYTHON_LAYERS), (CYTHON_GRAPH, CYTHON_LAYERS)],
    ids=["python", "cython"],
)
def test_no_module_imports_from_a_later_layer(graph, layers):
    def rank(module):
        return layers.index(layer_of(module, layers))

    assert not [(user, used) for user in graph for used in graph[user] if rank(used) > rank(user)]


@pytest.mark.parametrize(
    ("graph", "earlier", "later"),
    [
        (PYTHON_GRAPH, "semilog._backends.dask.rows", "semilog._problem"),
        (CYTHON_GRAPH, "semilog._core.solver.stopping", "semilog._core.solver.loop"),
    ],
    ids=["python", "cython"],
)
def test_imports_form_no_cycle(graph, earlier, later):
    order = list(TopologicalSorter(graph).static_order())  # a CycleError names the modules
    assert order.index(earlier) < order.index(later)


@pytest.mark.parametrize("layer", ["semilog.stats", "semilog.plot", "semilog.sklearn"])
def test_the_upper_layers_do_not_know_how_a_problem_is_held(layer):
    for module in (name for name in PYTHON if layer_of(name) == layer):
        assert not {"semilog._core", "semilog._backends"} & set(map(layer_of, PYTHON_GRAPH[module]))
        assert "_backend" not in {getattr(node, "attr", None) for node in nodes_of(PYTHON[module])}
