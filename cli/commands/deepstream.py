from pathlib import Path
from typing import Annotated

import typer

from ...engines.deepstream import parsed_classes, write_deepstream
from ...engines.single_file import choose_graph
from ...runtime.bundle import Bundle
from ..options import BundleArgument, KOption, OneSizeOption
from ..output import say


def command(
    bundle: BundleArgument,
    out: Annotated[Path, typer.Option(help="The folder for the model, its config and its labels.")],
    k: KOption = None,
    size: OneSizeOption = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a config written earlier.")] = False,
) -> None:
    """Write a model, a config and labels for DeepStream's nvinfer."""
    opened = Bundle(bundle)
    graph = choose_graph(opened, k, size)
    config = write_deepstream(opened, graph, out.expanduser(), force)
    form = "segmentation metadata" if parsed_classes(opened, graph) else "raw tensor metadata"
    print(f"Wrote {config} for {graph.label}. nvinfer will attach its results as {form}.")
    say("This follows DeepStream's source, and has not been run in DeepStream.")
