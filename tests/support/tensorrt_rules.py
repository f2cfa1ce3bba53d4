"""What TensorRT 10.3 (JetPack 6) asks of a graph beyond ONNX's rules, and the installed TensorRT's verdict.

The rules are those of its parser, onnx-tensorrt: 10.2's source and operator table, with the changes in 10.3's
changelog. TensorRT-RTX has a later parser, which takes more.
"""

from collections import Counter
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from phasebake.runtime.bundle import Bundle

OPSETS = range(9, 21)
MOST_IN_TOPK = 3840
# Those of its operators that a vision model may trace to.
_OPERATORS = """
    Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast CastLike Ceil Clip Concat Constant
    ConstantOfShape Conv ConvTranspose Cos CumSum DepthToSpace DequantizeLinear Div Einsum Elu Equal Erf Exp
    Expand Flatten Floor Gather GatherElements GatherND Gelu Gemm GlobalAveragePool Greater GreaterOrEqual
    GridSample HardSigmoid HardSwish Identity InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu
    Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mod Mul Neg Not Or Pad Pow PRelu QuantizeLinear
    Range Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Reshape Resize Round ScatterElements ScatterND Shape Sigmoid Sign Sin Slice Softmax
    Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile TopK Transpose Trilu Unsqueeze Where Xor
"""
OPERATORS = set(_OPERATORS.split())
AXES_INPUT = {"CumSum": 1, "Pad": 3, "Squeeze": 1, "Unsqueeze": 1} | {
    name: 1 for name in OPERATORS if name.startswith("Reduce")
}
RESIZE_CENTRES = (b"half_pixel", b"pytorch_half_pixel", b"asymmetric", b"align_corners")
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
NOT_FOR_INTEGERS = ("Gemm", "MatMul", "Pow", "Sqrt", "Exp", "Log", "Erf", "Reciprocal", "Floor", "Ceil")


def broken_rules(model):
    """Each as "rule: operator, output"."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.output, *graph.value_info)}
    types |= {name: tensor.data_type for name, tensor in constants.items()}
    outputs = {value.name for value in graph.output}
    read = outputs | {name for node in graph.node for name in node.input}
    fixed, products = {"", *constants}, Counter()

    def values(name):
        return numpy_helper.to_array(constants[name]) if name in constants else np.empty(0)

    def broken_by(node):
        op, (first, second, third, *_) = node.op_type, (*node.input, "", "", "")
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        yield "operator", node.domain or op not in OPERATORS
        # The parser imports a node whether or not an output needs it.
        yield "dead node", not read & set(node.output)
        ends = [types.get(name) for name in (*node.input, *node.output)]
        is_edge = (
            op == "Cast" and set(ends) & set(FLOATS) and (ends[0] not in FLOATS or node.output[0] in outputs)
        )
        yield "uint8 only at the edges", TensorProto.UINT8 in ends and not is_edge
        yield "double", TensorProto.DOUBLE in ends
        yield "integer arithmetic", op in NOT_FOR_INTEGERS and ends[0] not in FLOATS
        axes = node.input[AXES_INPUT[op] :][:1] if op in AXES_INPUT else []
        yield "constant axes", not {"", *constants}.issuperset(axes)
        if op in ("QuantizeLinear", "DequantizeLinear"):
            # Without one it takes axis 0, where ONNX takes 1.
            yield "default axis", values(second).size != 1 and "axis" not in given
            yield "symmetric", values(third).any()
            yield "positive scales", (values(second) <= 0).any()
        yield "ScatterND reduction", op == "ScatterND" and "reduction" in given  # even "none"
        yield "TopK size", op == "TopK" and (values(second) > MOST_IN_TOPK).any()
        yield "negative padding", op == "Pad" and (values(second) < 0).any()
        yield "one output", op in ("LayerNormalization", "MaxPool") and len(node.output) > 1
        yield "pooling dilation", op.endswith("Pool") and set(given.get("dilations", [1])) != {1}
        yield "Einsum letters", op == "Einsum" and given["equation"] != given["equation"].lower()
        # It makes these FP32 constants, which a strongly typed network refuses beside another type.
        is_scaled = (given.get("alpha", 1), given.get("beta", 1)) != (1, 1)
        yield "Gemm factors", op == "Gemm" and is_scaled and ends[0] != TensorProto.FLOAT
        if op == "Resize":
            centres = given.get("coordinate_transformation_mode", b"half_pixel")
            yield "Resize antialias", given.get("antialias")
            yield "Resize centres", centres not in RESIZE_CENTRES
        if op in ("Gemm", "MatMul") and second in fixed and first not in fixed:
            # Not the parser's: TensorRT 10.13 on Thor is reported to fuse such products wrongly.
            products[origin := widened.get(first, first)] += 1
            yield "two products of one input", products[origin] > 1

    widened = {n.output[0]: (n.input[0], types[n.output[0]]) for n in graph.node if n.op_type == "Cast"}
    found = [f"opset: {o.domain} {o.version}" for o in model.opset_import if o.version not in OPSETS]
    for node in graph.node:
        found += [f"{rule}: {node.op_type}, {node.output[0]}" for rule, broken in broken_by(node) if broken]
        if fixed.issuperset(node.input):
            fixed.update(node.output)
    return found


def assert_keeps_the_rules(bundle):
    opened = Bundle(bundle)
    portable = [graph for graph in opened.manifest.graphs if graph.target == "portable"]
    assert portable
    for graph in portable:
        assert not broken_rules(onnx.load(opened.graph_file(graph))), graph.label


@cache
def _logger(trt):
    """TensorRT keeps its first logger for the life of the process."""

    class Keeper(trt.ILogger):
        def log(self, severity, message):
            if severity in (trt.ILogger.WARNING, trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
                self.messages.append(message)

    return Keeper()


def complaints_of_tensorrt(path, most_images=None):
    """Parse a file and build it for sm89. With `most_images`, free its batch axis first, as nvinfer does."""
    trt = pytest.importorskip("tensorrt_rtx")
    log = _logger(trt)
    log.messages = []
    builder = trt.Builder(log)
    network, config = builder.create_network(), builder.create_builder_config()
    parser = trt.OnnxParser(network, log)
    if not parser.parse_from_file(str(path)):
        return ["not parsed", *log.messages]
    if most_images:
        image, profile = network.get_input(0), builder.create_optimization_profile()
        shape = tuple(image.shape)[1:]
        image.shape = (-1, *shape)
        profile.set_shape(image.name, (1, *shape), (most_images, *shape), (most_images, *shape))
        config.add_optimization_profile(profile)
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    return log.messages if builder.build_serialized_network(network, config) else ["not built", *log.messages]


def assert_tensorrt_takes(path, most_images=None):
    assert not broken_rules(onnx.load(path))
    assert not complaints_of_tensorrt(path, most_images)
