"""What a command may write over."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from phasebake.runtime.base.scratch import clear_leftovers
from phasebake.runtime.bundle.engine_store import ENGINE_FOLDER
from phasebake.runtime.bundle.manifest import FORMAT, FORMAT_VERSION, MANIFEST_NAME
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


def files_of_bundle(root: Path) -> set[str]:
    """What a folder's manifest lists, even a damaged bundle's. Nothing if the folder is no bundle."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        fields = json.loads((root / MANIFEST_NAME).read_bytes())
        if fields["format"] == FORMAT and fields["format_version"] <= FORMAT_VERSION:
            return {MANIFEST_NAME, *fields["files"]}
    return set()


def is_engine_file(name: Path) -> bool:
    """Whether a path inside a bundle is one that a build writes."""
    is_ours = re.fullmatch(r"(k\d+-|timing-|\.partial-).*\.(plan|json|cache|lock)", name.name)
    return name.parent == Path(ENGINE_FOLDER) and bool(is_ours)
