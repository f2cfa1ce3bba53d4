"""Write the FP16 products whose sums must be FP32."""

import onnx
from onnx import TensorProto, helper

from phasebake.runtime.bundle.manifest import Target

from ..vit.layers import OWN_DOMAIN


def matmul_with_wide_sums(left: str, right: str, output: str) -> list[onnx.NodeProto]:
    """TensorRT reads casts around an FP16 product as its accumulator's type, and keeps the FP16 kernel."""
    wide_left, wide_right, sums = (f"{output}/{part}" for part in ("left", "right", "sums"))
    return [
        helper.make_node("Cast", [left], [wide_left], wide_left, to=TensorProto.FLOAT),
        helper.make_node("Cast", [right], [wide_right], wide_right, to=TensorProto.FLOAT),
        helper.make_node("MatMul", [wide_left, wide_right], [sums], sums),
        helper.make_node("Cast", [sums], [output], output, to=TensorProto.FLOAT16),
    ]


def lower_products(graph: onnx.GraphProto, target: Target) -> None:
    nodes = list(graph.node)
    del graph.node[:]
    for node in nodes:
        if (node.domain, node.op_type) != (OWN_DOMAIN, "AffineWithWideSums"):
            graph.node.append(node)
        elif target == "ort":  # its CUDA provider sums in FP32 unasked
            graph.node.append(helper.make_node("Gemm", node.input, node.output, node.name))
        else:
            (rows, weight, bias), product = node.input, f"{node.name}/product"
            graph.node.extend(matmul_with_wide_sums(rows, weight, product))
            graph.node.append(helper.make_node("Add", [product, bias], node.output, node.name))
