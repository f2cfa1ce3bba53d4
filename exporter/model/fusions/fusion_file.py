"""The fusion file: safetensors, with a versioned record of what it was trained for."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from phasebake.runtime.base.files import digest_of
from phasebake.runtime.bundle.manifest import Phase, Record
from phasebake.runtime.errors import InputError

from ..heads.head import Head

METADATA_KEY = "phasebake-fusion"
FORMAT_VERSION = 1
MAX_KERNEL = 15


class Settings(Record):
    """The choices that shape a fusion's tensors. Each is None where the fusion has no such choice."""

    kernel: Annotated[int, Field(ge=1, le=MAX_KERNEL)] | None = None
    train_head: bool | None = None
    tuned_blocks: PositiveInt | None = None


class FusionRecord(Record):
    format_version: Literal[1] = FORMAT_VERSION
    name: str
    phases: Annotated[tuple[Phase, ...], Field(min_length=1)]
    backbone: str
    backbone_sha256: str
    head_sha256: str
    settings: Settings = Settings()
    training: dict[str, int | float | str] = Field(default_factory=dict)
    """For people: nothing reads it."""


def tensor_digest(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.detach().float().cpu().contiguous().numpy().tobytes()).hexdigest()


def head_digest(head: Head) -> str:
    """Of the values, so that Meta's checkpoint and a bundle's copy of it are the same head."""
    values = sorted(map(tensor_digest, head.state_dict().values()))
    return digest_of(head.task, head.taps.layers, head.taps.normed, head.depth and head.depth.range, *values)


def fusion_to_bytes(record: FusionRecord, tensors: dict[str, Tensor]) -> bytes:
    stored = {name: tensor.detach().float().cpu().contiguous() for name, tensor in tensors.items()}
    return save(stored, {METADATA_KEY: record.model_dump_json()})


def read_fusion(path: Path) -> tuple[FusionRecord, dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            if text is None:
                raise InputError(f"{path} is not a fusion file. `phasebake fit-fusion` writes one.")
            if (version := json.loads(text)["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} is a newer fusion file (format {version}). Upgrade phasebake.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        return FusionRecord.model_validate_json(text), tensors
    except InputError:
        raise
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is not a readable fusion file: {cause}") from error
