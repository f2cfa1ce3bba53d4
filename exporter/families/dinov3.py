"""DINOv3's ViTs."""

import re
from typing import Any

from ..checkpoints.preprocessing import IMAGENET, Usual
from . import from_timm, from_transformers, meta

LICENCE = "DINOv3 License (Meta), https://github.com/facebookresearch/dinov3/blob/main/LICENSE.md"
# timm's copies need no access request.
_ON_THE_HUB = "timm/vit_{}_patch16_dinov3.lvd1689m"
_SATELLITE_WIDTHS = (1024, 4096)


def _usual(model: Any) -> Usual:
    return meta.WEB_OR_SATELLITE if model.config.hidden_size in _SATELLITE_WIDTHS else IMAGENET


FAMILIES = (
    from_transformers.family("DINOv3", ["dinov3_vit"], usual=_usual, licence=LICENCE),
    from_timm.family(
        "DINOv3",
        re.compile("vit_.*dinov3").match,
        LICENCE,
        short_names={
            "dinov3": _ON_THE_HUB.format("small"),
            **{f"dinov3-{size}": _ON_THE_HUB.format(size) for size in ("small", "base", "large")},
        },
    ),
    meta.family("DINOv3", rotary=True, licence=LICENCE),
)
