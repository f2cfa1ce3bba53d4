"""Read a head from phasebake's file or from one of Meta's checkpoints, and check that it fits."""

import pickle
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...runtime.errors import InputError
from ..backbones.backbone import Backbone
from ..vit import Taps
from .head import Head
from .segmentation import BATCH_NORM_PARTS, SegmentationHead
from .storage import HeadRecord, read_safetensors

# (convolution, BatchNorm) in DINOv2's and DINOv3's checkpoints
_DINOV2_SEGMENTATION = ("decode_head.conv_seg", "decode_head.bn")
_DINOV3_SEGMENTATION = ("segmentation_model.1.conv", "segmentation_model.1.batchnorm_layer")
# Meta's checkpoints hold NumPy scalars beside the weights. These build values and run no code.
_NUMPY_SCALAR = np.float64().__reduce__()[0]
_HARMLESS = [
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    (_NUMPY_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
]

HeadFile = tuple[HeadRecord | None, dict[str, Tensor]]


def read_head_file(path: Path) -> HeadFile:
    if not path.is_file():
        raise InputError(f"There is no head file {path}.")
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # its JSON header follows an 8-byte length
        if is_safetensors:
            return read_safetensors(path)
        with torch.serialization.safe_globals(_HARMLESS):
            content = torch.load(path, map_location="cpu", weights_only=True)
        state = content.get("state_dict") or content.get("model") or content
        return None, {name: value for name, value in state.items() if isinstance(value, Tensor)}
    except InputError:
        raise
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, or holds objects other than weights, and phasebake never runs a pickle. "
            "Save its state dict alone."
        ) from error
    except Exception as error:  # torch and safetensors raise many kinds for a damaged file
        raise InputError(f"{path} is not a readable head: {' '.join(str(error).split())[:200]}") from error


def load_head(path: Path, backbone: Backbone) -> Head:
    record, tensors = read_head_file(path)
    try:
        head = _own_head(record, tensors) if record else _meta_head(path, tensors, backbone)
    except KeyError as error:
        raise InputError(f"The head {path} is incomplete: it lacks {error}.") from error
    width, layers = head.weight.shape[1], head.taps.layers
    if width != backbone.width * len(layers) or not all(0 <= layer < backbone.depth for layer in layers):
        raise InputError(
            f"The head {path} takes {width} features, but {backbone.source.location} gives "
            f"{backbone.width} a layer, in {backbone.depth} layers. Use the backbone that it was trained on."
        )
    if head.bias.shape != (head.channels,) or (
        head.batch_norm is not None and head.batch_norm.shape != (4, width)
    ):
        raise InputError(f"The head {path} is damaged: its tensors' shapes do not agree.")
    return head


def _own_head(record: HeadRecord, tensors: dict[str, Tensor]) -> SegmentationHead:
    taps = Taps(record.layers, record.normed)
    return SegmentationHead(
        tensors["weight"], tensors["bias"], tensors.get("batch_norm"), taps, record.class_names
    )


def _meta_head(path: Path, tensors: dict[str, Tensor], backbone: Backbone) -> SegmentationHead:
    for conv, norm in (_DINOV2_SEGMENTATION, _DINOV3_SEGMENTATION):
        if f"{conv}.weight" not in tensors:
            continue
        weight = tensors[f"{conv}.weight"]
        has_norm = any(name.startswith(f"{norm}.") for name in tensors)
        batch_norm = (
            torch.stack([tensors[f"{norm}.{part}"] for part in BATCH_NORM_PARTS]) if has_norm else None
        )
        count = 4 if weight.shape[1] == 4 * backbone.width else 1
        taps = Taps(tuple(range(backbone.depth - count, backbone.depth)))
        return SegmentationHead(weight, tensors[f"{conv}.bias"], batch_norm, taps)
    raise InputError(
        f"{path} is not a linear head: it has neither {_DINOV2_SEGMENTATION[0]}.weight nor "
        f"{_DINOV3_SEGMENTATION[0]}.weight. Its tensors include: {', '.join(list(tensors)[:3]) or 'none'}."
    )
