"""The folder that a search keeps its steps in, so that it goes on from where it was stopped."""

import shutil
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from phasebake.runtime.errors import InputError


@contextmanager
def work_folder(parent: Path, keep: bool) -> Generator[Path]:
    """The steps have a folder of their own inside `parent`, so that removing them takes nothing else."""
    if parent.exists() and not parent.is_dir():
        raise InputError(f"{parent} is a file, and `tune` keeps its work there. Give another --work-dir.")
    folder = parent / "phasebake-tune"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another `tune` is at work in {parent}, and each would slow the other.") from error
    with lock:
        yield folder
    if not keep:
        shutil.rmtree(folder)
        if not any(parent.iterdir()):
            parent.rmdir()
