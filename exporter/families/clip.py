"""The vision towers of CLIP and SigLIP."""

from typing import Any

from torch import Tensor

from ..checkpoints.preprocessing import HALVES, Normalisation
from .from_transformers import at_any_size, family, final_norm

_OPENAIS = Normalisation((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
_FOR_MATCHING_TEXT = ("text_model.", "text_projection.", "visual_projection.", "logit_", "head.")


def _run_clip(model: Any, views: Tensor) -> Tensor:
    """transformers gives the final norm to the class token alone. timm gives it to all, as here."""
    return final_norm(model)(at_any_size(model, views))


FAMILIES = (
    family(
        "CLIP",
        ["clip", "clip_vision_model"],
        _run_clip,
        "CLIPVisionModel",
        lambda _: _OPENAIS,
        _FOR_MATCHING_TEXT,
    ),
    family(
        "SigLIP",
        ["siglip", "siglip_vision_model"],
        at_any_size,
        "SiglipVisionModel",
        lambda _: HALVES,
        _FOR_MATCHING_TEXT,
    ),
)
