from pathlib import Path
from typing import Annotated

import typer

from phasebake.engines.serving.polygraphy_data import write_polygraphy_data
from phasebake.runtime.bundle import Bundle

from ..options import BundleArgument, KOption, OneSizeOption
from ..output import say


def command(
    bundle: BundleArgument,
    out: Annotated[Path, typer.Option(help="The folder for inputs.json and outputs.json.")],
    k: KOption = None,
    size: OneSizeOption = None,
) -> None:
    """Write reference inputs and outputs for `polygraphy run`, and print that command."""
    opened = Bundle(bundle)
    polygraphy = write_polygraphy_data(opened, *opened.k_and_size(k, size), out.expanduser())
    say("To compare TensorRT with them, run (for TensorRT-RTX, with POLYGRAPHY_USE_TENSORRT_RTX=1):")
    print(polygraphy)
