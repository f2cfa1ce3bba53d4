"""Give a CPU's attention three products, and its gated MLP two, in place of one that is then split.

That saves a copy of the results. The weights are split when the graph loads, so the file holds one copy.
"""

from collections.abc import Sequence

import onnx
from onnx import TensorProto, helper, numpy_helper

from .fuse_gelu import is_plain_gemm


def unpack_qkv(graph: onnx.GraphProto) -> None:
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    replacements: dict[str, list[onnx.NodeProto]] = {}
    unpacked: set[str] = set()

    def parts_of(name: str, count: int, nodes: list[onnx.NodeProto]) -> list[str]:
        """Of a weight or a bias. The nodes that make them, the first time, are added to `nodes`."""
        parts = [f"{name}/{part}of{count}" for part in range(count)]
        if parts[0] in unpacked:
            return parts
        unpacked.add(parts[0])
        if dequantize := makers.get(name):
            replacements[name] = []
            pieces = [parts_of(x, count, nodes) for x in dequantize.input]
            for part, *inputs in zip(parts, *pieces, strict=True):
                nodes.append(helper.make_node(dequantize.op_type, inputs, [part]))
                nodes[-1].attribute.extend(dequantize.attribute)
        else:
            nodes.append(helper.make_node("Split", [name], parts, axis=-1, num_outputs=count))
        return parts

    def unpack(gemm: onnx.NodeProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
        nodes: list[onnx.NodeProto] = []
        weights, biases = (parts_of(name, len(outputs), nodes) for name in gemm.input[1:])
        for output, *factors in zip(outputs, weights, biases, strict=True):
            nodes.append(helper.make_node("Gemm", [gemm.input[0], *factors], [output]))
        return nodes

    for attention in (node for node in graph.node if node.op_type == "MultiHeadAttention"):
        split = makers[attention.input[2]]  # rotary encoding may lie in the way of queries and keys
        if split.op_type == "Concat":  # a second pass's own values follow the first's
            split = makers[split.input[-1]]
        if split.op_type != "Split":
            continue
        reshape = makers[split.input[0]]
        if reshape.op_type != "Reshape" or not is_plain_gemm(gemm := makers[reshape.input[0]]):
            continue
        *leading, width = numpy_helper.to_array(constants[reshape.input[1]]).tolist()
        shape = helper.make_tensor(f"{gemm.input[0]}/shape", TensorProto.INT64, [3], [*leading, width // 3])
        graph.initializer.append(shape)
        nodes = unpack(gemm, [f"{output}/rows" for output in split.output])
        nodes += [helper.make_node("Reshape", [f"{name}/rows", shape.name], [name]) for name in split.output]
        replacements |= {gemm.output[0]: [], reshape.output[0]: [], split.output[0]: nodes}
    for split in (node for node in graph.node if node.op_type == "Split"):
        gemm = makers.get(split.input[0])
        if gemm and is_plain_gemm(gemm) and gemm.input[2].endswith(".mlp.up.bias"):
            replacements |= {gemm.output[0]: [], split.output[0]: unpack(gemm, split.output)}
    nodes = [new for node in graph.node for new in replacements.get(node.output[0], [node])]
    del graph.node[:]
    graph.node.extend(nodes)
