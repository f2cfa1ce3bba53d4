import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from phasebake.runtime.base.extras import require_exporter
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.bundle import DEFAULT_K

from .. import output
from ..options import (
    BackboneOption,
    BitDepthOption,
    ClassesOption,
    DepthScaleOption,
    IgnoreIndexOption,
    ImagesOption,
    LabelsOption,
    LayoutOption,
    SeedOption,
    TrainingDeviceOption,
)


def command(
    backbone: BackboneOption,
    head: Annotated[Path, typer.Option(help="A segmentation or depth head.")],
    fusion: Annotated[
        str,
        typer.Option(
            help="lattice, attention, tuned-attention, tuned-spatial, reliability or gated-residual."
        ),
    ],
    images: ImagesOption,
    out: Annotated[Path, typer.Option(help="The fusion to write, such as lattice.safetensors.")],
    labels: LabelsOption = None,
    k: Annotated[int, typer.Option(help="1, 2 or 4 for lattice; 2, 4, 8 or 16 for the others.")] = DEFAULT_K,
    ignore_index: IgnoreIndexOption = None,
    classes: ClassesOption = None,
    layout: LayoutOption = "auto",
    bit_depth: BitDepthOption = None,
    depth_range: Annotated[
        str | None, typer.Option(help="MIN,MAX in metres, for one of Meta's depth heads.")
    ] = None,
    depth_scale: DepthScaleOption = None,
    size: Annotated[
        str | None,
        typer.Option(help="The HEIGHTxWIDTH that you will export.", show_default="the images' median"),
    ] = None,
    kernel: Annotated[
        int | None, typer.Option(help="The side of lattice's filter.", show_default="5")
    ] = None,
    train_head: Annotated[
        bool | None,
        typer.Option(
            "--train-head/--freeze-head",
            help="Whether lattice trains the head too.",
            show_default="for segmentation",
        ),
    ] = None,
    tuned_blocks: Annotated[
        int | None, typer.Option(help="How many last blocks the tuned fusions train.", show_default="2")
    ] = None,
    boundary_loss: Annotated[
        float, typer.Option(help="The weight of the boundary-aware consistency loss, such as 1.")
    ] = 0.0,
    hold_out: Annotated[
        float, typer.Option(help="Keep this share of the images out of training, and score on them.")
    ] = 0.0,
    steps: Annotated[
        int | None, typer.Option(help="How long to train.", show_default="the fusion's own")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="Of the fusion's own weights.", show_default="the fusion's own")
    ] = None,
    class_balance: Annotated[
        float | None,
        typer.Option(
            help="From 0 (every pixel weighs the same) to 1 (every class does).",
            show_default="0.3 for lattice, else 0",
        ),
    ] = None,
    iou_loss: Annotated[
        float | None,
        typer.Option(
            help="The weight of the soft IoU loss, for segmentation.", show_default="1 for lattice, else 0"
        ),
    ] = None,
    dropout: Annotated[
        float | None,
        typer.Option(
            help="The share of features hidden from a segmentation head that lattice trains.",
            show_default="0.3",
        ),
    ] = None,
    seed: SeedOption = 0,
    device: TrainingDeviceOption = None,
    cache_dir: Annotated[
        Path | None, typer.Option(help="Keep the backbone's activations here, for later runs to reuse.")
    ] = None,
) -> None:
    """Train a fusion of the phases, for `export --fusion` to use in place of their mean."""
    settings: dict[str, Any] = dict(locals())
    require_exporter("Fitting a fusion")
    with output.steps() as progress:
        progress("Importing PyTorch")
        from phasebake.training import fit_fusion

        fitted = fit_fusion(**settings, progress=progress)
    print(
        f"Wrote {fitted.path}: {fitted.name} for K={fitted.k}, from {fitted.images} images "
        f"on {fitted.device} ({fitted.steps} steps, final loss {fitted.loss:.4f})."
    )
    if held := fitted.held_out:
        metric, style = ("mIoU", ".2f") if held.metric == "miou" else ("RMSE", ".4f")
        print(
            f"{metric} on {held.images} held-out images: {held.fused:{style}}; "
            f"with the uniform mean, {held.uniform:{style}}."
        )
    arguments = ["--backbone", backbone, "--head", str(head), "--fusion", str(fitted.path)]
    arguments += ["--size", format_size(fitted.size)]
    if depth_range:
        arguments += ["--depth-range", depth_range]
    print(f"Next: phasebake export {shlex.join(arguments)}")
