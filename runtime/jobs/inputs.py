"""From files, folders and patterns to a list of files."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from ..files import StrPath
from ..media.images import IMAGE_SUFFIXES, is_listed, list_files
from ..media.video import VIDEO_SUFFIXES
from .records import is_result

_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_inputs(arguments: Iterable[StrPath]) -> tuple[list[Path], dict[Path, str]]:
    """Each file once, in order; and the arguments that gave none, each with a message."""
    files: dict[Path, Path] = {}
    failures: dict[Path, str] = {}
    for argument in arguments:
        path = Path(os.path.expanduser(argument))  # noqa: PTH111 (Path.expanduser raises for "~name.jpg")
        try:
            found = _expand(path)
        except OSError as error:
            failures[path] = f"Cannot read {path}: {error.strerror}."
            continue
        if not found:
            failures[path] = (
                f"{path} holds no images or videos. For its subfolders, give '{path / '**' / '*'}'."
                if path.is_dir()
                else f"There is no file {path}, and no image or video matches it."
            )
        for file in found:
            files.setdefault(file.parent.resolve() / file.name, file)
    return list(files.values()), failures


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        found = list_files(path, _SUFFIXES)
    elif path.exists():  # before any pattern, since a name may hold [ or *
        return [path]
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (takes absolute patterns)
        found = sorted(match for match in matches if is_listed(match, _SUFFIXES))
    return [file for file in found if not is_result(file)]
