"""Read Meta's DINOv2 and DINOv3 files. The tensors and the user's settings tell the architecture."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import Tensor

from phasebake.runtime.errors import InputError

from ..checkpoints.hub import Repository
from ..checkpoints.tensor_file import read_tensors
from ..checkpoints.unused import OWN_MODULE, is_matrix, report_unused
from .meta_vit import MetaSettings, MetaVit
from .state_dict import StateDict

# DINOv2's four architectures. Its tensors would be the same with any number of heads.
_HEADS_BY_WIDTH = {384: 6, 768: 12, 1024: 16, 1536: 24}
_FOR_TRAINING = ("mask_token", "local_cls_norm.")
# DINO's first version, MAE and timm use the same names for other arithmetic, and each lacks one of these.
_MARKS = ("patch_embed.proj.weight", "mask_token", "blocks.0.ls1.gamma")
# What training saves beside the model that it makes.
_OF_TRAINING = re.compile(
    r"(^|[._])(student|gram_teacher|ema|dino_head|ibot_head|loss|criterion|optim[a-z]*)[._]"
)
_DEPTH_ANYTHING_SIZES = {768: "Base", 1024: "Large"}


def read_meta_file(repository: Repository) -> MetaVit:
    assert repository.file
    saved = plain_names(read_tensors(repository.file))
    prefix = _backbone_prefix(saved, repository.location)
    tensors = {name.removeprefix(prefix): tensor for name, tensor in saved.items() if name.startswith(prefix)}
    model = meta_vit_of(tensors, _settings(tensors, repository))
    beside = {name: tensor for name, tensor in saved.items() if not name.startswith(prefix)}
    _report_beside(model, repository.location, beside, prefix)
    return model


def _may_be_head(name: str, tensor: Tensor, prefix: str) -> bool:
    """What it shares with the backbone's name says nothing: the backbone may be the student's."""
    apart = ".".join(part for part in name.split(".") if part not in prefix.split("."))
    return is_matrix(tensor) and not _OF_TRAINING.search(apart)


def _report_beside(model: MetaVit, location: str, beside: Mapping[str, Tensor], prefix: str) -> None:
    """By parts, as deep in the names as the backbone is."""
    parts = {name: ".".join(name.split(".")[: prefix.count(".")]) for name in beside}
    heads = {parts[name] for name, tensor in beside.items() if _may_be_head(name, tensor, prefix)}
    way_out = OWN_MODULE
    if any("depth_head" in name.split(".") for name in beside):
        size = _DEPTH_ANYTHING_SIZES.get(model.embed.out_channels, "Small")
        way_out = (
            "If it is Depth Anything, give its transformers checkpoint, such as --backbone "
            f"depth-anything/Depth-Anything-V2-{size}-hf; the metric models have theirs too. {OWN_MODULE}"
        )
    elif any(name.endswith(("conv_seg.weight", "conv_depth.weight")) for name in beside):
        way_out = f"If that is a linear head, give this file as --head too. {OWN_MODULE}"
    report_unused(model, location, set(parts.values()), heads.__contains__, way_out)


def meta_vit_of(tensors: Mapping[str, Tensor], settings: MetaSettings) -> MetaVit:
    state = StateDict({name: tensor.float() for name, tensor in tensors.items()})
    # Of Meta's published models, only the satellite ones and their 7B twin have this norm.
    settings = replace(settings, may_be_satellite=state.has("local_cls_norm.weight"))
    state.drop(*_FOR_TRAINING)
    model = MetaVit(state, settings)
    state.check_empty()
    return model


def plain_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Training wraps modules, and puts the blocks in chunks, within which each keeps its own number."""
    wrappers = r"\b(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
    names = (re.sub(r"\bblocks\.\d+\.(?=\d)", "blocks.", re.sub(wrappers, "", name)) for name in tensors)
    return dict(zip(names, tensors.values(), strict=True))


def _backbone_prefix(tensors: dict[str, Tensor], location: str) -> str:
    prefixes = [name.removesuffix(_MARKS[0]) for name in tensors if name.endswith(_MARKS[0])]
    prefixes = [prefix for prefix in prefixes if all(prefix + mark in tensors for mark in _MARKS)]
    if not prefixes:
        raise InputError(
            f"{location} is not one of Meta's DINOv2 or DINOv3 ViTs, which have {', '.join(_MARKS)}. It has: "
            f"{', '.join(list(tensors)[:3]) or 'no tensors'}. For another model, give the folder with its "
            "config.json, or FILE.py:FUNCTION."
        )
    teachers = [prefix for prefix in prefixes if "teacher" in prefix.split(".")]
    if len(teachers or prefixes) > 1:
        raise InputError(
            f"{location} holds several backbones, under {' and '.join(prefixes)} Save one alone."
        )
    return (teachers or prefixes)[0]


def _settings(tensors: Mapping[str, Tensor], repository: Repository) -> MetaSettings:
    """The defaults are those of the models that Meta published."""
    location, given, width = repository.location, repository.settings, len(tensors[_MARKS[0]])

    def number(name: str, usual: Any, kind: type, allowed: Callable[[Any], bool]) -> Any:
        with suppress(ValueError):
            if allowed(value := kind(given.get(name, usual))):
                return value
        raise InputError(
            f"{name}={given.get(name, usual)} does not suit {location}: see docs/reference/models.md."
        )

    if (periods := tensors.get("rope_embed.periods")) is not None:
        repository.check_settings("eps", "mean", "std")
        settings = MetaSettings(width // (4 * len(periods)), eps=1e-5)
    else:
        repository.check_settings("heads", "offset", "antialias", "eps", "mean", "std")
        if "heads" not in given and width not in _HEADS_BY_WIDTH:
            raise InputError(
                f"{location} is {width} wide, which none of Meta's models is, and its tensors do not tell "
                f"the number of heads. Give it: --backbone {location}:heads=N"
            )
        registers = "register_tokens" in tensors
        settings = MetaSettings(
            heads=number("heads", _HEADS_BY_WIDTH.get(width), int, lambda n: n > 0 and width % n == 0),
            eps=1e-6,
            offset=number("offset", 0.0 if registers else 0.1, float, lambda x: 0 <= x < 1),
            antialias=bool(number("antialias", registers, int, lambda n: n in (0, 1))),
        )
    return replace(settings, eps=number("eps", settings.eps, float, lambda x: 0 < x < 1))
