"""What a command may write over."""

from collections.abc import Callable
from pathlib import Path

from phasebake.runtime.base.scratch import clear_leftovers
from phasebake.runtime.errors import InputError


def check_replaceable(flag: str, path: Path, kind: str, is_kind: Callable[[Path], bool]) -> None:
    """A command replaces only an empty file, or one of the kind that it writes."""
    if path.is_dir():
        raise InputError(f"{flag} must be a file, and {path} is a folder.")
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_kind(path))):
        raise InputError(f"{flag} would replace {path}, which is not {kind}. Give another name.")
    clear_leftovers(path.parent)


def first_bytes(path: Path, count: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(count)
