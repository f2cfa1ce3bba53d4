"""Turn each Gemm and the five operators of its GELU into MatMul and ONNX Runtime's BiasGelu.

ONNX Runtime's own fusion does not match the order of the products that torch.onnx writes.
"""

from collections import defaultdict

import onnx
from onnx import helper, numpy_helper

ORT_DOMAIN = "com.microsoft"
# Each step, with its constant: x * (0.5 * (erf(x / sqrt 2) + 1)).
_STEPS = (("Div", 2**0.5), ("Erf", None), ("Add", 1.0), ("Mul", 0.5), ("Mul", None))


def fuse_gelu(graph: onnx.GraphProto) -> None:
    scalars = {t.name: float(numpy_helper.to_array(t)) for t in graph.initializer if not t.dims}
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)

    def gelu_of(x: str) -> list[onnx.NodeProto]:
        steps, value = [], x
        for op, constant in _STEPS:
            if len(readers[value]) != (2 if value == x else 1) or (step := readers[value][0]).op_type != op:
                return []
            others = [scalars.get(name, 0.0) for name in step.input if name != value]
            if constant is not None and (len(others) != 1 or abs(others[0] / constant - 1) > 1e-3):
                return []
            steps.append(step)
            value = step.output[0]
        return steps if steps[0].input[0] == x and x in steps[-1].input else []

    nodes, replaced = [], set()
    for node in graph.node:
        if is_plain_gemm(node) and (steps := gelu_of(node.output[0])):
            x, weight, bias = node.input
            replaced.update(step.output[0] for step in steps)
            nodes.append(helper.make_node("MatMul", [x, weight], node.output, node.name))
            nodes.append(
                helper.make_node("BiasGelu", [*node.output, bias], steps[-1].output, domain=ORT_DOMAIN)
            )
        elif node.output[0] not in replaced:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def is_plain_gemm(node: onnx.NodeProto) -> bool:
    """Whether a node is `x @ weight + bias`."""
    usual = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return node.op_type == "Gemm" and len(node.input) == 3 and usual | settings == usual
