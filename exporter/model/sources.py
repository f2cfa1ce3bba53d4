"""Make a DenseModel from what the user names, or from a bundle's record of its source."""

import copy
from pathlib import Path
from typing import get_args

import numpy as np
from torch import nn

from ...runtime.bundle import Bundle
from ...runtime.bundle.manifest import DepthAverage, ModelInfo, Task
from ...runtime.errors import InputError
from ...runtime.files import StrPath
from ...runtime.sizes import Size
from ..checkpoints.hub import Repository
from ..checkpoints.preprocessing import IMAGENET, Rgb
from ..checkpoints.provenance import describe_source
from ..families.registry import family_of, find_checkpoint, load_backbone
from . import dpt
from .dense import DenseModel
from .headed import HeadedBackbone
from .heads.head import Descriptors
from .heads.reader import load_head
from .wrapped import WrappedModule


def is_known_model(module: nn.Module) -> bool:
    """Whether `load_model` takes a module: a bare backbone of some family, or a DPT or Depth Anything."""
    return family_of(module) is not None or type(module).__name__ in dpt.CLASSES


def load_model(
    backbone: StrPath | Repository | nn.Module,
    head: StrPath | None = None,
    *,
    depth_range: tuple[float, float] | None = None,
    depth_average: DepthAverage | None = None,
) -> DenseModel:
    if head is not None and not Path(head).expanduser().is_file():
        raise InputError(f"There is no head file {head}.")
    if depth_average not in (None, *get_args(DepthAverage)):
        raise InputError(f"--depth-average must be depth or logits; got {depth_average!r}.")
    if isinstance(backbone, nn.Module):
        source, whole = copy.deepcopy(backbone).cpu().float(), type(backbone).__name__ in dpt.CLASSES
    else:
        source = find_checkpoint(backbone)
        whole = source.config.get("model_type") in dpt.MODEL_TYPES
    if whole:
        if head is not None or depth_average == "logits":
            raise InputError(
                "DPT and Depth Anything bring their own head, which has no depth bins: "
                "they take neither --head nor --depth-average logits."
            )
        if isinstance(source, nn.Module):
            return dpt.as_dense_model(source, None, depth_range)
        return dpt.as_dense_model(dpt.read_dense_model(source), source, depth_range)

    if head is None and (depth_range or depth_average):
        raise InputError("--depth-range and --depth-average need a depth head.")
    loaded = load_backbone(source)
    if head is None:
        return HeadedBackbone(loaded, Descriptors(loaded.width, loaded.depth))
    return HeadedBackbone(loaded, load_head(Path(head).expanduser(), loaded, depth_range, depth_average))


def wrap_module(
    module: nn.Module, patch_size: int, canvas: Size, task: Task | None, mean: Rgb | None, std: Rgb | None
) -> DenseModel:
    if task not in (None, "segmentation", "depth", "descriptors", "dense"):
        raise InputError(f"The task must be segmentation, depth, descriptors or dense; got {task!r}.")
    info = ModelInfo(
        source=describe_source(module, None, "torch", None),
        task=task or "dense",
        patch_size=patch_size,
        mean=mean or IMAGENET.mean,
        std=std or IMAGENET.std,
    )
    return WrappedModule(module, info, canvas)


def model_of(bundle: Bundle, depth_average: DepthAverage | None = None) -> DenseModel:
    """The bundle's PyTorch model, with the uniform mean. `depth_average` overrides the bundle's own."""
    info = bundle.manifest.model
    source, depth = info.source, info.depth
    if source.origin == "module":
        raise InputError(
            f"This bundle was exported from an nn.Module ({source.location}), which cannot be loaded again."
        )
    where = Path(source.location) if source.origin == "folder" else source.location
    if isinstance(where, Path) and not where.is_dir():
        raise InputError(f"This bundle was exported from {where}, which is not on this machine.")
    head = bundle.file(bundle.manifest.head) if bundle.manifest.head else None
    average = depth_average or (depth.average if depth and head else None)
    metres = depth.range if depth else None
    model = load_model(
        find_checkpoint(where, source.revision), head, depth_range=metres, depth_average=average
    )
    if model.info.source.weights_sha256 != source.weights_sha256:
        raise InputError(f"The weights in {source.location} have changed since this bundle was exported.")
    if not np.allclose([model.info.mean, model.info.std], [info.mean, info.std], rtol=1e-3):
        raise InputError(
            f"{source.location} normalises with mean {model.info.mean} and deviation {model.info.std}, "
            f"and this bundle with {info.mean} and {info.std}. "
            "Export it again, and fit its head again if it has one."
        )
    return model
