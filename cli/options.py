"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from ..runtime.backends.registry import AUTO, BACKENDS
from ..runtime.bundle.precisions import PRECISIONS
from ..runtime.lists import spell_choices

BACKEND_CHOICES = f"{spell_choices([AUTO, *BACKENDS])}."
PRECISION_CHOICES = f"{spell_choices(PRECISIONS)}."

BundleArgument = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder that `export` wrote.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
BackendOption = Annotated[str, typer.Option(help=BACKEND_CHOICES)]
DeviceOption = Annotated[str | None, typer.Option(help="cpu, or a GPU such as cuda:1.")]
CacheDirOption = Annotated[
    Path | None, typer.Option(help="A folder for engines and compiled models, outside the bundle.")
]
ThreadsOption = Annotated[int | None, typer.Option(help="On a CPU.", show_default="one for each core")]
HostCodeOption = Annotated[
    bool, typer.Option("--allow-host-code", help="Load version-compatible engines, which hold native code.")
]
ClassesOption = Annotated[
    Path | None, typer.Option(help="A text file with a class a line: its name, and any number or colour.")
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
