"""What every layout gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from phasebake.runtime.errors import InputError

from ..shapes import Drawing

Split = Literal["train", "val"]


class NoLabels(InputError):
    """Nothing in `folder` labels its images. Labels that are there but faulty are another error."""

    def __init__(self, message: str, folder: Path) -> None:
        super().__init__(message)
        self.folder = folder


class Pair(NamedTuple):
    image: Path
    label: Path
    """The image itself, where having no label file is its label."""


@dataclass(frozen=True)
class Layout:
    name: str
    pairs: tuple[Pair, ...]
    class_values: tuple[int, ...] | None = None
    """Each class's value in the files, where the layout fixes them. Others up to the largest are void."""
    class_names: tuple[str, ...] | None = None
    """Of `class_values`, or of the shapes in the order that their files list them."""
    class_file: Path | None = None
    """One that came with the labels."""
    drawings: Mapping[Path, Drawing] = field(default_factory=dict)
    """By image, where the labels are shapes."""
