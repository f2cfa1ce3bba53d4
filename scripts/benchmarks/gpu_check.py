"""Run all of phasebake that this GPU machine can, say what was skipped, and write a JSON report.

DINOv3 stands here as its architecture with random weights, so that no download is needed. Real DINOv2-S is
checked too if the Hugging Face cache has it. What is installed and does not work fails the run.
"""

import argparse
import json
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from phasebake.checks import doctor
from phasebake.checks.trial import try_in_child
from phasebake.cli.output import say
from phasebake.cli.tables import print_benchmark
from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.evaluation.bench.eager import EagerModels
from phasebake.evaluation.bench.frames import Camera
from phasebake.evaluation.bench.results import Results, Row, describe_hardware
from phasebake.evaluation.bench.run import DEFAULT_ROWS, RowToLoad, bench
from phasebake.evaluation.bench.timing import Entrant, time_in_turn
from phasebake.exporter import export
from phasebake.exporter.bundling.checks import overflows_on_probes
from phasebake.runtime.backends.backend import Backend
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP16
from phasebake.runtime.errors import BackendUnavailable, NotInstalled, PhasebakeError
from phasebake.runtime.machine.gpus import find_gpu
from phasebake.runtime.verify.first_load import check_session, stored_reference
from tests.support.models import planted, tiny

from .gpu_buffers import GraphedTorchSession, check_buffers
from .gpu_frames import check_paths
from .stock import stock_bundle
from .subject import write_head

GPU_BACKENDS = [backend for backend in BACKENDS.values() if backend.on_gpu]
(ENGINES,) = (backend for backend in GPU_BACKENDS if backend.runs_engines)
GPU_ROWS = [name for name in DEFAULT_ROWS if name not in BACKENDS] + [b.name for b in GPU_BACKENDS]
METHODS: dict[str, dict[str, Any]] = {
    "refinement": {"refine": 1},
    "int8": {"precision": "int8"},
    "any-batch": {"max_batch": 4, "input": "float-nchw"},
}
ON_GPU = Placement(gpu=0)
Figures = dict[str, Any]

PARTS = {
    "doctor": "a small ViT on each GPU backend, each in its own process",
    "precision": "our ViT in real FP16 under PyTorch, also with planted magnitudes, beside the library's",
    "buffers": "the tensorrt backend's buffers, streams and CUDA graph, with PyTorch as the engine",
    "backends": "builds the engines, and checks each model on each GPU backend",
    "methods": "the same for --refine 1, for INT8, and for --max-batch with planar input",
    "plan": "times the FP16 engine with planted logits, beside the plain FP16 and the BF16 one",
    "peers": "bench for ViT-S with 150 classes, with a stock export on each backend",
    "frames": "1080p NV12 on a plain bundle and its baked twin, from the host and from the GPU",
    "benchmark": "bench for ViT-B at K = 1 to 16, as in the paper",
}


def dinov3_base() -> Any:
    sizes = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}
    return tiny.make_backbone("dinov3", num_hidden_layers=12, **sizes)


@dataclass(frozen=True)
class Scope:
    """The models and how much is asked of them. A rehearsal takes less."""

    small: Callable[[str], Any] = tiny.full_size
    base: Callable[[], Any] = dinov3_base
    plants: tuple[str, ...] = ("unplanted", "key_bias", "query_key_weights", "residual_stream")
    table_ks: tuple[int, ...] = (1, 2, 4, 8, 16)
    rounds: int = 9
    camera: Camera = Camera((1080, 1920), PixelForm("nv12", "bt709"))  # noqa: RUF009 (it is frozen)


