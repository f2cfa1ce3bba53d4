"""Build a bundle beside its destination, and move it there only when it is whole."""

import shutil
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from phasebake.common.replacing import files_of_bundle, is_engine_file
from phasebake.runtime.base.scratch import clear_leftovers, scratch_path
from phasebake.runtime.errors import InputError

_FILE_MANAGER_LITTER = (".DS_Store", "Thumbs.db")


def check_destination(out: Path) -> None:
    """Only an empty folder, or one that holds a bundle and nothing else, may be replaced."""
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"--out {out} is a file. Name a new folder.")
    own = files_of_bundle(out)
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
    earlier = out.with_name(f".{out.name}.earlier-bundle")
    with ExitStack() as stack:
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            clear_leftovers(out.parent)
            _settle(earlier, out)
            staging = stack.enter_context(scratch_path(out.parent, folder=True))
        except OSError as error:
            raise InputError(f"Cannot write to {out.parent}: {error.strerror}.") from error
        yield staging
        check_destination(out)  # files may have arrived during a long export
        stack.callback(_settle, earlier, out)
        if out.exists():
            out.rename(earlier)
        staging.rename(out)


def _settle(earlier: Path, out: Path) -> None:
    """Put the earlier bundle back, unless a new one has taken its place."""
    if earlier.exists() and not out.exists():
        earlier.rename(out)
    shutil.rmtree(earlier, ignore_errors=True)
