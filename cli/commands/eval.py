from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from phasebake.runtime.base.lists import read_numbers, split_list
from phasebake.runtime.base.sizes import format_size, parse_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError

from ..options import (
    BACKEND_CHOICES,
    BitDepthOption,
    CacheDirOption,
    ClassesOption,
    DeviceOption,
    HostCodeOption,
    IgnoreIndexOption,
    ImagesOption,
    JsonOption,
    LabelsOption,
    LayoutOption,
    SourceOption,
    ThreadsOption,
)
from ..output import print_json, print_table, say, steps

if TYPE_CHECKING:
    from phasebake.evaluation.accuracy.report import AccuracyReport

BREAKDOWN_COLUMNS = 6


def command(
    bundles: Annotated[list[Path], typer.Argument(metavar="BUNDLE...", help="One, or several to compare.")],
    images: ImagesOption,
    labels: LabelsOption = None,
    ignore_index: IgnoreIndexOption = None,
    classes: ClassesOption = None,
    layout: LayoutOption = "auto",
    bit_depth: BitDepthOption = None,
    depth_scale: Annotated[
        float | None,
        typer.Option(help="The depth maps' units to the metre.", show_default="1000; 1 for floats"),
    ] = None,
    depth_range: Annotated[
        str | None, typer.Option(help="Score only true depths in MIN,MAX metres.", show_default="all")
    ] = None,
    controls: Annotated[
        bool,
        typer.Option("--controls", help="Add other uses of the time: shifts, a larger image, refinement."),
    ] = False,
    k: Annotated[str | None, typer.Option(help="Such as 2,4.", show_default="all in the bundle")] = None,
    size: Annotated[
        str | None,
        typer.Option(help="HEIGHTxWIDTH, or several with commas.", show_default="nearest the first image's"),
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(help=BACKEND_CHOICES, show_default="all that run"),
    ] = None,
    precision: Annotated[
        str | None, typer.Option(help="fp16 on ort-cpu rounds as a GPU does.", show_default="the backend's")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw accuracy against latency, such as eval.png.")
    ] = None,
    work_dir: Annotated[
        Path | None, typer.Option(help="Keep scores here, so that a run resumes and repeats nothing.")
    ] = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    cache_dir: CacheDirOption = None,
    allow_host_code: HostCodeOption = False,
    backbone: SourceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score each bundle and K on your labelled data, with its change against K=1 and its latency."""
    from phasebake.common.figures import check_figure_path
    from phasebake.evaluation.accuracy.evaluate import CONTROLS, compare, make_scorer
    from phasebake.evaluation.accuracy.subjects import check_comparable, subjects_of
    from phasebake.runtime.backends.placement import Placement

    opened = [Bundle(one, backbone, bit_depth) for one in bundles]
    plot = plot and check_figure_path("--plot", plot)
    check_comparable(opened)
    sizes = [] if size is None else [parse_size(item) for item in split_list(size) or [size]]
    ks = read_numbers("--k", k or "", int, "2,4")
    if k is not None and not ks:
        raise InputError(f"--k takes numbers between commas, such as 2,4; got {k!r}.")
    metres = read_numbers("--depth-range", depth_range or "", float, "0.001,10")
    if depth_range is not None and not (len(metres) == 2 and 0 <= metres[0] < metres[1]):
        raise InputError(f"{depth_range!r} is not a depth range. Write MIN,MAX in metres, such as 0.001,10.")
    with steps() as progress:
        progress("Checking the data")
        scorer_for = partial(
            make_scorer,
            images=images,
            labels=labels,
            ignore_index=ignore_index,
            classes=classes,
            layout=layout,
            depth_scale=depth_scale,
            depth_range=(metres[0], metres[1]) if metres else None,
        )
        report = compare(
            subjects_of([(one, scorer_for(one)) for one in opened], ks, sizes),
            controls=CONTROLS if controls else (),
            backend=backend,
            precision=precision,
            placement=Placement.of(device, cache_dir, allow_host_code, threads),
            work_dir=work_dir and work_dir.expanduser(),
            progress=progress,
        )
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        _print_report(report)
    if plot:
        from phasebake.evaluation.accuracy.latency_plot import plot_accuracy

        plot_accuracy(report, plot)
        say(f"Wrote {plot}")


def _print_report(report: "AccuracyReport") -> None:
    from phasebake.evaluation.accuracy.report import SCORES, change_text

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
    if report.depth_aligned:
        print("This depth is relative: each map was given its best scale and shift before scoring.")
    for skip in report.skipped:
        print(f"Skipped {skip.what}: {skip.reason}")
