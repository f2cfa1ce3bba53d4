"""Respell what a user's module may trace to, and the parser of TensorRT 10.3 (JetPack 6) refuses."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def suit_old_parser(graph: onnx.GraphProto) -> None:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        nodes.append(node)
        if node.op_type == "ScatterND" and all(attribute.s == b"none" for attribute in node.attribute):
            del node.attribute[:]  # it refuses `reduction` even at its default
        elif node.op_type == "Pad" and node.input[1] in constants and not any(node.input[3:]):
            pads = numpy_helper.to_array(constants[node.input[1]])
            if (pads < 0).any():
                nodes.append(_crop_after(graph, node, pads))
    del graph.node[:]
    graph.node.extend(nodes)


def _crop_after(graph: onnx.GraphProto, pad: onnx.NodeProto, pads: np.ndarray) -> onnx.NodeProto:
    """The Slice that takes over a Pad's negative amounts."""
    (output,), (before, after) = pad.output, np.split(pads.clip(max=0), 2)
    ends = np.where(after < 0, after, np.iinfo(np.int64).max)
    amounts = {f"{output}/pads": pads.clip(min=0), f"{output}/starts": -before, f"{output}/ends": ends}
    graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in amounts.items())
    pad.input[1], *bounds = amounts
    pad.output[0] = f"{output}/padded"
    return helper.make_node("Slice", [pad.output[0], *bounds], [output])
