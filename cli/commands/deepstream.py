from pathlib import Path
from typing import Annotated

import typer

from phasebake.engines.serving.deepstream import CONFIG_NAME, describe, write_deepstream
from phasebake.engines.serving.nvinfer_model import parsed_classes
from phasebake.engines.serving.single_file import choose_graph
from phasebake.engines.targets import resolve_targets
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError
from phasebake.runtime.machine.libraries import STANDARD

from ..options import BundleArgument, CacheDirOption, KOption, OneSizeOption, ReplaceOption
from ..output import say, steps


def command(
    bundle: BundleArgument,
    out: Annotated[Path, typer.Option(help="The folder for the model, its config and its labels.")],
    k: KOption = None,
    size: OneSizeOption = None,
    build: Annotated[
        bool, typer.Option("--build", help="Build the engine on this GPU, with standard TensorRT.")
    ] = False,
    engine: Annotated[
        str | None, typer.Option(help="The file name of the bundle's engine to use, if it has several.")
    ] = None,
    cache_dir: CacheDirOption = None,
    force: ReplaceOption = False,
) -> None:
    """Write a model, a config and labels for DeepStream's nvinfer."""
    if build and engine:
        raise InputError("Give either --build or --engine, not both.")
    opened, out = Bundle(bundle), out.expanduser()
    graph = choose_graph(opened, k, size)
    target = resolve_targets(STANDARD.name, precision=graph.precision)[0] if build else None
    with steps() as progress:
        served = write_deepstream(
            opened,
            graph,
            out,
            force,
            build_for=target,
            engine_name=engine,
            cache_dir=cache_dir and cache_dir.expanduser(),
            progress=progress,
        )
    form = "segmentation metadata" if served.classes else "raw tensor metadata"
    print(f"Wrote {out / CONFIG_NAME} for {graph.label}. nvinfer will attach its results as {form}.")
    if served.engine:
        say(f"The engine is for {describe(served.engine)}, which DeepStream must have too.")
    if parsed_classes(opened, graph) and not served.classes:
        say("The bundle's engine gives logits. For segmentation metadata, add --build --force.")
    say("This follows DeepStream's source, and has not been run in DeepStream.")
