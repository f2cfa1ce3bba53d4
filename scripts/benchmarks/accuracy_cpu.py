"""Score DINOv2-S on CamVid at K=4 in each arithmetic of each CPU backend.

Where the CPU has no BF16, OpenVINO's is far too slow to score, and a rounded FP32 run stands in for it.
"""

import argparse
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from phasebake.cli.output import print_table, say
from phasebake.evaluation.accuracy.label_options import LabelOptions
from phasebake.evaluation.accuracy.subjects import make_scorer
from phasebake.runtime.backends.openvino.library import native_arithmetics
from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import FP32, INT8
from phasebake.runtime.machine.cpu import cpu_name, instruction_sets
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.selection import Selection, select_session

from .accuracy import BACKBONE, CAMVID_VOID, ROOT, Pieces, phasebake

SIZE, K = (360, 480), 4
PRODUCTS = ("Gemm", "MatMul")
ROUNDED = (*PRODUCTS, "Add", "BiasGelu", "LayerNormalization", "Mul", "MultiHeadAttention")


class RoundedToBf16(OrtCpuSession):
    """Rounds the weights and every computed tensor, the residual stream too, as OpenVINO does."""

    def __init__(self, bundle: Bundle, graph: Graph) -> None:
        self.graph = graph
        model, nodes = onnx.load(bundle.graph_file(graph)), []

        def add_rounding(source: str, target: str) -> str:
            nodes.append(helper.make_node("Cast", [source], [f"{target}/half"], to=TensorProto.BFLOAT16))
            nodes.append(helper.make_node("Cast", [f"{target}/half"], [target], to=TensorProto.FLOAT))
            return target

        for node in model.graph.node:
            result = node.output[0]
            if node.op_type in PRODUCTS:
                node.input[:2] = [add_rounding(node.input[i], f"{result}/factor{i}") for i in (0, 1)]
            nodes.append(node)
            if node.op_type in ROUNDED:
                node.output[0] = f"{result}/exact"
                add_rounding(node.output[0], result)
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)


def sessions(bundle: Bundle) -> Iterator[tuple[str, Session]]:
    for backend in reversed([backend for backend in BACKENDS.values() if not backend.on_gpu]):
        for precision in (*reversed(backend.arithmetics() if backend.arithmetics else [FP32]), INT8):
            session = select_session(bundle, K, SIZE, backend.name, precision.name).session
            yield f"{backend.name} {precision.name}", session
    if native_arithmetics()[0].exact:
        yield "fp32, rounded to bf16", RoundedToBf16(bundle, bundle.exact_graph(K, SIZE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument("--work", type=Path, default=ROOT / "out/accuracy", help="keeps the head and bundle")
    arguments = parser.parse_args()
    camvid, path = arguments.data / "camvid", arguments.work / "camvid-int8"
    if not path.is_dir():
        head = Pieces(arguments.data, arguments.work).head("camvid")
        options = ["--size", "360x480", "--precision", "int8", "--images", camvid / "train/images"]
        phasebake("export", "--backbone", BACKBONE, "--head", head, "--no-engines", "--out", path, *options)
    bundle, scores = Bundle(path), {}
    scorer = make_scorer(
        bundle, LabelOptions(camvid / "test/images", camvid / "test/labels", ignore_index=CAMVID_VOID)
    )
    for name, session in sessions(bundle):
        say(f"Scoring {name}")
        with closing(session):
            statistics = np.sum(list(scorer.statistics(Predictor(bundle, Selection(session)))), axis=0)
        scores[name] = scorer.summary(statistics)["miou"]
    print(f"{cpu_name()}: {instruction_sets()}. {scorer.count} images.\n")
    first = next(iter(scores.values()))
    print_table(
        ("", "mIoU", "change"), ((name, f"{s:.2f}", f"{s - first:+.2f}") for name, s in scores.items())
    )
