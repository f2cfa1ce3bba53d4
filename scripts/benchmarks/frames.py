"""What a 1080p frame adds to a 288x512 graph of DINOv2-S: on the host, in C++, and baked into the graph."""

import argparse
import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from phasebake.common.listing import list_images
from phasebake.common.lists import spread
from phasebake.engines.kernel_counts import count_kernels
from phasebake.evaluation.bench.frames import Camera, FrameEntrant
from phasebake.runtime import Predictor
from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.images.loading import load_image
from phasebake.runtime.machine.cpu import cpu_name, instruction_sets

from .subject import WIDTH, run_export, write_head

FRAME, SIZE, PHOTOS = (1080, 1920), (288, 512), 40
FORMS = [
    *map(PixelForm, ("rgb", "bgr", "rgba", "bgra", "grey")),
    PixelForm("nv12", "bt709"),
    PixelForm("yuyv", "bt601"),
]
Export = Callable[..., Bundle]


def one_of_each_result(export: Export, work: Path, head: Path) -> dict[str, Bundle]:
    depth = {"decode_head.conv_depth.weight": torch.randn(256, 2 * WIDTH, 1, 1) / 100}
    torch.save({"state_dict": depth | {"decode_head.conv_depth.bias": torch.ones(256)}}, work / "depth.pth")
    heads = {
        "your head": ["--head", head],
        **{f"{n} random classes": ["--head", write_head(work / f"{n}.pth", classes=n)] for n in (19, 150)},
        "depth": ["--head", work / "depth.pth", "--depth-range", "0.001,10"],
        "descriptors": [],
    }
    return {name: export(name, "--precision", "fp32", *flags) for name, flags in heads.items()}


