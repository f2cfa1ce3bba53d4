"""Measure what surrounds the backbone at K=4 on the CPU. Needs the export and cpu extras.

`shares`: shift, alignment, ArgMax and the Python runtime, as parts of a labels-only run at 360x480.
`large`: peak memory and time per FLOP at 1024x2048. `export`: the whole command's time.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image
from skimage import data

from phasebake.exporter.calibration import fill_size
from phasebake.runtime import Predictor
from phasebake.runtime.bundle import Bundle

from .subject import bundle_in, flops_of, run_export

SMALL, LARGE = (360, 480), (1024, 2048)
# Runs alone, so that its peak memory is that of a user's program.
TIMED_PREDICTION = """
import sys, time, numpy, pathlib
from phasebake.runtime import Predictor
predictor, image, seconds = Predictor.load(sys.argv[1], backend="ort-cpu"), numpy.load(sys.argv[2]), []
for _ in range(int(sys.argv[3])):
    started = time.perf_counter()
    predictor(image).labels
    seconds.append(time.perf_counter() - started)
status = pathlib.Path("/proc/self/status").read_text()
print(numpy.median(seconds), status.split("VmHWM:")[1].split()[0])
"""


def labels_bundle(work: Path, size: tuple[int, int], *flags: str) -> Bundle:
    name = "x".join(map(str, size))
    photo = work / "photo.png"
    work.mkdir(parents=True, exist_ok=True)
    Image.fromarray(data.astronaut()).save(photo)
    options = ["--size", name, "--outputs", "labels", "--precision", "fp32", "--images", str(photo)]
    return bundle_in(work / f"labels-{name}", *options, *flags)


def shares(work: Path, runs: int = 7) -> None:
    bundle, image = labels_bundle(work, SMALL), fill_size(data.chelsea(), SMALL)
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = onnxruntime.InferenceSession(bundle.graph_file(bundle.exact_graph(4, SMALL)), options)
        for _ in range(runs + 1):
            session.run(None, {"image": image[None]})
        events = json.loads(Path(session.end_profiling()).read_text())
    del session
    nodes = [event for event in events if event["name"].endswith("_kernel_time")]
    micros = np.array([event["dur"] for event in nodes]).reshape(runs + 1, -1)[1:]
    # The first Gemm embeds the patches and the last is the head. Alignment uses MatMul.
    gemms = [i for i, event in enumerate(nodes[: micros.shape[1]]) if event["args"]["op_name"] == "Gemm"]
    for name, part in (
        ("shift", micros[:, : gemms[0]]),
        ("alignment and ArgMax", micros[:, gemms[-1] + 1 :]),
    ):
        print(f"{name}: {np.median(part.sum(axis=1) / micros.sum(axis=1)):.1%}")

    inside, run = [], onnxruntime.InferenceSession.run

    def timed_run(*arguments: Any, **keywords: Any) -> Any:
        started = time.perf_counter()
        outputs = run(*arguments, **keywords)
        inside.append(time.perf_counter() - started)
        return outputs

    onnxruntime.InferenceSession.run = timed_run
    predictor, added = Predictor.load(bundle.root, backend="ort-cpu"), []
    for _ in range(runs):
        started = time.perf_counter()
        predictor(image)
        added.append((time.perf_counter() - started) / inside[-1] - 1)
    print(f"Python runtime: {np.median(added):.3%}")


def large(work: Path) -> None:
    bundles = {SMALL: labels_bundle(work, SMALL), LARGE: labels_bundle(work, LARGE)}
    for size, runs in ((SMALL, 5), (LARGE, 1), (SMALL, 5)):
        np.save(work / "image.npy", fill_size(data.chelsea(), size))
        command = [sys.executable, "-c", TIMED_PREDICTION, bundles[size].root, work / "image.npy", str(runs)]
        seconds, kilobytes = map(float, subprocess.check_output(command, text=True).split())
        gflop = flops_of(bundles[size], size) / 1e9
        print(
            f"{size[0]}x{size[1]}: {seconds:.1f} s for {gflop:.0f} GFLOP ({gflop / seconds:.0f} GFLOP/s), "
            f"peak {kilobytes * 1024 / 1e9:.2f} GB"
        )


def export(work: Path) -> None:
    for backbone in ("facebook/dinov2-small", "facebook/dinov2-base"):
        started = time.perf_counter()
        run_export(work / "timed", "--backbone", backbone)
        print(f"{backbone}: {time.perf_counter() - started:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["shares", "large", "export"])
    parser.add_argument(
        "--work", type=Path, default=Path("out/speed-limits"), help="keeps the exports between runs"
    )
    arguments = parser.parse_args()
    {"shares": shares, "large": large, "export": export}[arguments.what](arguments.work)
