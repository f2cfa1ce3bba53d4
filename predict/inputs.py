"""From files, folders and patterns to a list of files."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from phasebake.common.listing import IMAGE_SUFFIXES, why_passed_over

from .report import PredictionReport
from .results.records import is_result
from .video.files import VIDEO_SUFFIXES

_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_inputs(arguments: Iterable[str], report: PredictionReport) -> list[Path]:
    """Each file once, in order. The report gains the arguments that give none, and what is passed over."""
    files: dict[Path, Path] = {}
    for argument in arguments:
        path = Path(os.path.expanduser(argument))  # noqa: PTH111 (Path.expanduser raises for "~name.jpg")
        try:
            reasons = _expand(path)
        except OSError as error:
            report.failed[path] = f"Cannot read {path}: {error.strerror}."
            continue
        if all(reasons.values()):
            report.failed[path] = (
                f"{path} holds no images or videos. For its subfolders, give '{path / '**' / '*'}'."
                if path.is_dir()
                else f"There is no file {path}, and no image or video matches it."
            )
        for file, reason in reasons.items():
            if reason:
                report.passed_over[file] = reason
            else:
                files.setdefault(file.parent.resolve() / file.name, file)
    entered = {folder for file in files.values() for folder in (file, *file.parents)}
    report.passed_over = {path: reason for path, reason in report.passed_over.items() if path not in entered}
    return list(files.values())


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
