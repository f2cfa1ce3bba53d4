"""Give the CPU attention three products and their bias, in place of one product that is then split.

ONNX Runtime transposes Q, K and V anyway, and adds the bias as it does. That saves two passes over them.
"""

import onnx
from onnx import TensorProto, helper, numpy_helper

from .fuse_gelu import is_plain_gemm


def unpack_qkv(graph: onnx.GraphProto) -> None:
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    replacements: dict[str, list[onnx.NodeProto]] = {}
    unpacked: set[str] = set()
    for attention in (node for node in graph.node if node.op_type == "MultiHeadAttention"):
        split = makers[attention.input[0]]
        if split.op_type != "Split" or split.output != attention.input:  # rotary encoding lies between
            continue
        reshape = makers[split.input[0]]
        if reshape.op_type != "Reshape" or not is_plain_gemm(gemm := makers[reshape.input[0]]):
            continue
        x, weight, bias = gemm.input
        weights, nodes = [f"{weight}/{part}" for part in "qkv"], []
        if weight not in unpacked:  # folded when the graph loads, so the file still holds one copy
            unpacked.add(weight)
            nodes.append(helper.make_node("Split", [weight], weights, axis=1, num_outputs=3))
        *leading, width = numpy_helper.to_array(constants[reshape.input[1]]).tolist()
        shape = helper.make_tensor(f"{x}/shape", TensorProto.INT64, [3], [*leading, width // 3])
        graph.initializer.append(shape)
        nodes.append(helper.make_node("Reshape", [x, shape.name], [f"{x}/tokens"]))
        for part, output in zip(weights, split.output, strict=True):
            nodes.append(helper.make_node("MatMul", [f"{x}/tokens", part], [output]))
        attention.input.append(bias)
        replacements |= {gemm.output[0]: [], reshape.output[0]: [], split.output[0]: nodes}
    nodes = [new for node in graph.node for new in replacements.get(node.output[0], [node])]
    del graph.node[:]
    graph.node.extend(nodes)
