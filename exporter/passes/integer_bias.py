"""Give each INT8 Gemm its bias in 32-bit integers. ONNX Runtime otherwise runs the product in FP32.

TensorRT wants the bias as floats, so the file holds those, and the conversion is folded when the graph loads.
"""

import onnx_ir as ir

from .editing import dequantizer_of


def make_biases_integer(graph: ir.Graph) -> None:
    add = ir.tape.Tape(graph).op
    for node in graph:
        if node.op_type == "Gemm" and (weight := dequantizer_of(node.inputs[1])):
            step = weight.inputs[1]  # the input's step is 1, so the product's is the weight's
            rounded = add("Round", [add("Div", [node.inputs[2], step])])
            whole = add("Cast", [rounded], {"to": ir.DataType.INT32})
            node.replace_input_with(2, add("DequantizeLinear", [whole, step], {"axis": 0}))
    graph.sort()
