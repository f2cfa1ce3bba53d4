"""Files and folders that last as long as a run. What a killed run leaves, a later one clears.

Each is locked while its owner lives. Unlike a process id, a lock means the same in every container.
"""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

_NAME = re.compile(r"(\.partial|phasebake-scratch)-[0-9a-f]{16}(\.\w+)?")


@contextmanager
def scratch_path(
    parent: Path, suffix: str = "", *, folder: bool = False, prefix: str = ".partial"
) -> Generator[Path]:
    """A new, empty file or folder, which is removed unless the block moves it away."""
    while True:
        path = parent / f"{prefix}-{secrets.token_hex(8)}{suffix}"
        path.mkdir() if folder else path.touch(exist_ok=False)
        with locked(path, wait=True):
            if not path.exists():  # another run took it for a leftover before it was locked
                continue
            try:
                yield path
            finally:
                _remove(path)
            return


def clear_leftovers(parent: Path) -> None:
    with suppress(OSError):
        for path in [path for path in parent.iterdir() if _NAME.fullmatch(path.name)]:
            with locked(path, wait=False) as abandoned:
                if abandoned:
                    _remove(path)


@contextmanager
def locked(path: Path, wait: bool) -> Generator[bool]:
    """False where another run holds the lock, or where the file system has no locks."""
    descriptor, held = None, False
    try:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                fcntl.flock(descriptor, fcntl.LOCK_SH if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = True
        yield held
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()
