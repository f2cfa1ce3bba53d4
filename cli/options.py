"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from phasebake.runtime.backends.registry import AUTO, BACKENDS
from phasebake.runtime.base.pixels import YUV_CODINGS
from phasebake.runtime.bundle.precisions import PRECISIONS
from phasebake.runtime.errors import spell_choices

BACKEND_CHOICES = f"{spell_choices([AUTO, *BACKENDS])}."
PRECISION_CHOICES = f"{spell_choices(PRECISIONS)}."

BundleArgument = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder that `export` wrote.")]
BundlesArgument = Annotated[
    list[Path], typer.Argument(metavar="BUNDLE...", help="One, or several to compare.")
]
KOption = Annotated[
    int | None,
    typer.Option(help="How many phases: one of the bundle's K.", show_default="4, or else its largest"),
]
OneSizeOption = Annotated[
    str | None, typer.Option(help="One of the bundle's sizes.", show_default="its first")
]
ReplaceOption = Annotated[
    bool, typer.Option("--force", help="Replace the files that phasebake wrote earlier.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
BackendOption = Annotated[str, typer.Option(help=BACKEND_CHOICES)]
DeviceOption = Annotated[str | None, typer.Option(help="cpu, or a GPU such as cuda:1.")]
CacheDirOption = Annotated[
    Path | None, typer.Option(help="A folder for engines and compiled models, outside the bundle.")
]
ThreadsOption = Annotated[
    int | None, typer.Option(help="How many CPU threads to use.", show_default="one for each core")
]
HostCodeOption = Annotated[
    bool, typer.Option("--allow-host-code", help="Load version-compatible engines, which hold native code.")
]
ImagesOption = Annotated[
    Path, typer.Option(help="A folder of images, or the root of a data set that holds its labels too.")
]
LabelsOption = Annotated[
    Path | None,
    typer.Option(
        help="A folder of masks, depth maps, or YOLO or LabelMe files; or a COCO JSON file.",
        show_default="for segmentation, those beside the images",
    ),
]
LayoutOption = Annotated[
    str, typer.Option(help="auto, folder, coco, yolo, labelme, voc, cityscapes or ade20k.")
]
IgnoreIndexOption = Annotated[
    int | None, typer.Option(help="The label of void pixels.", show_default="the head's own, and 255")
]
ClassesOption = Annotated[
    Path | None,
    typer.Option(help="A text file with a class a line: its name, and any number or colour. Or a data.yaml."),
]
BitDepthOption = Annotated[
    int | None,
    typer.Option(help="How many bits your 16-bit images use, such as 12. A head and a bundle remember it."),
]
YuvOption = Annotated[
    str | None,
    typer.Option(
        metavar="CODING", help=f"The matrix and range of nv12 and yuyv: {spell_choices(YUV_CODINGS)}."
    ),
]
GpuOption = Annotated[
    str | None, typer.Option(help="Build with TensorRT-RTX for these GPUs, such as sm86,sm89.")
]
BackboneOption = Annotated[
    str,
    typer.Option(
        help="dinov2 or dinov3 (with -base or -large), a hub id, a folder, one of Meta's .pth files, or "
        "FILE.py:FUNCTION."
    ),
]
SourceOption = Annotated[
    str | None,
    typer.Option(help="The bundle's model, given again: FILE.py:FUNCTION, or where its checkpoint is now."),
]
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
