"""True half-precision arithmetic on a CPU, at close to FP32 speed.

ONNX Runtime's CPU provider runs an FP16 graph in FP32 and so hides overflow. This rewrite computes each
operator in FP32 and rounds its result to the declared type, so that a value past 65504 becomes infinite.
"""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

_HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_RESHAPES = ("Expand", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_MOVES_ONLY = (*_RESHAPES, "Concat", "Gather", "Slice", "Split")
_TYPED_BY_ATTRIBUTE = ("Cast", "Constant", "ConstantOfShape")


def with_rounding(path: Path) -> bytes:
    """The rewritten model. Its weights stay in the files beside `path`."""
    model = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False))
    graph = model.graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    nodes = []
    for weight in graph.initializer:
        if weight.data_type in _HALF_TYPES:
            nodes.append(_cast(f"{weight.name}/stored", weight.name, TensorProto.FLOAT))
            weight.name += "/stored"
    for node in graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if types.get(name) not in _HALF_TYPES or node.op_type in _MOVES_ONLY:
                continue
            if node.op_type in _TYPED_BY_ATTRIBUTE:
                node.output[index] = f"{name}/rounded"
            else:
                node.output[index] = f"{name}/exact"
                nodes.append(_cast(f"{name}/exact", f"{name}/rounded", types[name]))
            nodes.append(_cast(f"{name}/rounded", name, TensorProto.FLOAT))
    rewritten = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    opsets = model.opset_import
    return helper.make_model(rewritten, opset_imports=opsets, ir_version=model.ir_version).SerializeToString()


def _cast(source: str, target: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], to=to)
