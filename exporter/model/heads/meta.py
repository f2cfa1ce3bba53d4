"""The layouts of Meta's linear heads. Their files hold weights alone, so the rest follows from the shapes."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from phasebake.runtime.errors import InputError

from ...checkpoints.unused import OWN_MODULE, is_matrix
from ...families.backbone import Backbone
from ...families.meta import META
from ...families.meta_file import plain_names
from .head_file import HeadRecord
from .linear import BATCH_NORM_PARTS

logger = logging.getLogger("phasebake")

_STEM = "patch_embed.proj.weight"


@dataclass(frozen=True)
class MetaLayout:
    task: Literal["segmentation", "depth"]
    conv: str
    norm: str
    class_token: tuple[bool, ...] = (False,)
    """The settings that Meta's code allows."""
    spread: bool = True
    """Whether four layers are spread over the backbone, or are its last four."""
    normed: bool = True
    upsample: int = 1


LAYOUTS = (
    # DINOv2
    MetaLayout("segmentation", "decode_head.conv_seg", "decode_head.bn", spread=False),
    MetaLayout("depth", "decode_head.conv_depth", "decode_head.bn", (True,), normed=False, upsample=4),
    # DINOv3
    MetaLayout("segmentation", "segmentation_model.1.conv", "segmentation_model.1.batchnorm_layer"),
    MetaLayout("depth", "conv_depth", "batchnorm_layer", (False, True)),
)


def read_meta_head(
    path: Path, state: dict[str, Tensor], backbone: Backbone
) -> tuple[HeadRecord, dict[str, Tensor]]:
    """The record and tensors that phasebake's own file would hold."""
    state = plain_names(state)
    layout = next((layout for layout in LAYOUTS if f"{layout.conv}.weight" in state), None)
    if layout is None:
        known = ", ".join(f"{layout.conv}.weight" for layout in LAYOUTS)
        raise InputError(
            f"{path} is not a linear head: it has none of {known}. "
            f"Its tensors include: {', '.join(list(state)[:3]) or 'none'}."
        )
    _check_is_linear(path, state, layout)
    _check_the_rest(path, state, layout, backbone)
    tensors = {"weight": state[f"{layout.conv}.weight"].flatten(1), "bias": state[f"{layout.conv}.bias"]}
    if any(name.startswith(f"{layout.norm}.") for name in state):
        parts = [state[f"{layout.norm}.{part}"] for part in BATCH_NORM_PARTS]
        if len({part.shape for part in parts}) > 1:
            raise InputError(f"The head {path} is damaged: its tensors' shapes do not agree.")
        tensors["batch_norm"] = torch.stack(parts)

    readings = [(count, token) for count in (1, 4) for token in layout.class_token]
    width = tensors["weight"].shape[1]
    # With no reading of the right width, the first goes on to be refused with the widths named.
    count, token = next((r for r in readings if r[0] * (1 + r[1]) * backbone.width == width), readings[0])
    record = HeadRecord(
        task=layout.task,
        layers=_layers(count, layout.spread, backbone.depth),
        normed=layout.normed,
        class_token=token,
        upsample=layout.upsample,
    )
    if count * (1 + token) * backbone.width == width and backbone.family.library is not META:
        logger.warning(
            "%s is laid out as Meta's heads are, and %s is run by %s. If Meta's code trained the head, give "
            "Meta's .pth file as the backbone: each library treats positions in its own way, which can "
            "change about 2%% of the labels.",
            *(path, backbone.source.location, backbone.source.library),
        )
    return record, tensors


def _check_is_linear(path: Path, state: dict[str, Tensor], layout: MetaLayout) -> None:
    """Meta's DPT heads end in a convolution of the same name, after layers that would go unread."""
    parent = layout.conv.rpartition(".")[0]
    own = (f"{layout.conv}.", f"{layout.norm}.")
    others = [name for name in state if name.startswith(parent) and not name.startswith(own)]
    if others or state[f"{layout.conv}.weight"].shape[2:] != (1, 1):
        found = f"it also holds {others[0]}" if others else f"{layout.conv} is not a 1x1 convolution"
        raise InputError(f"{path} is not a linear head: {found}.")


def _check_the_rest(path: Path, state: dict[str, Tensor], layout: MetaLayout, backbone: Backbone) -> None:
    """A whole model's checkpoint may also hold a neck, or a backbone that was trained with the head."""
    inside = tuple(name.removesuffix(_STEM) for name in state if name.endswith(_STEM))
    known = (f"{layout.conv}.", f"{layout.norm}.", "auxiliary_head.", *inside)
    if others := [name for name, t in state.items() if is_matrix(t) and not name.startswith(known)]:
        raise InputError(f"{path} is not a linear head: it also holds {others[0]}. {OWN_MODULE}")
    if not inside:
        return
    # By their first columns, since libraries name the matrices differently, and pack some together.
    own = torch.cat([t[:, 0] for t in backbone.model.parameters() if t.ndim == 2]).cpu()
    for name, tensor in state.items():
        in_block = name.startswith(inside) and ".blocks." in f".{name}" and tensor.ndim == 2
        if in_block and not torch.isin(tensor[:, 0].float(), own.to(tensor.dtype).float()).all():
            raise InputError(
                f"{path} holds the backbone that its head was trained on, and {backbone.source.location} "
                f"has another {name}. Give this file as both: --backbone {path} --head {path}"
            )


def _layers(count: int, spread: bool, depth: int) -> tuple[int, ...]:
    if count == 1 or not spread:
        return tuple(range(depth - count, depth))
    # Meta trained its ViT-L heads on block 4 where even spacing gives 5.
    return (4, 11, 17, 23) if depth == 24 else tuple(quarter * (depth // 4) - 1 for quarter in (1, 2, 3, 4))
