"""Tune DINOv2-S on CamVid for 1.5x K=1's time, and score it on the test split beside plain exports."""

import argparse
import time
from contextlib import closing
from pathlib import Path

from phasebake.evaluation.accuracy.methods import time_sessions
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.machine.cpu import cpu_name, instruction_sets
from phasebake.runtime.selection import select_session

from .accuracy import BACKBONE, CAMVID_VOID, ROOT, phasebake

BUDGET = 1.5
SIZE = (360, 480)
# Each hand-made bundle's --layers and export options. The enlarged image takes about the budget.
BY_HAND = {
    "default": (1, ["--k", "1,4"]),
    "4-layers": (4, ["--k", "1,4"]),
    "4-layers-enlarged": (4, ["--k", "1", "--scale", "1.15"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument("--work", type=Path, default=ROOT / "out/tune", help="keeps the hand-made bundles")
    arguments = parser.parse_args()
    camvid, work = arguments.data / "camvid", arguments.work

    def split(name: str) -> list[object]:
        folders = ["--images", camvid / name / "images", "--labels", camvid / name / "labels"]
        return [*folders, "--classes", camvid / "classes.txt", "--ignore-index", CAMVID_VOID]

    training = ["--backbone", BACKBONE, "--task", "segmentation", *split("train")]
    for name, (layers, options) in BY_HAND.items():
        if not (head := work / f"head-{layers}.safetensors").is_file():
            phasebake("fit", *training, "--layers", layers, "--out", head)
        if not (work / name).is_dir():
            shape = ["--size", "360x480", "--precision", "fp32", "--no-engines", *options]
            phasebake("export", "--backbone", BACKBONE, "--head", head, *shape, "--out", work / name)

    with closing(select_session(Bundle(work / "default"), 1, SIZE).session) as session:
        plain_ms, backend = time_sessions([session], "labels", rounds=30)[0].median, session.backend
    started, budget = time.monotonic(), round(BUDGET * plain_ms)
    phasebake(
        "tune", *training, "--max-latency-ms", budget, "--out", work / "tuned", "--plot", work / "tune.png"
    )
    print(f"{cpu_name()}: {instruction_sets()}")
    print(f"K=1 takes {plain_ms:.0f} ms. For {budget} ms, `tune` took {time.monotonic() - started:.0f} s.")
    bundles = [work / name for name in (*BY_HAND, "tuned")]
    phasebake("eval", *bundles, *split("test"), "--backend", backend)
