"""A command's working files."""

import errno
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from phasebake.runtime.base.scratch import clear_leftovers, scratch_path
from phasebake.runtime.errors import PhasebakeError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def temporary_folder(content: str) -> Generator[Path]:
    """A private folder under TMPDIR. `content` names what it is for, should the disk fill."""
    parent = Path(tempfile.gettempdir())
    clear_leftovers(parent)
    with scratch_path(parent, folder=True, prefix="phasebake-scratch") as folder:
        folder.chmod(0o700)
        try:
            yield folder
        except OSError as error:
            if error.errno not in _NO_ROOM or not Path(error.filename or "").is_relative_to(folder):
                raise
            raise PhasebakeError(
                f"{parent} has no room for {content}: {error.strerror}. Set TMPDIR to a folder that has."
            ) from error
