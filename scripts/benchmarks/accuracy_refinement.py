"""Export, score and time refinement, and rewrite its part of docs/accuracy.md.

Each piece keeps its result in the folder `refinement` under --work, and is not run again.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from phasebake.cli.output import say
from phasebake.evaluation.accuracy.label_options import LabelOptions
from phasebake.evaluation.accuracy.subjects import make_scorer
from phasebake.evaluation.bench.timing import Entrant, time_in_turn
from phasebake.exporter import export
from phasebake.runtime import Predictor
from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.selection import select_session
from phasebake.runtime.verify.first_load import stored_reference

from . import accuracy
from .accuracy import CAMVID_VOID, ROOT, phasebake
from .refinement_page import write_section
from .refinement_runs import RUNS, SMALL, TITLES, Run
from .refinement_tasks import statistics_by_setting

SIZE = (360, 480)
TIMING_ROUNDS = 7
# Its FP16 graphs and its engine are checked too.
PROVED = Run(refine=0.5)


class Pieces:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.folder, self.shared = data, work / "refinement", accuracy.Pieces(data, work)
        self.train, self.test = data / "camvid/train", data / "camvid/test"

    def by_name(self) -> dict[str, Callable[[], Any]]:
        """Each gives what its JSON file holds."""
        return {
            **{f"{run.name}-score": partial(self.score, run) for run in RUNS},
            **{f"{Path(name).name}-timing": partial(self.timing, name) for name in TITLES},
            "proof": self.proof,
            **{name: partial(self.other_task, name) for name in ("nyu", "oxford")},
        }

    def result(self, name: str) -> Any:
        path = self.folder / f"{name}.json"
        if not path.is_file():
            say(f"== {name}")
            write_atomic(path, json.dumps(self.by_name()[name]()))
        return json.loads(path.read_text())

    def score(self, run: Run) -> list[Any]:
        """Each test image's statistics, from the FP32 graph."""
        bundle = self._bundle(run)
        scorer = make_scorer(
            bundle, LabelOptions(self.test / "images", self.test / "labels", ignore_index=CAMVID_VOID)
        )
        with Predictor.load(bundle, run.k, "ort-cpu") as predictor:
            return [row.tolist() for row in scorer.statistics(predictor)]

    def timing(self, backbone: str) -> dict[str, Any]:
        """Each run's milliseconds in each round."""
        runs, entrants = [run for run in RUNS if run.backbone == backbone], []
        with ExitStack() as stack:
            for run in runs:
                session = select_session(bundle := self._bundle(run), run.k, SIZE, "ort-cpu").session
                photos = stored_reference(bundle, session.graph)[0]
                entrants.append(Entrant(stack.enter_context(closing(session)), photos, ["labels"]))
            timings = time_in_turn(entrants, TIMING_ROUNDS if backbone == SMALL else 3, say)
        rounds = {run.name: list(timing.round_medians) for run, timing in zip(runs, timings, strict=True)}
        return {"rounds": rounds}

    def proof(self) -> dict[str, Any]:
        exported = self._export(PROVED, self.folder / "proof", gpu="sm89", images=self.train / "images")
        return exported.report.to_json() | {"engine": exported.engines[0].record.model_dump(mode="json")}

    def other_task(self, name: str) -> dict[str, list[list[float]]]:
        bundle, test = self.shared.bundle(name), self.data / "nyu/test"
        nyu, oxford = LabelOptions(test / "images", test / "depth"), LabelOptions(self.data / "oxford_affine")
        return statistics_by_setting(bundle, make_scorer(bundle, nyu if name == "nyu" else oxford))

    def _bundle(self, run: Run) -> Bundle:
        if not (path := self.folder / run.name).is_dir():
            self._export(
                run, path, precision="fp32", engines=False, images=min((self.train / "images").iterdir())
            )
        return Bundle(path)

    def _export(self, run: Run, out: Path, **options: Any) -> Any:
        head = self.shared.fitted("camvid", *run.flags * run.own_head, backbone=run.backbone)
        if run.lattice:
            options["fusion"] = fusion = self.folder / f"{run.name}.safetensors"
            phasebake(
                *(
                    "fit-fusion",
                    "--backbone",
                    run.backbone,
                    "--head",
                    head,
                    "--fusion",
                    "lattice",
                    "--k",
                    run.k,
                ),
                *("--images", self.train / "images", "--labels", self.train / "labels", "--size", "360x480"),
                *("--ignore-index", CAMVID_VOID, "--out", fusion),
            )
        return export(
            run.backbone,
            head=head,
            k=run.k,
            scale=run.scale,
            refine=run.refine,
            size=SIZE,
            out=out,
            **options,
        )


def main() -> None:
    parser = accuracy.parser_with_folders(__doc__)
    names = list(Pieces(ROOT, ROOT).by_name())
    parser.add_argument(
        "--only", nargs="+", choices=names, metavar="PIECE", help="run these, and write no page"
    )
    arguments = accuracy.parsed(parser)
    pieces = Pieces(arguments.data.resolve(), arguments.work.resolve())
    pieces.folder.mkdir(parents=True, exist_ok=True)
    results = {name: pieces.result(name) for name in arguments.only or names}
    if not arguments.only:
        write_section(results, ROOT / "docs")
