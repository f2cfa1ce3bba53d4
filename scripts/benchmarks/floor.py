"""The rate of a large FP32 matrix product, which bounds how fast any FP32 path can be."""

import time
from collections.abc import Callable

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

SIDE = 2048


class ProductRate:
    """The best of three libraries counts, since each may leave a given CPU's widest vectors unused."""

    def __init__(self) -> None:
        tensor = torch.randn(SIDE, SIDE)
        array = tensor.numpy()
        session = _multiplier_by(array)
        self._products: list[Callable[[], object]] = [
            lambda: array @ array,
            lambda: tensor @ tensor,
            lambda: session.run(None, {"left": array}),
        ]

    def measure(self) -> float:
        """FLOP/s."""
        return 2 * SIDE**3 / min(map(_median_seconds, self._products))


def _multiplier_by(matrix: np.ndarray) -> onnxruntime.InferenceSession:
    left, product = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, matrix.shape) for name in ("left", "product")
    )
    node = helper.make_node("MatMul", ["left", "right"], ["product"])
    graph = helper.make_graph([node], "floor", [left], [product], [numpy_helper.from_array(matrix, "right")])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def _median_seconds(product: Callable[[], object]) -> float:
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        product()
        seconds.append(time.perf_counter() - started)
    time.sleep(0.2)  # the library's threads spin for a while, and would slow what runs next
    return float(np.median(seconds))
