"""Fit, export, score and time a run. Each piece keeps its result in a folder, and is not run again."""

import json
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import torch

from phasebake.cli.output import say
from phasebake.common.lists import spread
from phasebake.evaluation.accuracy.label_options import LabelOptions
from phasebake.evaluation.accuracy.subjects import make_scorer
from phasebake.evaluation.bench.timing import Entrant, time_in_turn
from phasebake.exporter import export
from phasebake.exporter.model.fusions.catalogue import TRAINED
from phasebake.runtime import Predictor
from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.selection import select_session
from phasebake.runtime.verify.first_load import stored_reference
from phasebake.training import fit_fusion

from . import accuracy
from .segmentation_page import Results
from .segmentation_runs import DATA_SETS, HEADS, PAPER_FUSIONS, Run

TIMING_ROUNDS = 5


class Pieces:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work, self.folder = data, work, work / "segmentation"

    def of_runs(self, runs: Sequence[Run]) -> dict[str, Callable[[], Any]]:
        timed = [run for run in runs if not run.images]
        groups = {run.group: [one for one in timed if one.group == run.group] for run in timed}
        return {
            **{f"{run.head_name}-fit": partial(self.fit, run) for run in runs},
            **{f"{run.name}-score": partial(self.score, run) for run in runs},
            **{f"{group}-timing": partial(self.timing, members) for group, members in groups.items()},
        }

    def kept(self, name: str, measure: Callable[[], Any]) -> Any:
        if not (path := self.folder / f"{name}.json").is_file():
            say(f"== {name}")
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomic(path, json.dumps(measure()))
        return json.loads(path.read_text())

    def fit(self, run: Run) -> float:
        """The whole command's seconds."""
        folders, void = self._split(run, "train"), DATA_SETS[run.data].void
        if run.images:
            whole, folders = folders, [self.folder / run.head_name / part.name for part in folders]
            for source, few in zip(whole, folders, strict=True):
                few.mkdir(parents=True, exist_ok=True)
                for path in spread(sorted(source.iterdir()), run.images):
                    shutil.copyfile(path, few / path.name)
        started = time.monotonic()
        accuracy.phasebake(
            *("fit", "--backbone", run.backbone, "--task", "segmentation", *HEADS[run.head]),
            *("--images", folders[0], "--labels", folders[1], *["--ignore-index", void] * bool(void)),
            *("--classes", self.data / run.data / "classes.txt", "--out", self._head_file(run)),
        )
        return time.monotonic() - started

    def score(self, run: Run) -> list[Any]:
        """Each test image's statistics, from the exported graph."""
        bundle = self.bundle(run)
        given = LabelOptions(*self._split(run, "test"), ignore_index=DATA_SETS[run.data].void)
        where: dict[str, Any] = {"precision": run.precision, "threads": torch.get_num_threads()}
        with Predictor.load(bundle, run.k, "ort-cpu", **where) as predictor:
            return [row.tolist() for row in make_scorer(bundle, given).statistics(predictor)]

    def timing(self, runs: Sequence[Run]) -> dict[str, list[float]]:
        return time_labels({run.name: (self.bundle(run), run.precision) for run in runs}, "ort-cpu")

    def proof(self, run: Run) -> dict[str, Any]:
        """Its FP16 graphs and its engine are checked too."""
        images = self._split(run, "train")[0]
        exported = self._export(run, self.folder / f"{run.name}-proof", gpu="sm89", images=images)
        return exported.report.to_json() | {"engine": exported.engines[0].record.model_dump(mode="json")}

    def bundle(self, run: Run) -> Bundle:
        if not (path := self.folder / run.name).is_dir():
            images = self._split(run, "train")[0]
            photos = images if PRECISIONS[run.precision].quantized else min(images.iterdir())
            self._export(run, path, precision=run.precision, engines=False, images=photos)
        return Bundle(path)

    def _export(self, run: Run, out: Path, **options: Any) -> Any:
        self.kept(f"{run.head_name}-fit", partial(self.fit, run))
        (_, size, void), head, fusion = DATA_SETS[run.data], self._head_file(run), run.fusion
        if fusion and fusion in TRAINED:
            images, labels = self._split(run, "train")
            fusion = fit_fusion(
                *(run.backbone, head, fusion, images, labels, self.folder / f"{run.name}.safetensors"),
                k=run.k,
                size=size,
                ignore_index=void,
                steps=PAPER_FUSIONS.get(fusion),
                cache_dir=self.folder / "activations",
            ).path
        options |= {"k": run.k, "scale": run.scale, "refine": run.refine, "fusion": fusion}
        return export(run.backbone, head=head, size=size, out=out, **options)

    def _head_file(self, run: Run) -> Path:
        return self.folder / f"{run.head_name}.safetensors"

    def _split(self, run: Run, part: str) -> list[Path]:
        return [self.data / run.data / part / folder for folder in ("images", "labels")]


def time_labels(
    graphs: Mapping[str, tuple[Bundle, str]], backend: str, rounds: int = TIMING_ROUNDS
) -> dict[str, list[float]]:
    """The milliseconds in each round of each bundle, in its precision."""
    with ExitStack() as stack:
        entrants = []
        for bundle, precision in graphs.values():
            session = select_session(bundle, bundle.default_k, bundle.sizes[0], backend, precision).session
            photos = stored_reference(bundle, session.graph)[0]
            entrants.append(Entrant(stack.enter_context(closing(session)), photos, ["labels"]))
        timings = time_in_turn(entrants, rounds, say)
    return {name: list(timing.round_medians) for name, timing in zip(graphs, timings, strict=True)}


def run_pieces(
    description: str | None,
    by_name: Callable[[Pieces], dict[str, Callable[[], Any]]],
    write: Callable[[Results, Path], None],
) -> None:
    parser = accuracy.parser_with_folders(description)
    names = list(by_name(Pieces(accuracy.ROOT, accuracy.ROOT)))
    parser.add_argument("--only", nargs="+", choices=names, metavar="PIECE", help="run these; write no page")
    arguments = accuracy.parsed(parser)
    pieces = Pieces(arguments.data.resolve(), arguments.work.resolve())
    results = {name: pieces.kept(name, by_name(pieces)[name]) for name in arguments.only or names}
    if not arguments.only:
        write(results, accuracy.ROOT / "docs")
