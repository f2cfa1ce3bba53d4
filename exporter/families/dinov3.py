"""DINOv3's ViTs."""

from operator import attrgetter
from typing import Any

from ..vit.weights import VitWeights
from . import from_timm, from_transformers
from .family import Family

LICENCE = "DINOv3 License (Meta), https://github.com/facebookresearch/dinov3/blob/main/LICENSE.md"
# timm's copies need no access request.
_ON_THE_HUB = "timm/vit_{}_patch16_dinov3.lvd1689m"


def _convert(model: Any) -> VitWeights:
    frequencies = next(table for name, table in model.named_buffers() if name.endswith("inv_freq"))
    return from_transformers.convert(model, rotary_frequencies=frequencies)


FAMILIES = (
    Family(
        name="DINOv3",
        library=from_transformers.TRANSFORMERS,
        recognises=from_transformers.of_type("dinov3_vit"),
        convert=_convert,
        blocks=from_transformers.blocks,
        final_norm=attrgetter("norm"),
        licence=LICENCE,
    ),
    from_timm.family(
        "DINOv3",
        "dinov3",
        LICENCE,
        short_names={
            "dinov3": _ON_THE_HUB.format("small"),
            **{f"dinov3-{size}": _ON_THE_HUB.format(size) for size in ("small", "base", "large")},
        },
    ),
)
