"""Give the CPU attention three products, in place of one that is then split.

That saves a copy of Q, K and V. The weights are split when the graph loads, so the file still holds one copy.
"""

import onnx
from onnx import TensorProto, helper, numpy_helper

from .fuse_gelu import is_plain_gemm


def unpack_qkv(graph: onnx.GraphProto) -> None:
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    replacements: dict[str, list[onnx.NodeProto]] = {}
    unpacked: set[str] = set()

    def thirds(name: str, nodes: list[onnx.NodeProto]) -> list[str]:
        """Of a weight or a bias. The nodes that make them, the first time, are added to `nodes`."""
        parts = [f"{name}/{part}" for part in "qkv"]
        if name in unpacked:
            return parts
        unpacked.add(name)
        if dequantize := makers.get(name):
            replacements[name] = []
            for part, *inputs in zip(parts, *(thirds(x, nodes) for x in dequantize.input), strict=True):
                nodes.append(helper.make_node(dequantize.op_type, inputs, [part]))
        else:
            nodes.append(helper.make_node("Split", [name], parts, axis=-1, num_outputs=3))
        return parts

    for attention in (node for node in graph.node if node.op_type == "MultiHeadAttention"):
        split = makers[attention.input[2]]  # rotary encoding may lie in the way of queries and keys
        if split.op_type == "Concat":  # a second pass's own values follow the first's
            split = makers[split.input[-1]]
        if split.op_type != "Split":
            continue
        reshape = makers[split.input[0]]
        if reshape.op_type != "Reshape" or not is_plain_gemm(gemm := makers[reshape.input[0]]):
            continue
        x, weight, bias = gemm.input
        *leading, width = numpy_helper.to_array(constants[reshape.input[1]]).tolist()
        shape = helper.make_tensor(f"{x}/shape", TensorProto.INT64, [3], [*leading, width // 3])
        graph.initializer.append(shape)
        nodes: list[onnx.NodeProto] = []
        for output, *factors in zip(split.output, thirds(weight, nodes), thirds(bias, nodes), strict=True):
            nodes.append(helper.make_node("Gemm", [x, *factors], [f"{output}/rows"]))
            nodes.append(helper.make_node("Reshape", [f"{output}/rows", shape.name], [output]))
        replacements |= {gemm.output[0]: [], reshape.output[0]: [], split.output[0]: nodes}
    nodes = [new for node in graph.node for new in replacements.get(node.output[0], [node])]
    del graph.node[:]
    graph.node.extend(nodes)
