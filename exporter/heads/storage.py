"""phasebake's own head file: safetensors, with a versioned record in its metadata."""

import json
from pathlib import Path
from typing import Literal

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from ...runtime.errors import InputError
from ...runtime.manifest import Record

METADATA_KEY = "phasebake-head"
FORMAT_VERSION = 1


class HeadRecord(Record):
    format_version: Literal[1] = FORMAT_VERSION
    task: Literal["segmentation"]
    layers: tuple[int, ...]
    normed: bool
    class_names: tuple[str, ...] | None = None


def head_to_bytes(record: HeadRecord, tensors: dict[str, Tensor]) -> bytes:
    return save(
        {name: t.contiguous() for name, t in tensors.items()}, {METADATA_KEY: record.model_dump_json()}
    )


def read_safetensors(path: Path) -> tuple[HeadRecord | None, dict[str, Tensor]]:
    with safe_open(path, "pt") as file:
        text = (file.metadata() or {}).get(METADATA_KEY)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    if text is None:
        return None, tensors
    if (version := json.loads(text)["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{path} is a newer head (format {version}). Upgrade phasebake.")
    return HeadRecord.model_validate_json(text), tensors
