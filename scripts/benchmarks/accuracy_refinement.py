"""Score refinement on other models and tasks, and rewrite that part of docs/accuracy.md."""

from collections.abc import Callable
from functools import partial
from typing import Any

from phasebake.evaluation.accuracy.label_options import LabelOptions
from phasebake.evaluation.accuracy.subjects import make_scorer

from . import accuracy
from .refinement_page import write_section
from .refinement_tasks import statistics_by_setting
from .segmentation_pieces import Pieces, run_pieces
from .segmentation_runs import LAST_BLOCK, REFINED_ON_OTHERS, Run


def other_task(pieces: Pieces, name: str) -> dict[str, list[list[float]]]:
    bundle, test = accuracy.Pieces(pieces.data, pieces.work).bundle(name), pieces.data / "nyu/test"
    nyu, oxford = LabelOptions(test / "images", test / "depth"), LabelOptions(pieces.data / "oxford_affine")
    return statistics_by_setting(bundle, make_scorer(bundle, nyu if name == "nyu" else oxford))


def by_name(pieces: Pieces) -> dict[str, Callable[[], Any]]:
    return pieces.of_runs(REFINED_ON_OTHERS) | {
        "refinement-proof": partial(pieces.proof, Run("camvid", LAST_BLOCK, refine=0.5)),
        **{name: partial(other_task, pieces, name) for name in ("nyu", "oxford")},
    }


def main() -> None:
    run_pieces(__doc__, by_name, write_section)
