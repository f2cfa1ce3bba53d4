"""What a backend compiles when it loads a graph, kept between runs as KEY-SHA256.blob.

OpenVINO's own cache would do, but it tells models apart without their weights, trusts a damaged file, and
grows without end.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from ..base.files import file_sha256, write_atomic
from ..base.scratch import clear_leftovers

KEY_LENGTH = 32
MOST_BYTES = 4 << 30


def find_compiled(folder: Path, key: str) -> Path | None:
    with suppress(OSError):
        for path in folder.glob(f"{key}-*.blob"):
            if path.stem == f"{key}-{file_sha256(path)}":
                with suppress(OSError):  # the folder may be read-only
                    path.touch()
                return path
            path.unlink()
    return None


def store_compiled(folder: Path, key: str, content: memoryview) -> None:
    """Then drop the models that were used longest ago. With nowhere to write, each load compiles."""
    clear_leftovers(folder)
    with suppress(OSError):
        for refused in folder.glob(f"{key}-*.blob"):
            refused.unlink()
        write_atomic(folder / f"{key}-{hashlib.sha256(content).hexdigest()}.blob", content)
        newest, *others = sorted(
            folder.glob(f"{'?' * KEY_LENGTH}-{'?' * 64}.blob"), key=lambda path: -path.stat().st_mtime_ns
        )
        total = newest.stat().st_size
        for path in others:
            total += path.stat().st_size
            if total > MOST_BYTES:
                path.unlink()
