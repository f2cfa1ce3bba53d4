"""The tables that `eval` prints."""

from collections.abc import Iterator, Sequence

from phasebake.evaluation.accuracy.report import SCORES, AccuracyReport, MethodScores, change_text
from phasebake.runtime.base.pixels import RGB, PixelForm
from phasebake.runtime.base.sizes import format_size

from .output import print_table, print_wrapped

BREAKDOWN_COLUMNS = 6


def print_accuracy(report: AccuracyReport) -> None:
    headline = report.headline
    title = SCORES[headline][0]
    print(f"{report.task.capitalize()} on {report.count} {report.unit} ({report.layout} layout)\n")
    for backend in dict.fromkeys(row.backend for row in report.rows):
        rows = [row for row in report.rows if row.backend == backend]
        others = [score for score in rows[0].scores if score != headline]
        precisions = dict.fromkeys(row.precision for row in rows)
        sizes = dict.fromkeys(format_size(row.size) for row in rows if row.method == "phases")
        print_table(
            ["", title, "change [95% interval]", "latency", *(SCORES[score][0] for score in others)],
            (
                [
                    f"{row.name}, {row.precision}" if len(precisions) > 1 else row.name,
                    row.score_text(headline),
                    change_text(row.change, headline),
                    row.latency_text,
                    *map(row.score_text, others),
                ]
                for row in rows
            ),
            f"{' and '.join(sizes)} on {backend}, {' and '.join(precisions)} ({rows[0].where})",
        )
        for against in dict.fromkeys(row.against for row in rows if row.change_from_phases):
            compared = [row for row in rows if row.against == against]
            print_table(
                ["control", f"{title} against {against} [95% interval]"],
                ([row.name, change_text(row.change_from_phases, headline)] for row in compared),
            )
        graphs = [row for row in rows if row.method == "phases"]
        parts = dict.fromkeys(part for row in graphs for part in row.breakdown)
        for start in range(0, len(graphs) if parts else 0, BREAKDOWN_COLUMNS):
            own = graphs[start : start + BREAKDOWN_COLUMNS]
            print_table(
                [
                    "IoU by class" if headline == "miou" else f"{title} by sequence",
                    *(row.name for row in own),
                ],
                ([p, *(f"{r.breakdown[p]:.2f}" if p in r.breakdown else None for r in own)] for p in parts),
            )
    for line in _input_lines(report.rows):
        print_wrapped(line)
    if report.depth_aligned:
        print("This depth is relative: each map was given its best scale and shift before scoring.")
    for skip in report.skipped:
        print(f"Skipped {skip.what}: {skip.reason}")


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
