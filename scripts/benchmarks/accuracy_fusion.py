"""Train, export, build and score every fusion, and rewrite its part of docs/accuracy.md.

It needs the heads and bundles that `accuracy` leaves in --work. Each piece keeps its result in that
folder's `fusion`, and is not run again.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from phasebake.evaluation.accuracy.label_options import LabelOptions
from phasebake.evaluation.accuracy.subjects import make_scorer
from phasebake.evaluation.bench.timing import Entrant, time_in_turn
from phasebake.exporter import export
from phasebake.exporter.model.fusions.catalogue import TRAINED
from phasebake.runtime import Predictor
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.selection import select_session
from phasebake.runtime.verify.first_load import stored_reference
from phasebake.training import fit_fusion

from . import accuracy
from .fusion_page import write_section
from .fusion_runs import DATA_SETS, RUNS, Run

ROOT = Path(__file__).resolve().parents[2]
BACKBONE = "facebook/dinov2-small"
TIMING_ROUNDS = 5

progress = partial(print, file=sys.stderr, flush=True)


class Pieces:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work, self.folder = data, work, work / "fusion"
        self.cache = self.folder / "activations"

    def by_name(self) -> dict[str, Callable[[], Any]]:
        """Each gives what its JSON file holds."""
        pieces: dict[str, Callable[[], Any]] = {}
        for run in RUNS:
            for seed in range(run.seeds):
                if run.fusion in TRAINED:
                    pieces[f"{run.name}-seed{seed}-fit"] = partial(self.fit, run, seed)
                if run.fusion != "uniform":
                    pieces[f"{run.name}-seed{seed}-export"] = partial(self.export, run, seed)
                pieces[f"{run.name}-seed{seed}-score"] = partial(self.score, run, seed)
        return pieces | {f"{name}-timing": partial(self.timing, name) for name in DATA_SETS}

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def result(self, name: str) -> Any:
        path = self.path(name)
        if not path.is_file():
            progress(f"== {name}")
            write_atomic(path, json.dumps(self.by_name()[name]()))
        return json.loads(path.read_text())

    def fit(self, run: Run, seed: int) -> dict[str, Any]:
        started = time.monotonic()
        data_set = DATA_SETS[run.data]
        fitted = fit_fusion(
            BACKBONE,
            self._head(run.data),
            run.fusion,
            *self._split(run.data, "train"),
            self._fusion_file(run, seed),
            k=run.k,
            size=data_set.size,
            seed=seed,
            device="cpu",
            cache_dir=self.cache,
            progress=progress,
            **data_set.options | run.options,
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return {"seconds": time.monotonic() - started, "peak_bytes": peak, "loss": fitted.loss}

    def export(self, run: Run, seed: int) -> dict[str, Any]:
        """Seeds past the first are only scored, so they get no FP16 graph and no engine."""
        if run.fusion in TRAINED:
            self.result(f"{run.name}-seed{seed}-fit")
        building: dict[str, Any] = {"precision": "fp32", "engines": False} if seed else {"gpu": "sm89"}
        exported = export(
            BACKBONE,
            head=self._head(run.data),
            fusion=self._fusion_file(run, seed) if run.fusion in TRAINED else run.fusion,
            k=run.k,
            size=DATA_SETS[run.data].size,
            images=min(self._split(run.data, "train")[0].iterdir()),
            out=self.folder / f"{run.name}-seed{seed}",
            progress=progress,
            **building,
        )
        return {
            "checks": exported.report.to_json()["checks"],
            "engines": [engine.record.model_dump(mode="json") for engine in exported.engines],
            "plan": [change.model_dump() for change in Bundle(exported).manifest.precision_plan],
        }

    def score(self, run: Run, seed: int) -> list[Any]:
        """Each test image's statistics, from the FP32 graph."""
        bundle = self._bundle(run, seed)
        scorer = make_scorer(
            bundle, LabelOptions(*self._split(run.data, "test"), **DATA_SETS[run.data].options)
        )
        with Predictor.load(bundle, run.k, "ort-cpu") as predictor:
            return [row.tolist() for row in scorer.statistics(predictor)]

    def timing(self, name: str) -> dict[str, list[float]]:
        """Each run's milliseconds in each round."""
        runs, output = [run for run in RUNS if run.data == name], "labels" if name == "camvid" else "dense"
        with ExitStack() as stack:
            entrants = []
            for run in runs:
                bundle = self._bundle(run, 0)
                session = select_session(
                    bundle, run.k, bundle.sizes[0], "ort-cpu", "fp32", Placement()
                ).session
                photos = stored_reference(bundle, session.graph)[0]
                entrants.append(Entrant(stack.enter_context(closing(session)), photos, [output]))
            timings = time_in_turn(entrants, TIMING_ROUNDS, progress)
        return {run.name: list(timing.round_medians) for run, timing in zip(runs, timings, strict=True)}

    def _bundle(self, run: Run, seed: int) -> Bundle:
        if run.fusion == "uniform":
            return Bundle(self.work / run.data)
        self.result(f"{run.name}-seed{seed}-export")
        return Bundle(self.folder / f"{run.name}-seed{seed}")

    def _head(self, name: str) -> Path:
        return accuracy.Pieces(self.data, self.work).head(name)

    def _fusion_file(self, run: Run, seed: int) -> Path:
        return self.folder / f"{run.name}-seed{seed}.safetensors"

    def _split(self, name: str, part: str) -> tuple[Path, Path]:
        return self.data / name / part / "images", self.data / name / part / DATA_SETS[name].labels


def main() -> None:
    parser = accuracy.parser_with_folders(__doc__)
    names = list(Pieces(ROOT, ROOT).by_name())
    parser.add_argument(
        "--only", nargs="+", choices=names, metavar="PIECE", help="run these, and write no page"
    )
    parser.add_argument("--retime", action="store_true", help="measure the latencies again")
    parser.add_argument(
        "--page-only", action="store_true", help="write the page from the pieces that have run"
    )
    arguments = accuracy.parsed(parser)
    pieces = Pieces(arguments.data.resolve(), arguments.work.resolve())
    if not arguments.only and not all((pieces.work / name).is_dir() for name in DATA_SETS):
        parser.error(f"{arguments.work} lacks the uniform bundles; run scripts/benchmark accuracy first")
    pieces.folder.mkdir(parents=True, exist_ok=True)
    for name in [] if arguments.page_only else arguments.only or names:
        if arguments.retime and name.endswith("-timing"):
            pieces.path(name).unlink(missing_ok=True)
        if arguments.only:
            pieces.result(name)
        elif not pieces.path(name).is_file():
            # A process each, so that a fit's peak memory is its own.
            folders = ["--data", pieces.data, "--work", pieces.work]
            if status := subprocess.run(
                [sys.executable, "-m", "scripts.benchmarks", "accuracy-fusion", *folders, "--only", name]
            ).returncode:
                sys.exit(status)
    if not arguments.only:
        write_section(
            {name: pieces.result(name) for name in names if pieces.path(name).is_file()}, ROOT / "docs"
        )
