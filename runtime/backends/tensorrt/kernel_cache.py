"""TensorRT-RTX compiles an engine's kernels when it starts, unless it is handed those of an earlier start."""

from pathlib import Path
from typing import Any

from ...files import digest_of
from ..compiled_cache import KEY_LENGTH, find_compiled, store_compiled


class KernelCache:
    """Make the context from `config`, and keep this until the context is gone."""

    def __init__(self, engine: Any, folder: Path, identity: str) -> None:
        self._folder, self._key = folder, digest_of(identity)[:KEY_LENGTH]
        self.config = engine.create_runtime_config()
        self._cache = self.config.create_runtime_cache()
        self._stored = find_compiled(folder, self._key)
        self._was_read = bool(self._stored and self._cache.deserialize(self._stored.read_bytes()))
        self.config.set_runtime_cache(self._cache)

    def store(self) -> None:
        """After the first run, which may compile more."""
        if not self._was_read and (content := self._cache.serialize()) is not None:
            store_compiled(self._folder, self._key, memoryview(content))
