"""A file that can be read after each step of its writing, whatever stops the next."""

import io
from contextlib import suppress
from pathlib import Path


class GrowingFile:
    """Writes wait in memory until `commit`, which creates the file if need be.

    A step's new bytes go first, in one call, and are taken back if they do not all fit. Only then are
    earlier bytes changed, so a header never speaks of what is not there.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, 0
        self._file: io.FileIO | None = None
        self._position, self._tail = 0, io.BytesIO()
        self._changes: list[tuple[int, bytes]] = []

    def write(self, content: bytes | memoryview) -> int:
        view = memoryview(content).cast("B")
        earlier = max(0, min(len(view), self.size - self._position))
        if earlier:
            self._changes.append((self._position, bytes(view[:earlier])))
        self._tail.seek(max(0, self._position - self.size))
        self._tail.write(view[earlier:])
        self._position += len(view)
        return len(view)

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        end = self.size + len(self._tail.getbuffer())
        self._position = position + (0, self._position, end)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def commit(self) -> None:
        """After a failure the file is closed, as the last whole step left it."""
        file = self._file = self._file or io.FileIO(self.path, "x")
        tail, changes = self._tail.getbuffer(), self._changes
        self._tail, self._changes = io.BytesIO(), []
        try:
            _write_at(file, self.size, tail)
            self.size += len(tail)
            for position, content in changes:
                _write_at(file, position, memoryview(content))
        except BaseException:
            with suppress(OSError), file:
                file.truncate(self.size)
            if not self.size:
                self.path.unlink(missing_ok=True)
            raise

    @property
    def has_failed(self) -> bool:
        return self._file is not None and self._file.closed

    def close(self) -> None:
        if self._file:
            self._file.close()


def _write_at(file: io.FileIO, position: int, content: memoryview) -> None:
    file.seek(position)
    while content:
        content = content[file.write(content) :]
