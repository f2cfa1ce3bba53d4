"""Give each INT8 Gemm its bias in 32-bit integers. ONNX Runtime otherwise runs the product in FP32.

TensorRT wants the bias as floats, so the file holds those, and the conversion is folded when the graph loads.
"""

import onnx
from onnx import TensorProto, helper


def make_biases_integer(graph: onnx.GraphProto) -> None:
    steps = {node.output[0]: node.input[1] for node in graph.node if node.op_type == "DequantizeLinear"}
    nodes, converted = [], set()
    for node in graph.node:
        # The input's step is 1, so the product's is the weight's.
        if node.op_type == "Gemm" and (step := steps.get(node.input[1])):
            bias, name = node.input[2], f"{node.input[1]}/bias"
            if name not in converted:
                converted.add(name)
                nodes += [
                    helper.make_node("Div", [bias, step], [f"{name}/steps"]),
                    helper.make_node("Round", [f"{name}/steps"], [f"{name}/rounded"]),
                    helper.make_node("Cast", [f"{name}/rounded"], [f"{name}/whole"], to=TensorProto.INT32),
                    helper.make_node("DequantizeLinear", [f"{name}/whole", step], [name], axis=0),
                ]
            node.input[2] = name
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
