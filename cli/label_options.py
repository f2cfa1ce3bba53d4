"""Arguments that `eval` and the training commands share."""

from typing import Annotated

import typer

DepthScaleOption = Annotated[
    float | None, typer.Option(help="The depth maps' units to the metre.", show_default="1000; 1 for floats")
]
HeadRangeOption = Annotated[
    str | None, typer.Option(help="MIN,MAX in metres.", show_default="that of the labels")
]
TrainingDeviceOption = Annotated[
    str | None, typer.Option(help="cpu, or a GPU such as cuda:1.", show_default="a GPU if there is one")
]
SeedOption = Annotated[int, typer.Option(help="Of all that is random in training.")]