class Checks:
    def __init__(self, scope: Scope, work: Path, size: str, report: Path) -> None:
        self.scope, self.work, self.size, self.report = scope, work, size, report
        self.results: dict[str, Figures] = {}

    def attempt(self, name: str, check: Callable[[], Figures]) -> None:
        try:
            figures = check()
            result = {"status": "passed" if figures.pop("passed") else "FAILED", **figures}
        except NotInstalled as error:
            result = {"status": "skipped", "reason": str(error)}
        except Exception as error:  # one broken path must not hide the others
            traceback.print_exc()
            result = {"status": "FAILED", "reason": f"{type(error).__name__}: {error}"}
        self.results[name] = result
        print(f"{name}:", *(value for value in result.values() if isinstance(value, str)), flush=True)
        machine = {"hardware": describe_hardware(0), "versions": doctor.installed_versions()}
        document = {"format_version": 1, **machine, "size": self.size, "checks": self.results}
        self.report.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")

    def bundle(
        self, name: str, make: Callable[[], Any] | None = None, classes: int = 0, **options: Any
    ) -> Bundle:
        """Of the small DINOv3, unless `make` gives another backbone. With `classes`, it gets a head."""
        folder = self.work / f"{name}-{self.size}"
        if not (folder / "bundle").is_dir():
            say(f"Exporting {name}")
            model = make() if make else self.scope.small("dinov3")
            backbone = tiny.save_backbone(model, folder / "backbone")
            if classes:
                options["head"] = write_head(folder / "head.pth", model.config.hidden_size, classes)
            export(backbone, out=folder / "bundle", engines=False, **{"size": self.size, **options})
        return Bundle(folder / "bundle")

    def small(self, kind: str, plant: str) -> Bundle:
        def make_backbone() -> Any:
            try:
                model = self.scope.small(kind)
            except OSError as error:
                raise NotInstalled("facebook/dinov2-small is not in the Hugging Face cache.") from error
            return model if plant == "unplanted" else planted.PLANTS[plant](model)

        return self.bundle(f"{kind}-{plant}", make_backbone)

    def precision(self, kind: str, plant: str) -> Figures:
        """The baked model in real FP16 under PyTorch, beside the library's own model in plain FP16."""
        bundle = self.small(kind, plant)
        eager, graph = EagerModels(bundle, 0), bundle.manifest.graphs[0]
        figures = judge(bundle, eager.batched(graph, eager.plans[FP16], compiled=False))
        plain = judge(bundle, eager.loop(graph, FP16))
        return figures | {"plain_fp16": plain, "beside": f"(plain FP16: {plain['summary']})"}

    def backend(self, kind: str, plant: str, backend: Backend) -> Figures:
        bundle = self.small(kind, plant)
        return judge(bundle, open_on_gpu(bundle, backend))

    def method(self, name: str, backend: Backend) -> Figures:
        bundle = self.bundle(f"dinov3-{name}", classes=150, **METHODS[name])
        return judge(bundle, open_on_gpu(bundle, backend))

    def cost_of_plan(self) -> Figures:
        """Planted logits under their FP16 plan, beside plain FP16 and a whole BF16 engine."""
        resolve_targets()
        bundles = {plant: self.small("dinov3", plant) for plant in ("unplanted", "query_key_weights")}
        if find_gpu().capability >= (8, 0):
            bundles["bf16"] = self.bundle("dinov3-bf16", precision="bf16")
        with ExitStack() as stack:
            sessions = [stack.enter_context(closing(open_on_gpu(one, ENGINES))) for one in bundles.values()]
            photos = stored_reference(bundles["unplanted"], sessions[0].graph)[0]
            timings = time_in_turn(
                [Entrant(session, photos, ["dense"]) for session in sessions], self.scope.rounds, say
            )
        times = {name: timing.device_median for name, timing in zip(bundles, timings, strict=True)}
        return {
            "passed": True,
            "summary": ", ".join(f"{name} {ms:.2f} ms" for name, ms in times.items()),
            **times,
        }

    def buffers(self) -> Figures:
        return check_buffers(self.small("dinov3", "unplanted"))

    def benchmark(self, compiled: bool) -> Figures:
        """The paper's K table: DINOv3 ViT-B, with as many classes as Cityscapes, giving labels."""
        photos = [tiny.photo((512, 512), "astronaut")]
        bundle = self.bundle("dinov3-base", self.scope.base, 19, k=self.scope.table_ks, images=photos)
        eager = EagerModels(bundle, 0)
        graphs = [bundle.find_graph(k, bundle.sizes[0], "fp16", "portable") for k in bundle.ks]
        extra = [
            RowToLoad(
                Row("cuda-graph", graph.k, graph.size, "fp16", "gpu"),
                bundle,
                graph,
                lambda graph=graph: partial(GraphedTorchSession, bundle, graph, eager),
                gpu=0,
            )
            for graph in graphs
        ]
        with_engines(bundle)
        rows = GPU_ROWS + ["compiled"] * compiled
        return self.timed(bundle, rows=rows, outputs=["labels"], extra=extra)

    def peers(self) -> Figures:
        """K=4 of ViT-S with 150 classes, giving logits, beside a stock export on each GPU backend."""
        bundle = self.bundle("dinov3-small", classes=150, outputs="dense")
        ours = bundle.find_graph(4, bundle.sizes[0], "fp16", "portable")
        stock = stock_bundle(bundle, ours, FP16, False, bundle.root.parent / "stock")
        extra = [
            RowToLoad(
                Row(f"stock-{backend.name}", 4, ours.size, "fp16", "gpu"),
                stock,
                stock.manifest.graphs[0],
                partial(partial, backend.open, stock, stock.manifest.graphs[0], ON_GPU),
                gpu=0,
            )
            for backend in GPU_BACKENDS
        ]
        with_engines(bundle, stock)
        return self.timed(bundle, rows=GPU_ROWS, baseline=False, extra=extra)

    def twins(self) -> tuple[Bundle, Bundle]:
        """A plain bundle and its twin for the camera, at the size that suits the frame."""
        size, form = self.scope.camera.size, self.scope.camera.form
        options = {"frame": size, "input": form.name, "yuv": form.yuv, "size": None, "outputs": "labels"}
        baked = self.bundle("dinov3-baked", classes=19, **options)
        return self.bundle("dinov3-plain", classes=19, size=baked.sizes), baked

    def frames(self) -> Figures:
        with_engines(*(twins := self.twins()))
        ks, camera = [twins[0].default_k], self.scope.camera
        return self.timed(*twins, rows=GPU_ROWS, ks=ks, camera=camera, baseline=False)

    def paths(self, open_session: Callable[[Bundle], Session]) -> Figures:
        with ExitStack() as stack:
            plain, baked = ((one, stack.enter_context(closing(open_session(one)))) for one in self.twins())
            return check_paths(plain, baked, self.scope.camera, self.scope.rounds)

    def timed(self, *bundles: Bundle, **options: Any) -> Figures:
        results = bench(*bundles, rounds=self.scope.rounds, placement=ON_GPU, progress=say, **options)
        print_benchmark(results)
        return verdict(results)


