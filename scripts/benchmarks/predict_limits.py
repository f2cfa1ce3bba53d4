"""Measure the figures in docs/performance.md, and exit with 1 if one is past its limit. Linux only.

Usage: scripts/benchmark predict-limits [seams] [tiling] [video] [stream] [rolling] [overhead] [--work DIR]

Memory is measured with a two-block backbone, since the maps take it and not the weights. Times are
taken with DINOv2-S, which is downloaded. Heads are random. `--work` keeps the bundles between runs.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from phasebake.exporter import export
from phasebake.predict.video.files import FrameTiming, VideoWriter
from phasebake.runtime import Predictor
from tests.support.models import tiny

from .live_stream import run_stream

CLASSES = 150
TIMED_FRAMES = 24
# The child reads its own peak: the one that `wait` reports starts from this process's, torch included.
MEASURED_COMMAND = """
import atexit, pathlib, re
from phasebake.cli.app import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]))
main()
"""


def report(what: str, value: float, limit: float) -> bool:
    print(f"{what}: {value:.3g} (limit {limit:g}){'' if value <= limit else ' MISSED'}", flush=True)
    return value <= limit


def bundle(work: Path, name: str, backbone: Any, **options: Any) -> Path:
    if not (work / name).exists():
        export(backbone, out=work / name, precision="fp32", engines=False, **options)
    return work / name


def tiny_bundle(work: Path, size: str) -> Path:
    head = tiny.save_meta_head(work / "tiny-head.pth", classes=CLASSES)
    return bundle(work, f"tiny-{size}", tiny.make_backbone("dinov2"), head=head, size=size)


def dinov2_bundle(work: Path) -> Path:
    head = tiny.save_meta_head(work / "head.pth", width=384, classes=CLASSES)
    return bundle(work, "dinov2", "dinov2", head=head, k=[1, 4], size="360x480", rolling=True)


def peak_bytes(*arguments: object) -> int:
    command = [sys.executable, "-c", MEASURED_COMMAND, "predict", *map(str, arguments), "--backend=ort-cpu"]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    return 1024 * int(finished.stdout.split()[-1])


def seams(work: Path) -> bool:
    model = tiny.PatchMean(14)
    path = bundle(work, "ramp", model, size="112x126", patch_size=14, mean=(0, 0, 0), std=(1 / 255,) * 3)
    ys, xs = np.mgrid[:251, :256]
    with Predictor.load(path, backend="ort-cpu", sizing="tile") as predictor:
        dense = predictor(np.dstack([xs, ys, xs]).astype(np.uint8)).dense
    error = np.abs(dense[:2] - [xs, ys])[:, 21:-21, 21:-21]  # the image's own border reflects
    return report("tiled ramp, largest error in pixels", float(error.max()), 0.01)


def tiling(work: Path) -> bool:
    Image.fromarray(tiny.photo((4000, 6000))).save(work / "large.jpg")
    path = tiny_bundle(work, "512x512")
    peak = peak_bytes(path, work / "large.jpg", "--sizing=tile", "--out", work / "out")
    with Image.open(work / "out" / "large.labels.png") as labels:
        if labels.size != (6000, 4000):
            sys.exit(f"The labels are {labels.size}.")
    return report(f"4000x6000 tiled to labels of {CLASSES} classes, peak GB", peak / 1e9, 3)


def video(work: Path) -> bool:
    path, photo, peaks = tiny_bundle(work, "126x168"), tiny.photo((240, 320)), []
    for length in (100, 1000):
        clip = work / f"clip{length}.mp4"
        clip.unlink(missing_ok=True)
        with VideoWriter(clip, FrameTiming(Fraction(25), Fraction(1, 25), Fraction(1)), photo) as writer:
            for index in range(length):
                writer.write(index, np.roll(photo, 3 * index, axis=1))
        peaks.append(peak_bytes(path, clip, "--out", work / "out"))
        print(f"{length} frames of 240x320: peak {peaks[-1] / 1e6:.0f} MB", flush=True)
    return report("peak memory, 1,000 frames against 100", peaks[1] / peaks[0], 1.1)


def stream(work: Path) -> bool:
    path, passed = tiny_bundle(work, "126x168").resolve(), True
    for scheme in ("rtsp", "http"):
        delays, memory = np.array(run_stream(path, scheme, work.resolve() / "out")).T
        first, last = (np.median(part) for part in (delays[100:200], delays[-100:]))
        print(f"median delay: {first:.0f} ms over frames 100 to 200, {last:.0f} ms over the last 100")
        # The video encoders fill their buffers over the first 200 frames.
        print(f"memory: {memory[249] / 1e6:.0f} MB at frame 250, {memory[-1] / 1e6:.0f} MB at frame 1,000")
        passed &= report("longest delay, ms", delays.max(), 1000)
        passed &= report("memory at frame 1,000 against frame 250", memory[-1] / memory[249], 1.03)
    return passed


def rolling(work: Path) -> bool:
    path, photo = dinov2_bundle(work), tiny.photo((360, 480))
    with Predictor.load(path, 4, "ort-cpu") as full, Predictor.load(path, 1, "ort-cpu") as single:
        expected, stream = full(photo).dense, full.rolling()
        errors = [np.abs(stream(photo).dense - expected).max() for _ in range(8)]
        passed = report("rolling against K=4 on frames 4 to 8, largest difference", max(errors[3:]), 1e-4)
        single(photo)
        for outputs in (["dense", "labels"], ["labels"]):
            # Interleaved, so that each pair meets the same load on the machine.
            pairs = [[_seconds(run, photo, outputs) for run in (stream, single)] for _ in range(TIMED_FRAMES)]
            own, plain = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
            what = f"a frame's {' and '.join(outputs)}, rolling ({own:.0f} ms) against K=1 ({plain:.0f} ms)"
            passed &= report(what, statistics.median(a / b for a, b in pairs), 1.3)
    return passed


def overhead(work: Path) -> bool:
    """Both times come from the same call, so the machine's noise does not hide the difference."""
    photo, inside = tiny.photo((360, 480)), []
    with Predictor.load(dinov2_bundle(work), 4, "ort-cpu") as predictor:
        run = predictor.selection.session.run

        def timed(*arguments: Any) -> Any:
            started = time.perf_counter()
            maps = run(*arguments)
            inside.append(time.perf_counter() - started)
            return maps

        with mock.patch.object(predictor.selection.session, "run", timed):
            shares = [_seconds(predictor, photo) / inside[-1] - 1 for _ in range(5)]
    return report("time that Predictor adds to the backend's, %", 100 * statistics.median(shares), 1)


def _seconds(run: Any, *arguments: object) -> float:
    started = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - started


def main() -> int:
    checks = {check.__name__: check for check in (seams, tiling, video, stream, rolling, overhead)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*")
    parser.add_argument("--work", type=Path)
    arguments = parser.parse_args()
    if not set(arguments.checks) <= set(checks):
        parser.error(f"choose from {', '.join(checks)}")
    with tempfile.TemporaryDirectory() as scratch:
        work = arguments.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        passed = [checks[name](work) for name in arguments.checks or checks]
    return 0 if all(passed) else 1
