"""Code asks a record what a backend, family or precision can do, and never which one it is."""

import ast
import re

import pytest

from phasebake.exporter.families.registry import FAMILIES
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.bundle.precisions import PRECISIONS
from tests.architecture.sources import LAYERS, ROOT, sources

NAMES = {*BACKENDS, *PRECISIONS}
FAMILY_NAMES = {name.lower() for family in FAMILIES for name in (family.name, family.library.name)}
CONSTANTS = {name.upper() for name in PRECISIONS}


def is_a_name(node, families):
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value in NAMES or node.value.lower().startswith(tuple(families))
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(is_a_name(item, families) for item in node.elts)
    if isinstance(node, ast.Attribute) and node.attr == "name":
        node = node.value
    return isinstance(node, ast.Name) and node.id in CONSTANTS


def comparisons(text, families=FAMILY_NAMES):
    """The lines that compare with a name, match on one, or look something up in a table of them."""
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Compare():
                operands = [node.left, *node.comparators]
            case ast.MatchValue():
                operands = [node.value]
            case ast.Dict() if sum(is_a_name(key, families) for key in node.keys) > 1:
                operands = node.keys
            case ast.Call(func=ast.Attribute(attr="startswith" | "endswith")):
                operands = node.args
            case _:
                operands = []
        if any(is_a_name(operand, families) for operand in operands):
            yield node.lineno


def test_the_product_compares_no_name():
    found = [f"{path}:{line}" for path in sources(*LAYERS) for line in comparisons(path.read_text())]
    assert found == []


def test_the_scripts_compare_no_backends_or_precisions_name():
    assert [
        f"{path}:{line}" for path in sources("scripts") for line in comparisons(path.read_text(), ())
    ] == []


def test_the_cpp_runtime_compares_no_name():
    name = "|".join([r"Backend::\w+", *(f'"{name}"' for name in NAMES)])
    pattern = re.compile(rf"([=!]=|case) *({name})|({name}) *[=!]=")
    files = sources("runtime/cpp", pattern="*.[ch]pp")
    assert files and pattern.search('precision == "fp16"') and pattern.search("b != Backend::OrtCpu")
    assert [path.relative_to(ROOT) for path in files if pattern.search(path.read_text())] == []


@pytest.mark.parametrize(
    "line",
    [
        'backend == "ort-cpu"',
        'precision in ("fp16", "bf16")',
        "precision is FP32",
        "graph.precision != FP16.name",
        'config.model_type == "dinov3_vit"',
        'self.library == "timm"',
        '{"fp16": 1, "bf16": 2}[precision]',
        'name.startswith("dinov2")',
    ],
)
def test_a_comparison_would_be_found(line):
    assert list(comparisons(line)) == [1]