def verdict(results: Results) -> Figures:
    """A stock export may be wrong, but no row of an installed backend may be missing."""
    own = tuple(row for row in results.rows if not row.name.startswith("stock"))
    lost = [row for row in results.skipped if row.name in BACKENDS and is_installed(BACKENDS[row.name])]
    summary = "; ".join(f"{row.name} K={row.k} did not run: {row.reason}" for row in lost)
    passed = results.model_copy(update={"rows": own}).passed and not lost
    return {"passed": passed, "summary": summary, **results.model_dump()}


def is_installed(backend: Backend) -> bool:
    try:
        try_in_child(backend)
    except PhasebakeError as error:
        return not isinstance(error, NotInstalled)
    return True


def trial(backend: Backend) -> Figures:
    return {"passed": True, "summary": try_in_child(backend)}


def with_engines(*bundles: Bundle) -> None:
    try:
        for bundle in bundles:
            build_engines(bundle, resolve_targets(), progress=say)
    except NotInstalled as error:  # the benchmark then lists the row as not run
        say(f"No engines: {error}")


def open_on_gpu(bundle: Bundle, backend: Backend) -> Session:
    if backend.runs_engines:
        build_engines(bundle, resolve_targets())
    return backend.open(bundle, backend.graph_in(bundle, bundle.default_k, bundle.sizes[0]), ON_GPU)


def open_graphed(bundle: Bundle) -> Session:
    graph = bundle.find_graph(bundle.default_k, bundle.sizes[0], "fp16", "portable")
    return GraphedTorchSession(bundle, graph, EagerModels(bundle, 0))


def judge(bundle: Bundle, session: Session) -> Figures:
    """Against the stored reference, and for overflow on flat black, flat white and noise."""
    graph = session.graph
    agreement = check_session(session, stored_reference(bundle, graph))
    overflows = overflows_on_probes(session)
    session.close()
    problems = [*agreement.failures, *["a probe overflows"] * overflows]
    summary = "; ".join(problems) or f"relative L2 {agreement.relative_l2:.1e}"
    return {"passed": not problems, "summary": summary, **asdict(agreement)}


def main(scope: Scope) -> None:
    parts = "\n".join(f"  {name:<11}{what}" for name, what in PARTS.items())
    parser = argparse.ArgumentParser(
        "scripts/gpu-check", None, __doc__, f"parts:\n{parts}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS), metavar="PART")
    parser.add_argument("--size", default="512x512")
    parser.add_argument("--compile", action="store_true", help="add torch.compile to the K table")
    parser.add_argument(
        "--work", type=Path, default=Path("out/gpu-check"), help="keeps the exports between runs"
    )
    parser.add_argument("--report", type=Path, default=Path("gpu-check.json"))
    arguments = parser.parse_args()
    try:
        say(f"Checking on {find_gpu().name}. DINOv3 has random weights here.")
    except BackendUnavailable as error:
        sys.exit(f"Nothing was checked: {error}")
    checks = Checks(scope, arguments.work, arguments.size, arguments.report)
    models = [(kind, plant) for kind in ("dinov3", "dinov2") for plant in scope.plants]
    by_part = {
        "doctor": {f"{b.name}, a small graph": partial(trial, b) for b in GPU_BACKENDS},
        "methods": {f"{b.name}, {m}": partial(checks.method, m, b) for b in GPU_BACKENDS for m in METHODS},
        "plan": {"the cost of the precision plan": checks.cost_of_plan},
        "precision": {f"PyTorch FP16, {k} {p}": partial(checks.precision, k, p) for k, p in models},
        "buffers": {"buffers, stream and CUDA graph": checks.buffers},
        "backends": {
            f"{b.name}, {k} {p}": partial(checks.backend, k, p, b) for b in GPU_BACKENDS for k, p in models
        },
        "peers": {"against a stock export": checks.peers},
        "frames": {
            "whole frames": checks.frames,
            "tensorrt, both paths": partial(checks.paths, partial(open_on_gpu, backend=ENGINES)),
            "PyTorch in the engine's place, both paths": partial(checks.paths, open_graphed),
        },
        "benchmark": {"K table": partial(checks.benchmark, arguments.compile)},
    }
    for part in arguments.only:
        for name, check in by_part[part].items():
            checks.attempt(name, check)
            torch.cuda.empty_cache()
    statuses = [result["status"] for result in checks.results.values()]
    passed, failed, skipped = (statuses.count(status) for status in ("passed", "FAILED", "skipped"))
    print(f"{passed} passed, {failed} failed, {skipped} skipped\nThe report is {arguments.report}.")
    sys.exit(1 if failed or not passed else 0)


if __name__ == "__main__":
    main(Scope())
