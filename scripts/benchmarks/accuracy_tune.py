"""Tune DINOv2-S on CamVid for 1.5x K=1's time, and score it on the test split beside a plain export."""

import time
from contextlib import closing

from phasebake.evaluation.accuracy.methods import time_sessions
from phasebake.runtime.machine.cpu import cpu_name, instruction_sets
from phasebake.runtime.selection import select_session

from .accuracy import BACKBONE, CAMVID_VOID, parsed, parser_with_folders, phasebake
from .segmentation_pieces import Pieces
from .segmentation_runs import DECODER, Run

BUDGET = 1.5


def main() -> None:
    arguments = parsed(parser_with_folders(__doc__))
    camvid, tuned = arguments.data / "camvid", arguments.work / "tuned"
    plain = Pieces(arguments.data, arguments.work).bundle(Run("camvid", DECODER))

    def split(name: str) -> list[object]:
        folders = ["--images", camvid / name / "images", "--labels", camvid / name / "labels"]
        return [*folders, "--classes", camvid / "classes.txt", "--ignore-index", CAMVID_VOID]

    with closing(select_session(plain, 1, plain.sizes[0]).session) as session:
        plain_ms, backend = time_sessions([session], "labels", rounds=30)[0].median, session.backend
    started, budget = time.monotonic(), round(BUDGET * plain_ms)
    training = ["--backbone", BACKBONE, "--task", "segmentation", *split("train")]
    phasebake("tune", *training, "--max-latency-ms", budget, "--out", tuned, "--plot", f"{tuned}.png")
    print(f"{cpu_name()}: {instruction_sets()}")
    print(f"K=1 takes {plain_ms:.0f} ms. For {budget} ms, `tune` took {time.monotonic() - started:.0f} s.")
    phasebake("eval", plain.root, tuned, *split("test"), "--backend", backend)
