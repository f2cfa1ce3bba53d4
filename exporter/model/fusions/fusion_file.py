"""The fusion file: safetensors, with a versioned record of what it was trained for."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt
from safetensors.torch import save
from torch import Tensor

from phasebake.runtime.base.files import digest_of
from phasebake.runtime.bundle.manifest import Phase, Record
from phasebake.runtime.errors import InputError

from ...checkpoints.library_errors import failing_as
from ...checkpoints.tensor_file import read_with_record, tensor_digest
from ..heads.head import Head

METADATA_KEY = "phasebake-fusion"
FORMAT_VERSION = 1
MAX_KERNEL = 15


class FusionSettings(Record):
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
    settings: FusionSettings = FusionSettings()
    training: dict[str, int | float | str] = Field(default_factory=dict)
    """For people: nothing reads it."""


def head_digest(head: Head) -> str:
    """Of the values, so that Meta's checkpoint and a bundle's copy of it are the same head."""
    # Fusion files store it, so the spelling of each part is part of their format.
    values = sorted(map(tensor_digest, head.state_dict().values()))
    return digest_of(head.task, head.taps.layers, head.taps.normed, head.depth and head.depth.range, *values)


def fusion_to_bytes(record: FusionRecord, tensors: dict[str, Tensor]) -> bytes:
    stored = {name: tensor.detach().float().cpu().contiguous() for name, tensor in tensors.items()}
    return save(stored, {METADATA_KEY: record.model_dump_json()})


def read_fusion(path: Path) -> tuple[FusionRecord, dict[str, Tensor]]:
    with failing_as(f"{path} is not a readable fusion file"):
        text, tensors = read_with_record(path, METADATA_KEY, "fusion file", FORMAT_VERSION)
        if text is None:
            raise InputError(f"{path} is not a fusion file. `phasebake fit-fusion` writes one.")
        return FusionRecord.model_validate_json(text), tensors
