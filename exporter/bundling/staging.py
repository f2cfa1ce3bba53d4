"""Build a bundle beside its destination, and move it there only when it is whole."""

import secrets
import shutil
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from ...runtime.bundle.engine_store import is_engine_file
from ...runtime.bundle.folder import read_manifest
from ...runtime.bundle.manifest import MANIFEST_NAME
from ...runtime.errors import BundleError, InputError

_FILE_MANAGER_LITTER = (".DS_Store", "Thumbs.db")


def check_destination(out: Path) -> None:
    """Only an empty folder, or one that holds a bundle and nothing else, may be replaced."""
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"--out {out} is a file. Name a new folder.")
    try:
        own = {MANIFEST_NAME, *read_manifest(out).files}
    except BundleError:
        own = set()
    for path in out.rglob("*"):
        name = path.relative_to(out)
        replaceable = (
            path.name in _FILE_MANAGER_LITTER or name.as_posix() in own or (own and is_engine_file(name))
        )
        if not replaceable and (path.is_symlink() or not path.is_dir()):
            raise InputError(
                f"--out {out} holds other files, such as {name}, and exporting replaces the whole folder. "
                "Name a new folder, or move those files."
            )
    if out.is_mount() or Path.cwd().is_relative_to(out):
        raise InputError(
            f"--out {out} is in use as the current folder or a mount point. Name a folder inside it."
        )


@contextmanager
def staged(out: Path) -> Generator[Path]:
    token = secrets.token_hex(4)
    staging, earlier = (out.with_name(f".{out.name}.{role}-{token}") for role in ("partial", "earlier"))
    try:
        staging.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write to {out.parent}: {error.strerror}.") from error
    try:
        yield staging
        check_destination(out)  # files may have arrived during a long export
        if out.exists():
            out.rename(earlier)
        staging.rename(out)
    finally:
        if earlier.exists() and not out.exists():
            earlier.rename(out)
        shutil.rmtree(staging, ignore_errors=True)
        shutil.rmtree(earlier, ignore_errors=True)
