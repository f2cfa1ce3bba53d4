"""From files, folders and patterns to a list of files."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from phasebake.common.listing import IMAGE_SUFFIXES, why_passed_over
from phasebake.runtime.base.files import StrPath

from .results.records import is_result
from .video.files import VIDEO_SUFFIXES

_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


@dataclass
class Inputs:
    files: list[Path] = field(default_factory=list)
    """Each once, in order."""
    failures: dict[Path, str] = field(default_factory=dict)
    """The arguments that gave no file, each with a message."""
    passed_over: dict[Path, str] = field(default_factory=dict)
    """All else that the folders hold or the patterns match, each with its reason."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_inputs(arguments: Iterable[StrPath]) -> Inputs:
    inputs = Inputs()
    files: dict[Path, Path] = {}
    for argument in arguments:
        path = Path(os.path.expanduser(argument))  # noqa: PTH111 (Path.expanduser raises for "~name.jpg")
        try:
            reasons = _expand(path)
        except OSError as error:
            inputs.failures[path] = f"Cannot read {path}: {error.strerror}."
            continue
        if all(reasons.values()):
            inputs.failures[path] = (
                f"{path} holds no images or videos. For its subfolders, give '{path / '**' / '*'}'."
                if path.is_dir()
                else f"There is no file {path}, and no image or video matches it."
            )
        for file, reason in reasons.items():
            if reason:
                inputs.passed_over[file] = reason
            else:
                files.setdefault(file.parent.resolve() / file.name, file)
    inputs.files = list(files.values())
    entered = {folder for file in inputs.files for folder in (file, *file.parents)}
    inputs.passed_over = {path: reason for path, reason in inputs.passed_over.items() if path not in entered}
    return inputs


def _expand(path: Path) -> dict[Path, str | None]:
    if path.is_dir():
        found = path.iterdir()
    elif path.exists():  # before any pattern, since a name may hold [ or *
        return {path: None}
    else:
        found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (takes absolute patterns)
    return {
        file: "an earlier result" if is_result(file) else why_passed_over(file, _SUFFIXES)
        for file in sorted(found)
    }
