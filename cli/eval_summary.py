"""The tables that `eval` prints."""

import shlex
from collections.abc import Iterator, Sequence

from phasebake.common.text import printable
from phasebake.evaluation.accuracy.report import FLICKER, SCORES, AccuracyReport, MethodScores, change_text
from phasebake.runtime.base.pixels import RGB, PixelForm
from phasebake.runtime.base.sizes import format_size

from .output import figure, print_table, print_wrapped

BREAKDOWN_COLUMNS = 6
LEAST_STEADY = 5
FLICKER_MEANS = {
    "segmentation": "the share of the labels that change",
    "depth": "the relative change of the depths",
    "descriptors": "the cosine distance by which the descriptors change",
    "dense": "the relative change of the maps",
}


def print_accuracy(report: AccuracyReport) -> None:
    unlabelled = report.headline == FLICKER
    data = "with no labels" if unlabelled else f"({report.layout} layout)"
    print(f"{report.task.capitalize()} on {report.count} {report.unit} {data}\n")
    for backend in dict.fromkeys(row.backend for row in report.rows):
        rows = [row for row in report.rows if row.backend == backend]
        _print_scores(rows, report.headline)
        if not unlabelled:
            _print_breakdown(
                rows,
                report.headline,
                [part for row in rows if row.method == "phases" for part in row.breakdown],
            )
        elif report.advice and backend == report.advice.backend:
            _print_least_steady(rows, report.advice.name)
    for line in _input_lines(report.rows):
        print_wrapped(line)
    if unlabelled and (thin := report.count - min(len(row.breakdown) for row in report.rows)):
        print(f"Left out {thin} of the images: at the graph's size they are all border.")
    if report.depth_aligned:
        print("This depth is relative: each map was given its best scale and shift before scoring.")
    for skip in report.skipped:
        print(f"Skipped {skip.what}: {skip.reason}")
    if FLICKER in report.rows[0].scores:
        print_wrapped(
            f"Flicker is {FLICKER_MEANS[report.task]} when the image moves by less than a patch. Steady does "
            "not mean right: a model that gave one answer everywhere would score 0."
        )
    if report.advice:
        print()
        print_wrapped(report.advice.sentence)


def _print_scores(rows: Sequence[MethodScores], headline: str) -> None:
    title, others = SCORES[headline][0], [score for score in rows[0].scores if score != headline]
    precisions = dict.fromkeys(row.precision for row in rows)
    sizes = dict.fromkeys(format_size(row.size) for row in rows if row.method == "phases")
    print_table(
        ["", title, "change [95% interval]", "latency", *(SCORES[score][0] for score in others)],
        (
            [
                f"{row.name}, {row.precision}" if len(precisions) > 1 else row.name,
                row.flicker_text if headline == FLICKER else row.score_text(headline),
                change_text(row.change, headline),
                row.latency_text,
                *map(row.score_text, others),
            ]
            for row in rows
        ),
        f"{' and '.join(sizes)} on {rows[0].backend}, {' and '.join(precisions)} ({rows[0].where})",
    )
    for against in dict.fromkeys(row.against for row in rows if row.change_from_phases):
        compared = [row for row in rows if row.against == against]
        print_table(
            ["control", f"{title} against {against} [95% interval]"],
            ([row.name, change_text(row.change_from_phases, headline)] for row in compared),
        )


def _print_breakdown(rows: Sequence[MethodScores], headline: str, parts: Sequence[str]) -> None:
    heading = {"miou": "IoU by class", FLICKER: "least steady images"}.get(headline)
    graphs = [row for row in rows if row.method == "phases"]
    for start in range(0, len(graphs) if parts else 0, BREAKDOWN_COLUMNS):
        own = graphs[start : start + BREAKDOWN_COLUMNS]
        print_table(
            [heading or f"{SCORES[headline][0]} by sequence", *(row.name for row in own)],
            (
                [part, *(figure(row.breakdown.get(part), ".2f") for row in own)]
                for part in dict.fromkeys(parts)
            ),
        )


def _print_least_steady(rows: Sequence[MethodScores], advised: str) -> None:
    row = next(row for row in rows if row.name == advised)
    images = sorted(row.breakdown, key=row.breakdown.__getitem__, reverse=True)[:LEAST_STEADY]
    _print_breakdown(rows, FLICKER, images)
    command = shlex.join(["phasebake", "diagnose", row.bundle or "", images[0], "--out", "phases.png"])
    print(f"To see where the first one flickers: {printable(command)}\n")


def _input_lines(rows: Sequence[MethodScores]) -> Iterator[str]:
    """What each bundle was shown, and what its times cover."""
    bundles = {row.bundle: row for row in rows}
    for bundle, row in bundles.items():
        form, who = PixelForm(row.pixels, row.yuv), bundle if len(bundles) > 1 else "The bundle"
        if row.frame:
            yield (
                f"{who} was given each image as a {format_size(row.frame)} frame in {form}. Its latency is "
                "a whole frame's: from those bytes to maps of the frame's size."
            )
        else:
            given = "" if form == RGB else f" was given each image in {form}. It"
            yield f"{who}{given} is timed without scaling an image to its size, or the maps back."
