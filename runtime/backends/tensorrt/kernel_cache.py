"""TensorRT-RTX compiles an engine's kernels when it starts, unless it is handed those of an earlier start."""

from pathlib import Path
from typing import Any

from ...base.files import digest_of
from ..compiled_cache import KEY_LENGTH, find_compiled, store_compiled


class KernelCache:
    """Make the contexts from `config`, and keep this until they are gone."""

    def __init__(self, engine: Any, folder: Path, identity: str) -> None:
        self._folder, self._key = folder, digest_of(identity)[:KEY_LENGTH]
        self.config = engine.create_runtime_config()
        self._cache = self.config.create_runtime_cache()
        stored = find_compiled(folder, self._key)
        content = stored.read_bytes() if stored else b""
        self._stored_bytes = len(content) if content and self._cache.deserialize(content) else 0
        self.config.set_runtime_cache(self._cache)

    def store(self) -> None:
        """After a context's first run, which may compile more."""
        content = self._cache.serialize()
        if content is not None and (length := memoryview(content).nbytes) > self._stored_bytes:
            store_compiled(self._folder, self._key, memoryview(content))
            self._stored_bytes = length
