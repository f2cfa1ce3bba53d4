import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from phasebake.runtime.base.extras import require_exporter

from .. import output
from ..options import (
    BackboneOption,
    BitDepthOption,
    ClassesOption,
    DepthScaleOption,
    HeadRangeOption,
    IgnoreIndexOption,
    ImagesOption,
    LabelsOption,
    LayoutOption,
    SeedOption,
    TrainingDeviceOption,
)


def command(
    backbone: BackboneOption,
    task: Annotated[str, typer.Option(help="segmentation or depth.")],
    images: ImagesOption,
    out: Annotated[Path, typer.Option(help="The head to write, such as head.safetensors.")],
    labels: LabelsOption = None,
    kind: Annotated[
        str | None,
        typer.Option(help="decoder or linear.", show_default="decoder; linear for depth or --refine"),
    ] = None,
    ignore_index: IgnoreIndexOption = None,
    classes: ClassesOption = None,
    layout: LayoutOption = "auto",
    bit_depth: BitDepthOption = None,
    depth_range: HeadRangeOption = None,
    depth_scale: DepthScaleOption = None,
    size: Annotated[
        str | None,
        typer.Option(
            help="Scale images to fit the HEIGHTxWIDTH that you will export.", show_default="their own"
        ),
    ] = None,
    layers: Annotated[
        int | None,
        typer.Option(help="Read this many of the last blocks.", show_default="four, spread out"),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="How long each stage trains.", show_default="by the count of images")
    ] = None,
    class_balance: Annotated[
        float | None, typer.Option(help="From 0 to 1: how much more rare classes weigh.", show_default="0.3")
    ] = None,
    iou_loss: Annotated[
        float | None, typer.Option(help="The weight of a soft IoU loss.", show_default="1; 3 in a decoder")
    ] = None,
    dropout: Annotated[
        float | None,
        typer.Option(
            help="The share of features hidden in each image.",
            show_default="0.2 to 0.3; 0 for depth",
        ),
    ] = None,
    refine: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Train a linear head for export --refine.")
    ] = None,
    scale: Annotated[float, typer.Option(help="The --scale that you will export.")] = 1.0,
    seed: SeedOption = 0,
    device: TrainingDeviceOption = None,
) -> None:
    """Train a segmentation or depth head on your labelled images."""
    settings: dict[str, Any] = dict(locals())
    require_exporter("Fitting a head")
    with output.steps() as progress:
        progress("Importing PyTorch")
        from phasebake.training import fit

        fitted = fit(**settings, progress=progress)
    span = fitted.depth_range
    content = f"depth from {span[0]:g} to {span[1]:g} m" if span else f"{fitted.classes} classes"
    print(
        f"Wrote {fitted.path}: a {fitted.kind} head for {content}, from {fitted.images} images "
        f"on {fitted.device} ({fitted.steps} steps, final loss {fitted.loss:.4f})."
    )
    if held := fitted.held_out:
        print(
            f"mIoU on {held.images} held-out image{'s' * (held.images > 1)}, before the head trained on all: "
            f"{held.decoder:.2f} with the decoder, and {held.linear:.2f} with a linear head."
        )
    arguments = ["--backbone", backbone, "--head", str(fitted.path), *(["--size", size] if size else [])]
    arguments += ["--refine", f"{refine:g}"] if refine else ["--k", "1,4"]
    arguments += ["--scale", f"{scale:g}"] if scale != 1 else []
    print(f"Next: phasebake export {shlex.join(arguments)}")
