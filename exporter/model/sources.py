"""Make a DenseModel from what the user names, or from a bundle's record of its source."""

import copy
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TypeGuard

from torch import nn

from phasebake.runtime.base.files import StrPath
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import DepthAverage, Source
from phasebake.runtime.errors import InputError

from ..checkpoints.hub import Repository, split_settings
from ..checkpoints.preprocessing import Normalisation
from ..checkpoints.provenance import known_places
from ..families.registry import Named, find_checkpoint, is_backbone, load_backbone, resolve
from ..method.variant import Variant
from . import dpt, eomt
from .dense import DenseModel
from .headed import HeadedBackbone
from .heads.head import Descriptors
from .heads.reader import load_head
from .own_module import wrap_module

# Models that bring their head. Each declares MODEL_TYPES, CLASSES, read_dense_model and as_dense_model.
WHOLE_MODELS = (dpt, eomt)


def is_own_module(source: Repository | nn.Module) -> TypeGuard[nn.Module]:
    """Whether it is none of those that `load_model` takes."""
    if isinstance(source, Repository | DenseModel):
        return False
    return not (is_backbone(source) or _whole_kind(source))


def is_whole_model(source: Repository | nn.Module) -> bool:
    """Whether it brings a head of its own, where a backbone is given one."""
    if isinstance(source, DenseModel):
        return type(source) is not HeadedBackbone
    return is_own_module(source) or _whole_kind(source) is not None


def _whole_kind(source: Repository | nn.Module) -> ModuleType | None:
    if isinstance(source, nn.Module):
        return next((kind for kind in WHOLE_MODELS if type(source).__name__ in kind.CLASSES), None)
    return next((kind for kind in WHOLE_MODELS if source.config.get("model_type") in kind.MODEL_TYPES), None)


def load_model(
    backbone: Named,
    head: StrPath | None = None,
    *,
    depth_range: tuple[float, float] | None = None,
    depth_average: DepthAverage | None = None,
    normalisation: Normalisation | None = None,
) -> DenseModel:
    """`normalisation` is for a loaded model."""
    check_head_file(head)
    source = resolve(backbone)
    if isinstance(source, DenseModel):
        return source
    if head is None and (kind := _whole_kind(source)):
        if isinstance(source, nn.Module):
            return kind.as_dense_model(copy.deepcopy(source).cpu().float(), None, depth_range, normalisation)
        return kind.as_dense_model(kind.read_dense_model(source), source, depth_range)
    loaded = load_backbone(source, normalisation)
    if head is None:
        return HeadedBackbone(loaded, Descriptors(loaded.width, loaded.depth))
    return HeadedBackbone(loaded, load_head(Path(head).expanduser(), loaded, depth_range, depth_average))


def check_head_file(head: StrPath | None) -> None:
    if head is not None and not Path(head).expanduser().is_file():
        raise InputError(f"There is no head file {head}.")


def model_of(bundle: Bundle, depth_average: DepthAverage | None = None) -> DenseModel:
    """The bundle's PyTorch model, with the uniform mean. `depth_average` overrides the bundle's own."""
    if bundle.backbone is not None:
        return _model_from(resolve(bundle.backbone), bundle, depth_average)
    source = bundle.manifest.model.source
    failures = []
    for place in _places_of(source):
        try:
            return _model_from(find_checkpoint(place, source.revision), bundle, depth_average)
        except InputError as error:
            failures.append(error)
    raise failures[0]


def _model_from(
    source: Repository | nn.Module, bundle: Bundle, depth_average: DepthAverage | None
) -> DenseModel:
    info = bundle.manifest.model
    depth, then = info.depth, Normalisation(info.mean, info.std)
    if is_own_module(source):
        canvases = [Variant.of_graph(bundle, graph).canvas for graph in bundle.manifest.graphs]
        model = wrap_module(source, info.patch_size, canvases, info.task, *then, info.class_names)
    else:
        head = bundle.file(bundle.manifest.head) if bundle.manifest.head else None
        model = load_model(
            source,
            head,
            depth_range=depth.range if depth else None,
            depth_average=depth_average or (depth.average if depth and head else None),
            normalisation=then if isinstance(source, nn.Module) else None,
        )
    found, now = model.info.source, Normalisation(model.info.mean, model.info.std)
    if found.weights_sha256 != info.source.weights_sha256:
        raise InputError(
            f"The weights in {found.location} have changed since this bundle was exported."
            if bundle.backbone is None
            else f"The weights of {found.location} are not those that this bundle was exported from."
        )
    if not now.is_like(then):
        raise InputError(
            f"{found.location} normalises with {now}, and this bundle with {then}. "
            "Export it again, and fit its head again if it has one."
        )
    return model


def _places_of(source: Source) -> Sequence[StrPath]:
    """A bundle names weights, and never code to run."""
    if source.origin == "module":
        raise InputError(
            f"This bundle was exported from an nn.Module ({source.location}), and cannot load it alone. "
            "Give it again: --backbone FILE.py:FUNCTION"
        )
    known = known_places(source)
    if source.origin == "hub":  # its name is whole, but for an adapter whose base is a folder
        return [*known, source.location]
    paths = dict.fromkeys(map(Path, [*known, source.location]))
    if there := [path for path in paths if Path(split_settings(path)[0]).exists()]:
        return there
    raise InputError(
        f"This bundle was exported from {source.location}, which was not found on this machine. "
        "Name a copy with --backbone."
    )
