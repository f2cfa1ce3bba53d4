from pathlib import Path
from typing import Annotated

import typer

from phasebake.common.figures import check_figure_path
from phasebake.common.lists import read_numbers, split_list
from phasebake.evaluation.bench.files import check_csv_path, check_markdown_path, write_csv, write_markdown
from phasebake.evaluation.bench.frames import camera_for
from phasebake.evaluation.bench.plot import write_plot
from phasebake.evaluation.bench.run import DEFAULT_ROWS, ROW_NAMES, bench
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.base.sizes import parse_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError

from ..options import (
    BundlesArgument,
    CacheDirOption,
    DeviceOption,
    HostCodeOption,
    JsonOption,
    SourceOption,
    ThreadsOption,
    YuvOption,
)
from ..output import print_json, steps
from ..tables import print_benchmark


def command(
    bundles: BundlesArgument,
    frame: Annotated[
        str | None,
        typer.Option(metavar="HxW", help="Time whole frames of this size, split into in, model and out."),
    ] = None,
    input: Annotated[
        str | None,
        typer.Option(
            help="The frames' form: rgb, bgr, rgba, bgra, grey, nv12 or yuyv.",
            show_default="the bundle's own",
        ),
    ] = None,
    yuv: YuvOption = None,
    k: Annotated[str | None, typer.Option(help="Only these K, such as 1,4.")] = None,
    size: Annotated[str | None, typer.Option(help="Only these sizes.")] = None,
    rows: Annotated[str | None, typer.Option(help=f"Only these rows, among {', '.join(ROW_NAMES)}.")] = None,
    compile: Annotated[bool, typer.Option("--compile", help="Add a torch.compile row.")] = False,
    outputs: Annotated[
        str | None,
        typer.Option(help="Read only these outputs.", show_default="all; with --frame, any labels alone"),
    ] = None,
    rounds: Annotated[int, typer.Option(help="How many turns each row gets.")] = 9,
    baseline: Annotated[
        bool, typer.Option(help="If the bundle has no K=1, export one to compare with.")
    ] = True,
    csv: Annotated[Path | None, typer.Option(help="Also write this CSV file.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Also write this table for a report.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Also write this .png, .svg or .pdf.")] = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    cache_dir: CacheDirOption = None,
    allow_host_code: HostCodeOption = False,
    backbone: SourceOption = None,
    json: JsonOption = False,
) -> None:
    """Time eager PyTorch, ONNX Runtime, OpenVINO and TensorRT in turn, with each one's error."""
    opened = [Bundle(one, backbone) for one in bundles]
    if frame is None and (input, yuv) != (None, None):
        raise InputError("--input and --yuv describe the frames of --frame, so give that too.")
    camera = None if frame is None else camera_for(opened, parse_size(frame), input, yuv)
    ks = None if k is None else sorted(set(read_numbers("--k", k, int, "1,4")))
    csv, plot = csv and check_csv_path(csv), plot and check_figure_path("--plot", plot)
    markdown = markdown and check_markdown_path(markdown)
    files = [path.resolve() for path in (csv, markdown, plot) if path]
    if len(set(files)) < len(files):
        raise InputError("--csv, --markdown and --plot each need a file of their own.")
    with steps() as progress:
        results = bench(
            *opened,
            rows=[*(DEFAULT_ROWS if rows is None else split_list(rows)), *["compiled"] * compile],
            ks=ks,
            sizes=None if size is None else list(dict.fromkeys(map(parse_size, split_list(size)))),
            outputs=None if outputs is None else list(dict.fromkeys(split_list(outputs))),
            camera=camera,
            rounds=rounds,
            baseline=baseline and k is None,
            placement=Placement.of(device, cache_dir, allow_host_code, threads),
            progress=progress,
        )
    if json:
        print_json(results.model_dump(mode="json"))
    else:
        print_benchmark(results)
    if csv:
        write_csv(results, csv)
    if markdown:
        write_markdown(results, markdown)
    if plot and results.rows:
        write_plot(results, plot)
    raise typer.Exit(0 if results.passed else 1)
