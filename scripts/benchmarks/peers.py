"""Compare phasebake with a stock export, at K=4 and 360x480. Needs the export, cpu, rtx and peers extras.

`speed` times them on the CPU, in turn, beside the floor. `kernels` counts what TensorRT-RTX makes of each.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from phasebake.cli.output import print_table, say
from phasebake.cli.tables import print_benchmark
from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.evaluation.bench.results import Row
from phasebake.evaluation.bench.run import Candidate, bench
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP16, FP32

from .floor import ProductRate
from .stock import stock_bundle
from .subject import bundle_in, flops_of

SIZE, K = (360, 480), 4
Run = Callable[[np.ndarray], np.ndarray]


class PeerSession(Session):
    def __init__(self, name: str, stock: Bundle, load: Callable[[str], Run]) -> None:
        self.backend = self.where = self.identity = name
        self.graph = stock.manifest.graphs[0]
        self._run = load(str(stock.graph_file(self.graph)))

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        return {"dense": self._run(images)}

    def close(self) -> None:
        del self._run


def on_onnxruntime(path: str) -> Run:
    session: Any = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"image": images})[0]


def on_openvino(path: str) -> Run:
    openvino: Any = import_module("openvino")  # in the peers extra, which `kernels` does without
    # Left alone, OpenVINO drops to BF16 on the CPUs that have it.
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = compiled.create_infer_request()
    return lambda images: request.infer([images], share_outputs=True)[0]


def speed(bundle: Bundle, work: Path, rounds: int) -> None:
    stock = stock_bundle(bundle, bundle.exact_graph(K, SIZE), FP32, False, work / "loop-fp32")
    peers = [
        Candidate(
            Row(name, K, SIZE, "fp32", "cpu"),
            stock,
            stock.manifest.graphs[0],
            partial(partial, PeerSession, name, stock, load),
        )
        for name, load in (("stock-ort", on_onnxruntime), ("stock-openvino", on_openvino))
    ]
    rates: list[float] = []
    product_rate = ProductRate()

    def progress(step: str) -> None:
        say(step)
        if step.startswith("Timing round"):
            rates.append(product_rate.measure())

    results = bench(
        bundle,
        rows=["eager-loop", "eager-batched", "ort-cpu"],
        rounds=rounds,
        baseline=False,
        placement=Placement(cpu=True),
        extra=peers,
        progress=progress,
    )
    print_benchmark(results)
    flops = flops_of(bundle, SIZE)
    by_round = {row.name: np.array(row.round_ms) for row in results.rows}
    by_round["floor"] = 1e3 * flops / np.array(rates)
    print(f"The floor is {flops / 1e9:.0f} GFLOP at {np.median(rates) / 1e9:.0f} GFLOP/s.\n")
    print_table(
        ("row", "ms", "time over ort-cpu's, round by round"),
        (
            (name, f"{np.median(ms):.0f}", f"{np.median(ms / by_round['ort-cpu']):.2f}")
            for name, ms in by_round.items()
        ),
    )
    if results.skipped or not all(row.passed for row in results.rows):
        raise SystemExit(1)


def kernels(bundle: Bundle, work: Path, gpu: str) -> None:
    graph = bundle.find_graph(K, SIZE, "fp16", "portable")
    bundles = {
        "phasebake": bundle,
        "stock, batched": stock_bundle(bundle, graph, FP16, True, work / "batched-fp16"),
        "stock, loop": stock_bundle(bundle, graph, FP16, False, work / "loop-fp16"),
    }
    records = {name: build_engines(one, resolve_targets(gpus=gpu))[0].record for name, one in bundles.items()}
    print_table(
        ("plan", "kernels", "only cast or copy", "fused attention"),
        (
            (name, r.kernels, r.copies, f"{r.fused_attention} of {r.attention_blocks}")
            for name, r in records.items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "kernels"])
    parser.add_argument("--work", type=Path, default=Path("out/peers"), help="keeps the exports between runs")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--gpu", default="sm89")
    arguments = parser.parse_args()
    bundle = bundle_in(arguments.work / "bundle", "--size", "360x480", "--outputs", "dense")
    if arguments.what == "speed":
        speed(bundle, arguments.work, arguments.rounds)
    else:
        kernels(bundle, arguments.work, arguments.gpu)


if __name__ == "__main__":
    main()
