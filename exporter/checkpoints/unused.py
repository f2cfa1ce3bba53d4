"""Name the weights that a checkpoint holds and the result does not depend on, and lose no head among them."""

import logging
import re
from collections.abc import Callable, Collection, Iterable

from torch import Tensor, nn

from phasebake.runtime.errors import InputError

logger = logging.getLogger("phasebake")

_LAYERS_SHOWN = 12
_REFUSAL = "phasebake_dropped_head"
OWN_MODULE = "For the whole model's result, build it in a function and give --backbone FILE.py:FUNCTION."
# By the library's class that was saved: what it holds beside the ViT, none of which gives a map.
_NOT_DENSE = {
    "": r"pooler\.|text_model\.|(text|visual)_projection\.|logit_(scale|bias)|vision_model\.head\.",
    "ForImageClassification|^$": r"(cls_|distillation_)?classifier\.(weight|bias|lora_)",
    "ForMaskedImageModeling|ForPreTraining": r"decoder\.",
    "^(SiglipVisionModel|VisionTransformer(Distilled)?|Eva)$": r"head(_dist)?\.",
}


def report_unused(
    model: nn.Module,
    location: str,
    keys: Collection[str],
    may_be_head: Callable[[str], object],
    way_out: str = OWN_MODULE,
) -> None:
    """A head is only noted on the model, since the user may be about to give it another."""
    if keys:
        logger.warning(
            "These weights of %s are NOT used, and have no part in the result: %s.", location, _layers(keys)
        )
    if head := [key for key in keys if may_be_head(key)]:
        refusal = (
            f"{location} holds more than a backbone, and phasebake cannot run the rest: {_layers(head)}. "
            f"{way_out} For the backbone's descriptors alone, give --task descriptors."
        )
        setattr(model, _REFUSAL, refusal)


def check_no_head_dropped(model: nn.Module) -> None:
    for part in model.modules():
        if refusal := getattr(part, _REFUSAL, None):
            raise InputError(refusal)


def may_be_dense(saved_class: str, key: str) -> bool:
    """For a weight beside a library's ViT. `saved_class` is empty where it is not recorded."""
    return not any(re.search(kind, saved_class) and re.match(name, key) for kind, name in _NOT_DENSE.items())


def is_matrix(tensor: Tensor) -> bool:
    """Every head has one. A counter, or the pixels' mean in whatever shape, is none."""
    return tensor.ndim > 1 and tensor.numel() > 3


def _layers(keys: Iterable[str]) -> str:
    """A name is cut after its first number, or else before its last part."""
    layers = sorted({re.sub(r"(\.\d+)\..*|\.(weight|bias)$", r"\1", key) for key in keys})
    more = f" and {len(layers) - _LAYERS_SHOWN} more" * (len(layers) > _LAYERS_SHOWN)
    return ", ".join(layers[:_LAYERS_SHOWN]) + more
