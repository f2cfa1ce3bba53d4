from pathlib import Path
from typing import Annotated

import typer

from phasebake.engines.serving.single_file import choose_graph, write_single_file
from phasebake.runtime.base.pixels import RGB
from phasebake.runtime.bundle import Bundle

from ..options import BundleArgument, KOption, OneSizeOption


def command(
    bundle: BundleArgument,
    out: Annotated[Path, typer.Option(help="The .onnx file.")],
    k: KOption = None,
    size: OneSizeOption = None,
    precision: Annotated[
        str | None, typer.Option(help="fp32 or fp16, as it was exported.", show_default="the bundle's")
    ] = None,
) -> None:
    """Write one self-contained ONNX file, with standard operators only."""
    opened, out = Bundle(bundle), out.expanduser()
    graph = choose_graph(opened, k, size, precision)
    write_single_file(opened, graph, out)
    print(f"Wrote {out}: {graph.label}, {out.stat().st_size / 1e6:.1f} MB.")
    values = ", RGB from 0 to 255" if graph.form == RGB else ""
    print(f"It takes {graph.input_text}{values}, in batches of {graph.batch_text}.")
