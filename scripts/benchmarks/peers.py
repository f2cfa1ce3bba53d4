"""Compare phasebake with a stock export, at K=4 and 360x480. Needs the export, cpu, openvino and rtx extras.

`speed` times them on the CPU, in turn, beside the floor. `kernels` counts what TensorRT-RTX makes of each.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from phasebake.cli.output import figure, print_table, say
from phasebake.cli.tables import print_benchmark
from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.evaluation.bench.results import Row
from phasebake.evaluation.bench.run import RowToLoad, bench
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.sources import model_of
from phasebake.runtime.backends.backend import Backend
from phasebake.runtime.backends.openvino.library import core, native_arithmetics
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import FP16, FP32, INT8, Precision

from .floor import ProductRate
from .stock import Stock, stock_bundle
from .subject import CLASSES, bundle_in, flops_of, linear_share

SIZE, K = (360, 480), 4
# Whether the phases are one batch, and the opset. From 23, attention is one operator, which runtimes fuse.
STOCK_FORMS = {
    "loop": (False, None),
    "batched": (True, None),
    "loop-23": (False, 23),
    "batched-23": (True, 23),
}
Run = Callable[[np.ndarray], np.ndarray]


class PeerSession(Session):
    def __init__(self, name: str, graph: Graph, load: Callable[[], Run]) -> None:
        self.backend = self.where = self.identity = name
        self.graph, self._run = graph, load()

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        return {"dense": self._run(images)}

    def close(self) -> None:
        del self._run


def on_onnxruntime(path: str) -> Run:
    session: Any = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"image": images})[0]


def on_openvino(path: str) -> Run:
    request = core().compile_model(path, "CPU").create_infer_request()
    return lambda images: request.infer([images], share_outputs=True)[0]


def stock_candidates(bundle: Bundle, work: Path) -> Iterator[RowToLoad]:
    """Each runtime with its default settings, so OpenVINO in BF16 where the CPU has that."""
    runtimes = (("ort", on_onnxruntime, FP32), ("openvino", on_openvino, native_arithmetics()[0]))
    for form, (batched, opset) in STOCK_FORMS.items():
        stock = stock_bundle(bundle, bundle.exact_graph(K, SIZE), FP32, batched, work / form, opset)
        for runtime, load, precision in runtimes:
            name = f"stock-{runtime}-{form}"
            graph = stock.manifest.graphs[0].model_copy(update={"precision": precision.name})
            session = partial(PeerSession, name, graph, partial(load, str(stock.graph_file(graph))))
            yield RowToLoad(Row(name, K, SIZE, precision.name, "cpu"), stock, graph, lambda s=session: s)


def compiled_candidate(bundle: Bundle) -> RowToLoad:
    """The library's model under torch.compile, and under autocast where the CPU has BF16."""
    precision, name = native_arithmetics()[0], "stock-compiled-loop"
    graph = bundle.exact_graph(K, SIZE).model_copy(update={"precision": precision.name})

    def load() -> Run:
        model = model_of(bundle)
        model.compile(dynamic=False, options={"freezing": True})
        loop = Stock(model, Variant.of_graph(bundle, graph), batched=False)

        def run(images: np.ndarray) -> np.ndarray:
            with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=not precision.exact):
                return loop(torch.tensor(images)).numpy()

        return run

    session = partial(PeerSession, name, graph, load)
    return RowToLoad(Row(name, K, SIZE, precision.name, "cpu"), bundle, graph, lambda: session)


def quantized_candidates(quantized: Bundle, backends: Sequence[Backend]) -> Iterator[RowToLoad]:
    for backend in backends:
        graph = backend.graph_in(quantized, K, SIZE)
        session = partial(backend.open, quantized, graph, Placement())
        row = Row(backend.name, K, SIZE, graph.precision, "cpu")
        yield RowToLoad(row, quantized, graph, lambda s=session: s)


def speed(bundle: Bundle, quantized: Bundle, work: Path, rounds: int) -> None:
    backends = [backend for backend in BACKENDS.values() if not backend.on_gpu]
    peers = [*stock_candidates(bundle, work), compiled_candidate(bundle)]
    meters = {precision: ProductRate(precision) for precision in (*native_arithmetics(), INT8)}
    rates: dict[Precision, list[float]] = {precision: [] for precision in meters}

    def progress(step: str) -> None:
        say(step)
        if step.startswith("Timing round"):
            for precision, meter in meters.items():
                rates[precision].append(meter.measure())

    results = bench(
        bundle,
        rows=["eager-loop", *(backend.name for backend in backends)],
        rounds=rounds,
        baseline=False,
        placement=Placement(cpu=True),
        extra=[*peers, *quantized_candidates(quantized, backends)],
        progress=progress,
    )
    print_benchmark(results)
    default = next(row for row in results.rows if row.name == backends[0].name)
    rows = [(f"{row.name} {row.precision}", np.array(row.round_ms), row.relative_l2) for row in results.rows]
    flops, floats = flops_of(bundle, SIZE), np.array(rates[native_arithmetics()[0]])
    for precision, rate in rates.items():
        # In an INT8 graph the attention stays in floating point.
        share = linear_share(bundle, SIZE) if precision.quantized else 1
        seconds = flops * (share / np.array(rate) + (1 - share) / floats)
        rows.append((f"floor {precision.name}, at {np.median(rate) / 1e9:.0f} GOP/s", 1e3 * seconds, None))
    print(f"The model takes {flops / 1e9:.0f} GFLOP.\n")
    print_table(
        ("row", "ms", f"time over {default.name} {default.precision}'s, round by round", "error"),
        (
            (name, f"{np.median(ms):.0f}", f"{np.median(ms / default.round_ms):.2f}", figure(error, ".1e"))
            for name, ms, error in rows
        ),
    )
    if not results.passed:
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
    parser.add_argument("--classes", type=int, default=CLASSES)
    arguments = parser.parse_args()
    work = arguments.work / f"{arguments.classes}-classes"
    export = partial(bundle_in, classes=arguments.classes)
    flags = ("--size", "360x480", "--outputs", "dense")
    bundle = export(work / "bundle", *flags)
    if arguments.what == "speed":
        speed(bundle, export(work / "int8", *flags, "--precision", "int8"), work, arguments.rounds)
    else:
        kernels(bundle, work, arguments.gpu)
