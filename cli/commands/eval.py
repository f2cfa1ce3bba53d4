from pathlib import Path
from typing import Annotated

import typer

from phasebake.common.lists import read_numbers, split_list
from phasebake.runtime.base.sizes import parse_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError

from ..options import (
    BACKEND_CHOICES,
    BitDepthOption,
    CacheDirOption,
    ClassesOption,
    DepthScaleOption,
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
from ..output import print_json, say, steps


def command(
    bundles: Annotated[list[Path], typer.Argument(metavar="BUNDLE...", help="One, or several to compare.")],
    images: ImagesOption,
    labels: LabelsOption = None,
    ignore_index: IgnoreIndexOption = None,
    classes: ClassesOption = None,
    layout: LayoutOption = "auto",
    bit_depth: BitDepthOption = None,
    depth_scale: DepthScaleOption = None,
    depth_range: Annotated[
        str | None, typer.Option(help="Score only true depths in MIN,MAX metres.", show_default="all")
    ] = None,
    controls: Annotated[
        bool,
        typer.Option("--controls", help="Add other uses of the time: shifts, a larger image, refinement."),
    ] = False,
    k: Annotated[
        str | None, typer.Option(help="How many phases, such as 2,4.", show_default="all in the bundle")
    ] = None,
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
    no_labels: Annotated[
        bool, typer.Option("--no-labels", help="Measure flicker alone, and pass over any labels.")
    ] = False,
    no_flicker: Annotated[
        bool, typer.Option("--no-flicker", help="Score the labels alone, which saves three runs an image.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the main score against latency, such as eval.png.")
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
    """Find which bundle and K to take, by flicker, latency and, if your images have labels, accuracy."""
    from phasebake.common.figures import check_figure_path
    from phasebake.evaluation.accuracy.evaluate import CONTROLS, evaluate
    from phasebake.evaluation.accuracy.label_options import LabelOptions
    from phasebake.evaluation.accuracy.subjects import subjects_of
    from phasebake.runtime.backends.placement import Placement

    from ..eval_summary import print_accuracy

    opened = [Bundle(one, backbone, bit_depth) for one in bundles]
    plot = plot and check_figure_path("--plot", plot)
    sizes = [] if size is None else [parse_size(item) for item in split_list(size) or [size]]
    ks = read_numbers("--k", k or "", int, "2,4")
    if k is not None and not ks:
        raise InputError(f"--k takes numbers between commas, such as 2,4; got {k!r}.")
    metres = read_numbers("--depth-range", depth_range or "", float, "0.001,10")
    if depth_range is not None and not (len(metres) == 2 and 0 <= metres[0] < metres[1]):
        raise InputError(f"{depth_range!r} is not a depth range. Write MIN,MAX in metres, such as 0.001,10.")
    with steps() as progress:
        progress("Checking the data")
        given = LabelOptions(images, labels, ignore_index, classes, layout, depth_scale)
        span = (metres[0], metres[1]) if metres else None
        report = evaluate(
            subjects_of(opened, given, span, ks, sizes, labelled=not no_labels, flicker=not no_flicker),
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
        print_accuracy(report)
    if plot:
        from phasebake.evaluation.accuracy.latency_plot import plot_accuracy

        plot_accuracy(report, plot)
        say(f"Wrote {plot}")
