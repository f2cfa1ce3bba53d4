"""Turn the reports of scripts/accuracy into the marked blocks of docs/accuracy.md."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from phasebake.evaluation.accuracy.report import (
    LOWER_IS_BETTER,
    SCORES,
    AccuracyReport,
    Difference,
    MethodScores,
    change_text,
)
from phasebake.runtime.files import write_atomic

# The paper's changes against K=1, from its tables 1 to 4.
PAPER_BY_K = {2: "+0.32", 4: "+0.63", 8: "+0.63", 16: "+0.68"}
PAPER_DINOV2 = "+0.87 on SYNTHIA to Cityscapes and +1.39 on ADE20K"
PAPER_BOUNDARIES = "+1.70 at 3px and +1.97 at 5px with DINOv2, and +0.69 and +0.97 with DINOv3"
PAPER_CONTROLS = {"phases": "+0.63", "random-shifts": "+0.10", "integer-shifts": "+0.32"}
PAPER_DEPTH = "-0.0229 m, from 0.6506"
PAPER_MATCHING = "+3.75 with DINOv2 and +0.96 with DINOv3"


def write_page(page: Path, reports: Mapping[str, AccuracyReport]) -> None:
    camvid = reports["camvid"]
    blocks = {
        "camvid": _scaling(camvid),
        "boundaries": _boundaries(camvid),
        "controls": _controls(camvid),
        "fp16": _fp16(reports["camvid-fp16"], camvid),
        "nyu": _depth(reports["nyu"]),
        "oxford": _matching(reports["oxford"]),
    }
    replace_blocks(page, blocks)


def replace_blocks(page: Path, blocks: Mapping[str, str]) -> None:
    """Replace what lies between `<!-- name -->` and `<!-- /name -->`, and leave the rest of the page."""
    text = page.read_text(encoding="utf-8")
    for name, content in blocks.items():
        found = re.search(f"<!-- {name} -->(.*?)<!-- /{name} -->", text, re.DOTALL)
        if not found:
            raise SystemExit(f"{page} has no block marked <!-- {name} -->.")
        text = f"{text[: found.start(1)]}\n{content.strip()}\n{text[found.end(1) :]}"
    write_atomic(page, text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def judged(changes: dict[str, Difference], score: str) -> str:
    """A change with its interval, and in one word what it shows."""
    change = changes.get(score)
    if change is None or change.low is None or change.high is None:
        return change_text(changes, score)
    better = (change.low > 0) != (score in LOWER_IS_BETTER)
    verdict = "unclear" if change.low <= 0 <= change.high else "gain" if better else "**loss**"
    return f"{change_text(changes, score)} {verdict}"


def _scaling(report: AccuracyReport) -> str:
    rows = (
        [row.name, *_cells(row, "miou"), _time(row), PAPER_BY_K.get(row.k, "-")] for row in _phases(report)
    )
    single, four = _with_k(report, 1), _with_k(report, 4)
    changes = {
        name.partition(" ")[2] or name: four.breakdown.get(name, 0) - iou
        for name, iou in single.breakdown.items()
    }
    by_class = ", ".join(
        f"{name} {changes[name]:+.2f}" for name in sorted(changes, key=lambda n: -changes[n])
    )
    return _paragraphs(
        table(["", "mIoU", "change", "time", "the paper's change"], rows),
        f"The last column is Cityscapes with DINOv3. With DINOv2, the paper's K=4 gives {PAPER_DINOV2}.",
        f"K=4's change in IoU by class: {by_class}.",
    )


def _boundaries(report: AccuracyReport) -> str:
    return _paragraphs(
        _score_table(report.rows, ("boundary_3px", "boundary_5px")),
        f"The paper's K=4, on GTA5 to Cityscapes, gives {PAPER_BOUNDARIES}.",
    )


def _controls(report: AccuracyReport) -> str:
    rows = (
        [
            row.name,
            *_cells(row, "miou"),
            judged(row.change_from_phases, "miou"),
            _time(row),
            PAPER_CONTROLS.get(row.method, "-"),
        ]
        for row in report.rows
        if row.method != "phases"
    )
    return _paragraphs(
        table(["", "mIoU", "against K=1", "against K=4", "time", "the paper, against K=1"], rows),
        f"In the paper's comparison K=4 gives {PAPER_CONTROLS['phases']}, ahead of both kinds of shift.",
    )


def _fp16(half: AccuracyReport, full: AccuracyReport) -> str:
    def from_fp32(row: MethodScores) -> str:
        return f"{(row.scores['miou'] or 0) - (_with_k(full, row.k).scores['miou'] or 0):+.3f}"

    rows = ([row.name, *_cells(row, "miou"), from_fp32(row)] for row in half.rows)
    return table(["", "mIoU", "change", "against FP32"], rows)


def _depth(report: AccuracyReport) -> str:
    other = next(row for row in report.rows if row.method == "other-average")
    against = (f"{SCORES[s][0]} {judged(other.change_from_phases, s)}" for s in other.scores)
    return _paragraphs(
        _score_table(report.rows, tuple(other.scores), timed=True),
        f"The paper's K=4 changes RMSE by {PAPER_DEPTH}.",
        f"{other.name}, against the default: {'; '.join(against)}.",
    )


def _matching(report: AccuracyReport) -> str:
    single, four = _with_k(report, 1), _with_k(report, 4)
    by_sequence = (
        f"`{name}` {four.breakdown[name] - value:+.2f}" for name, value in single.breakdown.items()
    )
    return _paragraphs(
        _score_table(report.rows, tuple(single.scores), timed=True),
        f"K=4's change in {SCORES[report.headline][0]} by sequence: {', '.join(by_sequence)}.",
        f"The paper's K=4 changes matching accuracy by {PAPER_MATCHING}.",
    )


def _score_table(rows: Sequence[MethodScores], scores: Sequence[str], timed: bool = False) -> str:
    header = ["", *(title for score in scores for title in (SCORES[score][0], "change")), *["time"] * timed]
    lines = (
        [row.name, *(cell for score in scores for cell in _cells(row, score)), *[_time(row)] * timed]
        for row in rows
    )
    return table(header, lines)


def _cells(row: MethodScores, score: str) -> list[str]:
    return [row.score_text(score), judged(row.change, score)]


def _time(row: MethodScores) -> str:
    return "-" if row.relative_latency is None else f"{row.relative_latency:.1f}x"


def _phases(report: AccuracyReport) -> list[MethodScores]:
    return [row for row in report.rows if row.method == "phases"]


def _with_k(report: AccuracyReport, k: int) -> MethodScores:
    return next(row for row in _phases(report) if row.k == k)


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(parts)