def on_the_host(export: Export, work: Path, head: Path, photos: list[np.ndarray], rounds: int) -> None:
    cv2: Any = import_module("cv2")
    bundles = one_of_each_result(export, work, head)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    cv2.setNumThreads(1)
    bgr = Camera(FRAME, PixelForm("bgr")).frames(photos)

    def opencv_ms(turn: int) -> float:
        started = time.perf_counter()
        small = cv2.resize(bgr[turn % len(bgr)], SIZE[::-1], interpolation=cv2.INTER_AREA)
        cv2.resize(
            small.reshape(-1)[: small.size // 3].reshape(SIZE), FRAME[::-1], interpolation=cv2.INTER_NEAREST
        )
        return 1e3 * (time.perf_counter() - started)

    for name, bundle in bundles.items():
        with closing(Predictor.load(bundle, backend="ort-cpu", threads=1)) as predictor:
            for form in (FORMS[1], FORMS[5]):
                frames, session = Camera(FRAME, form).frames(photos), predictor.selection.session
                ours = FrameEntrant(bundle, session, frames, form, predictor.outputs[-1:])
                turns = [(ours.run_ms(n), *(ours.last_parts or ()), opencv_ms(n)) for n in range(rounds)]
                _, way_in, _, way_out, theirs = np.median(turns, axis=0)
                print(
                    f"{name}, {form}: {way_in:.1f} ms in and {way_out:.1f} out, "
                    f"{(way_in + way_out) / theirs:.2f}x OpenCV's {theirs:.1f}",
                    flush=True,
                )
    os.sched_setaffinity(0, cores)


def with_other_scalers(bundle: Bundle, photos: list[np.ndarray]) -> None:
    cv2: Any = import_module("cv2")
    video_frame: Any = import_module("av").VideoFrame
    predictor = Predictor.load(bundle.root, backend="ort-cpu")
    sides = predictor.graph.size[::-1]
    scalers = {
        "FFmpeg's bilinear": lambda rgb: video_frame.from_ndarray(rgb).reformat(*sides).to_ndarray(),
        "OpenCV's area": lambda rgb: cv2.resize(rgb, sides, interpolation=cv2.INTER_AREA),
        "OpenCV's linear": lambda rgb: cv2.resize(rgb, sides),
    }
    frames = Camera(FRAME, FORMS[0]).frames(photos)
    own = [predictor(frame, native_grid=True).labels for frame in frames]
    for name, scaled in scalers.items():
        same = np.mean(np.equal([predictor(scaled(frame)).labels for frame in frames], own))
        print(f"{name} resize keeps {same:.2%} of the labels", flush=True)


def in_cpp(export: Export, work: Path, head: Path, photos: list[np.ndarray], rounds: int) -> None:
    here = Path(__file__).parent
    env, build = here.parents[1] / "build/cpp/env", work / "cpp"
    if not env.is_dir():
        raise SystemExit("Run tests/cpp/run --build-only first: it installs ONNX Runtime and OpenCV for C++.")
    settings = [f"-DCMAKE_PREFIX_PATH={env}", f"-DCMAKE_EXE_LINKER_FLAGS=-L{env}/lib -Wl,-rpath,{env}/lib"]
    for step in (
        ["-S", here / "cpp", "-B", build, "-DCMAKE_BUILD_TYPE=Release", *settings],
        ["--build", build, "-j2"],
    ):
        subprocess.run([env / "bin/cmake", *step], check=True, stdout=subprocess.DEVNULL)
    bundles = one_of_each_result(export, work, head)
    with_other_scalers(bundles["your head"], photos)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for form in (FORMS[1], FORMS[5]):
        Camera(FRAME, form).frames(photos).tofile(work / "frames.raw")
        for name, bundle in bundles.items():
            command = [build / "frames", bundle.root, work / "frames.raw", form.name, str(rounds)]
            way_in, way_out, area, linear = map(float, subprocess.check_output(command).split())
            both = way_in + way_out
            print(
                f"{name}, {form}: {way_in:.1f} ms in and {way_out:.1f} out, {both / area:.2f}x OpenCV's "
                f"{area:.1f}, and {both / linear:.2f}x its {linear:.1f} with no antialiasing",
                flush=True,
            )


def in_the_graph(export: Export, work: Path, head: Path, photos: list[np.ndarray], _: int) -> None:
    ort: Any = import_module("onnxruntime")
    host = Predictor.load(export("your head", "--precision", "fp32", "--head", head), backend="ort-cpu")
    labels, framed = ["--outputs", "labels"], ["--frame", "x".join(map(str, FRAME))]
    print(f"no frame: {built(export('plain labels', '--head', head, *labels))}", flush=True)
    for form in FORMS:
        flags = ["--input", form.name, *(["--yuv", form.yuv] if form.yuv else [])]
        bundle = export(form.name, "--head", head, *labels, *framed, *flags)
        session = ort.InferenceSession(bundle.graph_file(bundle.exact_graph(1, SIZE)))
        same = [
            np.mean(
                session.run(None, {"image": frame[None]})[0]
                == host(frame, pixels=form.name, yuv=form.yuv).labels
            )
            for frame in Camera(FRAME, form).frames(photos)
        ]
        print(
            f"{form}: the host's labels on {np.mean(same):.2%}, at least {min(same):.2%}; {built(bundle)}",
            flush=True,
        )
    many, nv12 = ["--head", write_head(work / "150.pth"), *labels], ["--input", "nv12", "--yuv", "bt709"]
    print(f"150 classes, no frame: {built(export('plain 150', *many))}")
    print(f"150 classes, nv12: {built(export('nv12 150', *many, *framed, *nv12))}")


def built(bundle: Bundle) -> str:
    """From TensorRT-RTX's log of an FP16 build for sm89. An engine's record does not keep its memory."""
    trt: Any = import_module("tensorrt_rtx")
    log: list[str] = []

    class Keeper(trt.ILogger):
        def log(self, _: Any, message: str) -> None:
            log.append(message)

    builder = trt.Builder(keeper := Keeper())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, graph = (
        trt.OnnxParser(network, keeper),
        bundle.find_graph(1, SIZE, "fp16", "portable"),
    )
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    config.profiling_verbosity, config.num_compute_capabilities = trt.ProfilingVerbosity.DETAILED, 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    parser.parse_from_file(str(bundle.graph_file(graph)))
    builder.build_serialized_network(network, config)
    counts, memory = count_kernels(log), re.search(r"Total Activation Memory: (\d+)", "\n".join(log))
    if not (counts and memory):
        raise SystemExit(f"{graph.label} did not build: {log[-1]}")
    fused = f"{counts.fused_attention} of {graph.attention_blocks} attentions fused"
    return f"{counts.kernels} kernels, {fused}, {int(memory[1]):,} bytes of activations"


def main() -> None:
    parts = {"host": on_the_host, "cpp": in_cpp, "graph": in_the_graph}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--head", type=Path, required=True, help="a segmentation head for DINOv2-S, from fit")
    parser.add_argument("--images", type=Path, required=True, help="photos of its subject")
    parser.add_argument("--work", type=Path, default=Path("out/frames"), help="keeps the exports")
    parser.add_argument("--rounds", type=int, default=39)
    arguments = parser.parse_args()
    work = arguments.work
    work.mkdir(parents=True, exist_ok=True)

    def export(name: str, *flags: object) -> Bundle:
        if not (work / name).is_dir():
            run_export(work / name, "--backbone", "dinov2", "--k", "1", "--size", "288x512", *map(str, flags))
        return Bundle(work / name)

    print(f"{cpu_name()}: {instruction_sets()}")
    photos = [load_image(path) for path in spread(list_images(arguments.images), PHOTOS)]
    parts[arguments.part](export, work, arguments.head, photos, arguments.rounds)
