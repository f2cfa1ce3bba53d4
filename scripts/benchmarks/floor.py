"""The rate of a large matrix product in one arithmetic, which bounds how fast a path in it can be."""

import time
from collections.abc import Callable

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

from phasebake.exporter.vit.plan import torch_dtype
from phasebake.runtime.backends.openvino.library import PRECISION_HINT, core, openvino_type
from phasebake.runtime.bundle.precisions import FP32, Precision

SIDE = 2048


class ProductRate:
    """The best library counts, since each may leave a given CPU's widest vectors unused."""

    def __init__(self, precision: Precision) -> None:
        array = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
        model = _multiplier_by(array, precision.quantized)
        hint = {PRECISION_HINT: openvino_type(FP32 if precision.quantized else precision)}
        request = core().compile_model(core().read_model(model), "CPU", hint).create_infer_request()
        self._products: list[Callable[[], object]] = [
            lambda: request.infer([array], share_inputs=True, share_outputs=True)
        ]
        if precision.has_ort_kernels:
            session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
            self._products.append(lambda: session.run(None, {"left": array}))
        if not precision.quantized:
            tensor = torch.tensor(array).to(torch_dtype(precision))
            self._products.append(lambda: tensor @ tensor)
        if precision.exact:
            self._products.append(lambda: array @ array)

    def measure(self) -> float:
        """Operations a second."""
        return 2 * SIDE**3 / min(map(_median_seconds, self._products))


def _multiplier_by(matrix: np.ndarray, quantized: bool) -> bytes:
    left, product = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, matrix.shape) for name in ("left", "product")
    )
    nodes, constants = [helper.make_node("MatMul", ["left", "right"], ["product"])], {"right": matrix}
    if quantized:
        constants = {
            "whole": (8 * matrix).astype(np.int8),
            "step": np.array(1 / 8, np.float32),
            "middle": np.array(128, np.uint8),
        }
        nodes = [
            helper.make_node("QuantizeLinear", ["left", "step", "middle"], ["rounded"]),
            helper.make_node("DequantizeLinear", ["rounded", "step", "middle"], ["restored"]),
            helper.make_node("DequantizeLinear", ["whole", "step"], ["right"]),
            helper.make_node("MatMul", ["restored", "right"], ["product"]),
        ]
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "floor", [left], [product], weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    return model.SerializeToString()


def _median_seconds(product: Callable[[], object]) -> float:
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        product()
        seconds.append(time.perf_counter() - started)
    time.sleep(0.2)  # the library's threads spin for a while, and would slow what runs next
    return float(np.median(seconds))
