"""Measure accuracy on CamVid, NYU Depth v2 and the Oxford sequences, and rewrite docs/accuracy.md.

Heads, bundles and scores are kept under --work, so a stopped run goes on where it was.
Delete that folder to measure afresh.
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

from phasebake.data.homography import find_pairs
from phasebake.evaluation.accuracy.evaluate import evaluate
from phasebake.evaluation.accuracy.label_options import LabelOptions
from phasebake.evaluation.accuracy.report import AccuracyReport
from phasebake.evaluation.accuracy.subjects import subjects_of
from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.bundle import Bundle

from . import accuracy_page
from .dense_sift import best_sift

ROOT = Path(__file__).resolve().parents[2]
BACKBONE = "facebook/dinov2-small"
CAMVID_VOID = 11
PARTS = ("camvid", "depth", "oxford")


class Run(NamedTuple):
    data: str
    ks: str
    size: str
    precision: str = "fp32"
    controls: tuple = ()
    head: str | None = None


RUNS = {
    "camvid": Run(
        "camvid",
        "1,2,4,8,16",
        "360x480",
        controls=("random-shifts", "integer-shifts", "enlarged"),
        head="camvid",
    ),
    "camvid-fp16": Run("camvid", "1,4", "360x480", "fp16", head="camvid"),
    "depth": Run("nyu", "1,4", "300x400", controls=("enlarged", "other-average"), head="depth"),
    "oxford": Run("oxford_affine", "1,2,4", "360x480", controls=("enlarged",)),
}
# Only accuracy-refinement scores this one.
BUNDLES = RUNS | {"nyu": Run("nyu", "1,4", "300x400", head="nyu")}
# The paper's heads are linear, on the last block. CamVid's is trained on cross-entropy alone.
_PAPERS = ["--kind", "linear", "--layers", 1]
HEADS = {
    "camvid": [*_PAPERS, "--dropout", 0, "--iou-loss", 0, "--class-balance", 0],
    "nyu": _PAPERS,
    "depth": [],
}


class Pieces:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work, self.scores = data, work, work / "scores"

    def head(self, name: str) -> Path:
        path, train = self.work / f"{name}-head.safetensors", self.data / BUNDLES[name].data / "train"
        if path.is_file():
            return path
        if name == "camvid":
            task = ["segmentation", "--labels", train / "labels", "--ignore-index", CAMVID_VOID]
            task += ["--classes", self.data / "camvid/classes.txt"]
        else:
            task = ["depth", "--labels", train / "depth", "--depth-range", "0.001,10"]
            task += ["--size", BUNDLES[name].size]
        options = ["--backbone", BACKBONE, "--images", train / "images", "--task", *task, *HEADS[name]]
        phasebake("fit", *options, "--out", path)
        return path

    def bundle(self, name: str) -> Bundle:
        run, path = BUNDLES[name], self.work / name
        if not path.is_dir():
            options = ["--k", run.ks, "--size", run.size, "--precision", run.precision, "--out", path]
            if run.head:
                photo = min((self.data / run.data / "train/images").iterdir())
                options += ["--head", self.head(run.head), "--images", photo]
            phasebake("export", "--backbone", BACKBONE, "--no-engines", *options)
        return Bundle(path)

    def report(self, name: str) -> AccuracyReport:
        run, bundle = RUNS[name], self.bundle(name)
        test = self.data / run.data / "test"
        if run.data == "camvid":
            given = LabelOptions(test / "images", test / "labels", ignore_index=CAMVID_VOID)
        elif run.data == "nyu":
            given = LabelOptions(test / "images", test / "depth")
        else:
            given = LabelOptions(self.data / run.data)
        report = evaluate(
            subjects_of([bundle], given, flicker=run.data != "camvid"),  # accuracy-flicker has that
            controls=run.controls,
            backend="ort-cpu",
            precision=run.precision,
            work_dir=self.scores,
            progress=partial(print, file=sys.stderr, flush=True),
        )
        if report.skipped:
            sys.exit(f"{report.skipped[0].what} was skipped: {report.skipped[0].reason}")
        write_atomic(self.work / f"{name}.json", report.model_dump_json(indent=1))
        return report

    def blocks(self, name: str) -> dict[str, str]:
        """Those of the page that this run fills."""
        report = self.report(name)
        if name == "oxford":
            return {name: accuracy_page.matching(report, best_sift(find_pairs(self.data / RUNS[name].data)))}
        if name == "depth":
            return {"nyu": accuracy_page.depth(report)}
        half = accuracy_page.fp16(self.report("camvid-fp16"), report)
        return {"phases": accuracy_page.phases_and_controls(report), "fp16": half}


def phasebake(*arguments: object) -> None:
    python("-m", "phasebake.cli", *arguments)


def python(*arguments: object) -> None:
    if status := subprocess.run([sys.executable, *map(str, arguments)]).returncode:
        sys.exit(status)


def parser_with_folders(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument("--work", type=Path, default=ROOT / "out/accuracy")
    return parser


def parsed(parser: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"there is no data folder {arguments.data}; docs/accuracy.md describes it")
    return arguments


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--only", choices=PARTS, help="rewrite only this part")
    parser.add_argument("--no-fusion", action="store_true", help="leave out accuracy-fusion")
    parser.add_argument("--no-refinement", action="store_true", help="leave out accuracy-refinement")
    arguments = parsed(parser)
    pieces = Pieces(arguments.data.resolve(), arguments.work.resolve())
    for name in [arguments.only] if arguments.only else PARTS:
        accuracy_page.replace_blocks(ROOT / "docs/accuracy.md", pieces.blocks(name))
    if arguments.only:
        return
    others = ["accuracy-segmentation", "accuracy-flicker", "accuracy-refinement"]
    for name in others[:-1] if arguments.no_refinement else others:
        python("-m", "scripts.benchmarks", name, "--data", pieces.data, "--work", pieces.work)
    if not arguments.no_fusion:
        python("-m", "scripts.benchmarks", "accuracy-fusion", "--data", pieces.data)
