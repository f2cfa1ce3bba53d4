"""From a name or a file to a model with that fusion, refusing what does not fit."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from phasebake.runtime.base.files import StrPath
from phasebake.runtime.errors import InputError

from ...checkpoints.tensor_file import copy_checked
from ...method.variant import Variant, phase_set
from ..dense import DenseModel
from ..headed import HeadedBackbone
from .attention import LearnedReliability, PhaseAttention
from .base import Fusion
from .embedding_average import EmbeddingAverage
from .fusion_file import FusionSettings, head_digest, read_fusion
from .gated_residual import GatedResidual
from .lattice import Lattice
from .local_variance import LocalVariance
from .trained import TrainedFusion
from .tuning import TunedAttention, TunedSpatialAttention

logger = logging.getLogger("phasebake")

UNIFORM = "uniform"
UNTRAINED: dict[str, type[Fusion]] = {kind.fusion_name: kind for kind in (LocalVariance, EmbeddingAverage)}
TRAINED: dict[str, type[TrainedFusion]] = {
    kind.fusion_name: kind
    for kind in (
        Lattice,
        PhaseAttention,
        TunedAttention,
        TunedSpatialAttention,
        LearnedReliability,
        GatedResidual,
    )
}


def is_uniform(fusion: StrPath) -> bool:
    return str(fusion) == UNIFORM


def fusion_k(fusion: StrPath) -> int | None:
    """The K that a file was trained for. A fusion that is only named takes any."""
    path = _file_of(fusion)
    return None if path is None else len(read_fusion(path)[0].phases)


def apply_fusion(model: DenseModel, fusion: StrPath, variants: Sequence[Variant]) -> DenseModel:
    """`model` is left as it was."""
    if is_uniform(fusion):
        return model
    model = without_decoder(model)
    if path := _file_of(fusion):
        return _load(model, path, variants)
    kind = UNTRAINED[str(fusion)]
    return kind(_suited(model, kind))


def without_decoder(model: DenseModel) -> DenseModel:
    if not isinstance(model, HeadedBackbone) or not model.head.decodes:
        return model
    logger.warning(
        "A fusion works on a linear head, so this one uses the head's linear stage and leaves out its "
        "decoder. The decoder with no fusion is usually more accurate: compare the two with `eval`."
    )
    return HeadedBackbone(model.backbone, model.head.on_tokens)


def trained_kind(name: str, k: int) -> type[TrainedFusion]:
    if name == UNIFORM or name in UNTRAINED:
        raise InputError(f"{name} has nothing to train. Use `phasebake export --fusion {name}`.")
    if name not in TRAINED:
        raise InputError(f"The fusion must be one of {', '.join(TRAINED)}; got {name!r}.")
    if k not in TRAINED[name].ks:
        raise InputError(f"K for {name} must be among {', '.join(map(str, TRAINED[name].ks))}; got {k}.")
    return TRAINED[name]


def new_fusion(
    model: DenseModel, name: str, k: int, settings: FusionSettings, seed: int = 0
) -> TrainedFusion:
    """A fusion at its starting weights."""
    kind = trained_kind(name, k)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return kind(_suited(model, kind), phase_set(k, model.info.patch_size), settings).requires_grad_(False)


def _file_of(fusion: StrPath) -> Path | None:
    name, path = str(fusion), Path(fusion).expanduser()
    if name == UNIFORM or name in UNTRAINED:
        return None
    if path.is_file():
        return path
    if name in TRAINED:
        raise InputError(
            f"{name} must be trained first. Give the file that `phasebake fit-fusion --fusion {name}` writes."
        )
    raise InputError(f"The fusion {name!r} is neither a file nor one of: {', '.join([UNIFORM, *UNTRAINED])}.")


def _suited(model: DenseModel, kind: type[Fusion]) -> HeadedBackbone:
    if type(model) is not HeadedBackbone:
        raise InputError(f"{kind.fusion_name} needs a backbone with a linear head, not a whole model.")
    if model.info.task not in kind.tasks:
        raise InputError(
            f"{kind.fusion_name} needs a head for {' or '.join(kind.tasks)}; got {model.info.task}."
        )
    return model


def _load(model: DenseModel, path: Path, variants: Sequence[Variant]) -> TrainedFusion:
    record, tensors = read_fusion(path)
    if record.name not in TRAINED:
        raise InputError(
            f"{path} holds the fusion {record.name!r}, which is unknown here. Upgrade phasebake."
        )
    if model.info.source.weights_sha256 != record.backbone_sha256:
        raise InputError(
            f"{path} was trained for another backbone: {record.backbone}, with other weights than those in "
            f"{model.info.source.location}."
        )
    if head_digest(_suited(model, TRAINED[record.name]).head) != record.head_sha256:
        raise InputError(f"{path} was trained for another head. Give the --head that `fit-fusion` was given.")
    for variant in variants:
        if variant.phases != record.phases:
            raise InputError(f"{path} was trained for the phases {record.phases}, not {variant.phases}.")
    fusion = new_fusion(model, record.name, len(record.phases), record.settings)
    copy_checked(path, tensors, fusion.stored())
    # A fusion file may name the backbone by a path, which no bundle may hold.
    fusion.record = record.model_copy(update={"backbone": model.info.source.location})
    return fusion
