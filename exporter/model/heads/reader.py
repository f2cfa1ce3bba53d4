"""Read a head from phasebake's file or from one of Meta's checkpoints, and check that it fits."""

from pathlib import Path

from torch import Tensor

from phasebake.runtime.bundle.manifest import DepthAverage, class_count
from phasebake.runtime.errors import InputError

from ...checkpoints.library_errors import failing_as
from ...checkpoints.preprocessing import Normalisation
from ...checkpoints.tensor_file import copy_checked, is_safetensors, read_pickled_tensors
from ...families.backbone import Backbone
from ...vit.layers import Taps
from .decoder import DecoderHead
from .decoder_layers import DecoderLayers
from .depth import DepthHead
from .head_file import DECODER_PREFIX, FORMAT_WITH_DECODER, HeadRecord, read_safetensors
from .linear import LinearHead
from .meta import read_meta_head
from .segmentation import SegmentationHead


def _read(path: Path) -> tuple[HeadRecord | None, dict[str, Tensor]]:
    with failing_as(f"{path} is not a readable head"):
        if is_safetensors(path):
            return read_safetensors(path)
        content = read_pickled_tensors(path)
        state = content.get("state_dict") or content.get("model") or content
        return None, {name: value for name, value in state.items() if isinstance(value, Tensor)}


def load_head(
    path: Path,
    backbone: Backbone,
    depth_range: tuple[float, float] | None = None,
    depth_average: DepthAverage | None = None,
) -> LinearHead | DecoderHead:
    record, tensors = _read(path)
    try:
        if record is None:
            record, tensors = read_meta_head(path, tensors, backbone)
        weight, bias, batch_norm = tensors["weight"], tensors["bias"], tensors.get("batch_norm")
    except KeyError as error:
        raise InputError(f"The head {path} is incomplete: it lacks {error}.") from error
    _check_tensors(path, record, weight, bias, batch_norm)
    _check_backbone(path, record, weight.shape[1], backbone)
    taps = Taps(record.layers, record.normed)
    # The weights are the same, and a head file may name them by a path, which no bundle may hold.
    trained_on = record.backbone and record.backbone.model_copy(update={"location": backbone.source.location})
    if record.task == "segmentation":
        linear = SegmentationHead(
            weight, bias, batch_norm, taps, record.class_names, trained_on, record.labelling
        )
        has_decoder = record.format_version == FORMAT_WITH_DECODER
        return _with_decoder(path, linear, tensors) if has_decoder else linear
    return DepthHead(
        weight,
        bias,
        batch_norm,
        taps,
        _depth_range(path, record.depth_range, depth_range),
        class_token=record.class_token,
        upsample=record.upsample,
        average=depth_average,
        trained_on=trained_on,
    )


def _with_decoder(path: Path, linear: SegmentationHead, tensors: dict[str, Tensor]) -> DecoderHead:
    layers = DecoderLayers(linear.weight.shape[1], linear.channels)
    given = {name: tensor for name, tensor in tensors.items() if name.startswith(DECODER_PREFIX)}
    copy_checked(path, given, layers.state_dict(prefix=DECODER_PREFIX))
    return DecoderHead(linear, layers)


def _check_tensors(
    path: Path, record: HeadRecord, weight: Tensor, bias: Tensor, batch_norm: Tensor | None
) -> None:
    classes = class_count(len(weight))
    if (
        weight.ndim != 2
        or bias.shape != weight.shape[:1]
        or (batch_norm is not None and batch_norm.shape != (4, weight.shape[1]))
        or (record.class_names is not None and len(record.class_names) not in (len(weight), classes))
    ):
        raise InputError(f"The head {path} is damaged: its tensors' shapes do not agree.")
    if not all(tensor.isfinite().all() for tensor in (weight, bias, batch_norm) if tensor is not None):
        raise InputError(f"The head {path} is damaged: it holds NaN or infinity.")
    if record.task == "depth" and len(weight) < 2:
        raise InputError(f"The head {path} regresses depth directly; only heads with depth bins are read.")


def _check_backbone(path: Path, record: HeadRecord, width: int, backbone: Backbone) -> None:
    source, trained_on = backbone.source, record.backbone
    if trained_on and trained_on.weights_sha256 != source.weights_sha256:
        raise InputError(
            f"The head {path} was fitted on {trained_on.location}, and the weights of {source.location} "
            "are different. Use that backbone, or run `phasebake fit` on this one."
        )
    if trained_on and trained_on.mean and trained_on.std:
        then, now = Normalisation(trained_on.mean, trained_on.std), Normalisation(backbone.mean, backbone.std)
        if not then.is_like(now):
            raise InputError(
                f"The head {path} was fitted with {then}, and {source.location} normalises with {now}. "
                "Give the backbone the same preprocessing, or run `phasebake fit` again."
            )
    if record.class_token and not backbone.prefix:
        raise InputError(f"The head {path} reads the class token, and {source.location} has none.")
    given = backbone.width * len(record.layers) * (2 if record.class_token else 1)
    if width != given or not all(0 <= layer < backbone.depth for layer in record.layers):
        raise InputError(
            f"The head {path} takes {width} features, but {source.location} gives "
            f"{backbone.width} a layer, in {backbone.depth} layers. Use the backbone that it was trained on."
        )


def _depth_range(
    path: Path, stored: tuple[float, float] | None, given: tuple[float, float] | None
) -> tuple[float, float]:
    if stored and given and stored != given:
        raise InputError(
            f"The head {path} was made for {stored[0]:g} to {stored[1]:g} m, and another range would "
            "rescale its depths. Leave --depth-range out."
        )
    if chosen := stored or given:
        return chosen
    raise InputError(
        f"The depth head {path} does not record the range that it was trained for. "
        "Give --depth-range: 0.001,10 for Meta's NYU heads, 0.001,80 for the KITTI ones."
    )
