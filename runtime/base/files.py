"""Atomic writes, digests, and the per-user cache."""

import hashlib
from collections.abc import Generator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import platformdirs

from .scratch import scratch_path

StrPath = str | PathLike[str]


@contextmanager
def atomic_path(path: Path) -> Generator[Path]:
    """Yield a hidden path with the same suffix, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming_failures(path), scratch_path(path.parent, path.suffix) as partial:
        yield partial
        partial.replace(path)


@contextmanager
def naming_failures(path: Path) -> Generator[None]:
    """A failed write names no file, or else a hidden one. Name the one that the user knows."""
    try:
        yield
    except OSError as error:
        if error.errno and Path(error.filename or ".partial").name.startswith(".partial"):
            error.filename, error.filename2 = str(path), None
        raise


def write_atomic(path: Path, content: bytes | memoryview | str) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def digest_of(*parts: object) -> str:
    """SHA-256 of the parts as text, joined by newlines."""
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()


def user_cache() -> Path:
    return platformdirs.user_cache_path("phasebake")
