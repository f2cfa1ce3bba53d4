from pathlib import Path
from typing import Annotated

import typer

from ...engines.polygraphy_data import write_polygraphy_data
from ...runtime.bundle import Bundle
from ...runtime.sizes import parse_size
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
    chosen_size = opened.sizes[0] if size is None else parse_size(size)
    polygraphy = write_polygraphy_data(opened, opened.default_k if k is None else k, chosen_size, out)
    say("To compare TensorRT with them, run (for TensorRT-RTX, with POLYGRAPHY_USE_TENSORRT_RTX=1):")
    print(polygraphy)
