"""Atomic writes, digests, and the per-user cache."""

import hashlib
import secrets
from collections.abc import Generator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import platformdirs

StrPath = str | PathLike[str]


@contextmanager
def atomic_path(path: Path) -> Generator[Path]:
    """Yield a hidden path with the same suffix, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{secrets.token_hex(6)}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
