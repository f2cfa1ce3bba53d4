"""Names for work that is kept between runs. A key changes with the inputs, and with phasebake's own code."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel

_PACKAGES_THAT_COMPUTE = ("runtime", "data", "exporter", "evaluation", "training")


def key_of(*inputs: object) -> str:
    return hashlib.sha256(_code_digest() + json.dumps(_plain(inputs)).encode()).hexdigest()[:32]


def _plain(value: Any) -> Any:
    """For JSON, which refuses any type that is not known here."""
    if isinstance(value, BaseModel) or is_dataclass(value):
        return _plain(vars(value))
    if isinstance(value, Mapping | list | tuple | range):
        return [_plain(item) for item in (value.items() if isinstance(value, Mapping) else value)]
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


@cache
def _code_digest() -> bytes:
    specs = (find_spec(f"phasebake.{name}") for name in _PACKAGES_THAT_COMPUTE)  # none is imported
    folders = (Path(spec.origin).parent for spec in specs if spec and spec.origin)
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).digest()
