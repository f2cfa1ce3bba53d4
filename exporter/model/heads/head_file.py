"""phasebake's own head file: safetensors, with a versioned record in its metadata."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field
from safetensors.torch import save
from torch import Tensor

from phasebake.runtime.bundle.manifest import BitDepth, Labelling, Record

from ...checkpoints.tensor_file import read_with_record

METADATA_KEY = "phasebake-head"
FORMAT_WITH_BIT_DEPTH, FORMAT_WITH_DECODER = 2, 3
"""A head is written in the first format that holds it."""
DECODER_PREFIX = "decoder."


class TrainedOn(Record):
    """The backbone that a head was fitted on, and how its pixels were read."""

    location: str
    weights_sha256: str
    mean: tuple[float, float, float] | None = None
    std: tuple[float, float, float] | None = None
    bit_depth: BitDepth | None = None


class HeadRecord(Record):
    format_version: Literal[1, 2, 3] = 1
    task: Literal["segmentation", "depth"]
    backbone: TrainedOn | None = None
    layers: Annotated[tuple[int, ...], Field(min_length=1)]
    normed: bool
    class_token: bool = False
    class_names: tuple[str, ...] | None = None
    labelling: Labelling | None = None
    depth_range: tuple[float, float] | None = None
    upsample: Annotated[int, Field(ge=1, le=16)] = 1


def head_to_bytes(record: HeadRecord, tensors: dict[str, Tensor]) -> bytes:
    # A head with nothing to remember keeps its bytes, and so its checksum.
    unused: dict[str, Any] = {} if record.labelling else {"labelling": True}
    if record.backbone and record.backbone.bit_depth:
        record = record.model_copy(update={"format_version": FORMAT_WITH_BIT_DEPTH})
    else:
        unused["backbone"] = {"bit_depth"}
    if any(name.startswith(DECODER_PREFIX) for name in tensors):
        record = record.model_copy(update={"format_version": FORMAT_WITH_DECODER})
    text = record.model_dump_json(exclude=unused)
    return save({name: t.contiguous() for name, t in tensors.items()}, {METADATA_KEY: text})


def read_safetensors(path: Path) -> tuple[HeadRecord | None, dict[str, Tensor]]:
    text, tensors = read_with_record(path, METADATA_KEY, "head", FORMAT_WITH_DECODER)
    return None if text is None else HeadRecord.model_validate_json(text), tensors
