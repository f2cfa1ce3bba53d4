"""Imports point one way, wherever they stand: at the top, in a function, or behind TYPE_CHECKING."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name

import pytest

from tests.architecture.sources import LAYERS, ROOT, sources


def name_of(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    return name if name.startswith("scripts.") else f"phasebake.{name}"


def imports_of(name, text, modules):
    """A package is named by its `__init__`."""
    package = name.rpartition(".")[0]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                places = (f"{base}.{alias.name}", f"{base}.{alias.name}.__init__", f"{base}.__init__")
                yield next((place for place in places if place in modules), base)
    if name.endswith(".registry"):
        yield from (resolve_name(module, package) for module in import_module(name).MODULES)


def import_graph(texts):
    return {name: set(imports_of(name, text, texts)) for name, text in texts.items()}


def cycle_in(graph):
    """Among the files and folders of any one folder. A cycle between files is always one of those."""
    needs = defaultdict(set)
    for name, imported in graph.items():
        for other in (imported & graph.keys()) - {name}:
            ours, theirs = name.split("."), other.split(".")
            depth = 1 + next(i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
            needs[".".join(ours[:depth])].add(".".join(theirs[:depth]))
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def graph():
    return import_graph({name_of(path): path.read_text() for path in sources(*LAYERS, "scripts")})


def imported_by(graph, package):
    names = {other for name, used in graph.items() if name.startswith(f"{package}.") for other in used}
    return {name.removeprefix("phasebake.").split(".")[0] for name in names}


def test_there_is_no_cycle_between_files_or_between_folders(graph):
    assert cycle_in(graph) is None


@pytest.mark.parametrize(
    "texts",
    [
        {"p.a": "from . import b", "p.b": "if TYPE_CHECKING:\n    from .a import A"},
        {"p.x.a": "from ..y.b import B", "p.y.b": "", "p.y.c": "def f():\n    import p.x.a"},
        {"p.__init__": "from .a import A", "p.a": "from . import B"},
    ],
)
def test_a_hidden_cycle_would_be_found(texts):
    assert cycle_in(import_graph(texts))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_those_below_it(graph, layer):
    imported = imported_by(graph, f"phasebake.{layer}")
    assert "runtime" in imported
    assert not imported & {*LAYERS[LAYERS.index(layer) + 1 :], "scripts", "tests"}


@pytest.mark.parametrize("layer", LAYERS[: LAYERS.index("exporter")])
def test_what_is_below_the_exporter_needs_no_torch(graph, layer):
    assert not imported_by(graph, f"phasebake.{layer}") & {"torch", "transformers", "timm"}


def test_scripts_import_nothing_of_the_tests_but_their_support(graph):
    used = {other for name, used in graph.items() if name.startswith("scripts.") for other in used}
    assert {name.split(".")[1] for name in used if name.startswith("tests.")} == {"support"}
