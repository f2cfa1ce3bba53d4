"""Turn the reports of scripts/benchmark accuracy into the marked blocks of docs/accuracy.md."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from phasebake.evaluation.accuracy.report import (
    LOWER_IS_BETTER,
    SCORES,
    AccuracyReport,
    MethodScores,
    change_text,
)
from phasebake.evaluation.metrics import Difference
from phasebake.runtime.base.files import write_atomic
from phasebake.runtime.bundle.manifest import method_name

from .dense_sift import Sift

# The paper's changes in mIoU against K=1, on Cityscapes with DINOv3.
PAPER_BY_K = {2: "+0.32", 4: "+0.63", 8: "+0.63", 16: "+0.68"}
PAPER_CONTROLS = {"random-shifts": "+0.10", "integer-shifts": "+0.32"}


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


def phases_and_controls(report: AccuracyReport) -> str:
    """Changes only: CamVid's scores are in the table of `segmentation_page`."""
    single, four = _with_k(report, 1), _with_k(report, 4)
    rows = (
        [
            row.name,
            judged(row.change, "miou"),
            judged(row.change_from_phases, "miou"),
            judged(row.change, "boundary_3px"),
            "-" if row.relative_latency is None else f"{row.relative_latency:.1f}x",
            PAPER_BY_K.get(row.k, "-") if row.method == "phases" else PAPER_CONTROLS.get(row.method, "-"),
        ]
        for row in report.rows
        if row is not single
    )
    header = ["", "mIoU against K=1", "against K=4", "Boundary@3px against K=1", "time", "the paper"]
    changes = {
        name.partition(" ")[2] or name: four.breakdown.get(name, 0) - iou
        for name, iou in single.breakdown.items()
    }
    by_class = ", ".join(
        f"{name} {changes[name]:+.2f}" for name in sorted(changes, key=lambda n: -changes[n])
    )
    return _paragraphs(table(header, rows), f"K=4's change in IoU by class: {by_class}.")


def fp16(half: AccuracyReport, full: AccuracyReport) -> str:
    changes = (
        f"{(row.scores['miou'] or 0) - (_with_k(full, row.k).scores['miou'] or 0):+.3f} at {row.name}"
        for row in half.rows
    )
    return f"Emulated FP16 changes mIoU by {' and '.join(changes)}, against FP32."


def depth(report: AccuracyReport) -> str:
    other = next(row for row in report.rows if row.method == "other-average")
    against = (f"{SCORES[s][0]} {judged(other.change_from_phases, s)}" for s in ("rmse", "abs_rel"))
    return _paragraphs(_score_table(report), f"{other.name}, against plain K=4: {'; '.join(against)}.")


def matching(report: AccuracyReport, sift: Sift) -> str:
    single, four = _with_k(report, 1), _with_k(report, 4)
    by_sequence = (
        f"`{name}` {four.breakdown[name] - value:+.2f}" for name, value in single.breakdown.items()
    )
    return _paragraphs(
        _score_table(report),
        f"K=4's change in {SCORES[report.headline][0]} by sequence: {', '.join(by_sequence)}.",
        f"Dense RootSIFT, on every fourth pixel of the full-size images, has a Match@5px of "
        f"{sift.scores['match_5px']:.2f} in {sift.median_ms:.0f} ms an image, at a keypoint size of "
        f"{sift.keypoint_size}. K=4 takes {four.latency_ms:.0f} ms.",
    )


def flicker_table(reports: Mapping[str, AccuracyReport]) -> str:
    """The reports have the same rows."""
    header = ["", *(f"{title}, {part}" for title in reports for part in ("flicker", "time"))]
    lines = (
        [
            method_name(rows[0].k, rows[0].scale, rows[0].refine),
            *(cell for row in rows for cell in (row.flicker_text, _time(row))),
        ]
        for rows in zip(*(report.rows for report in reports.values()), strict=True)
    )
    return table(header, lines)


def _score_table(report: AccuracyReport) -> str:
    first, others = report.headline, [score for score in report.rows[0].scores if score != report.headline]
    header = ["", SCORES[first][0], "against K=1", *(SCORES[score][0] for score in others), "time"]
    lines = (
        [
            row.name,
            row.score_text(first),
            judged(row.change, first),
            *map(row.score_text, others),
            _time(row),
        ]
        for row in report.rows
    )
    return table(header, lines)


def _time(row: MethodScores) -> str:
    return f"{row.relative_latency:.2f}x"


def _with_k(report: AccuracyReport, k: int) -> MethodScores:
    return next(row for row in report.rows if row.method == "phases" and row.k == k)


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(parts)
