"""DINOv3's ViTs."""

import re

from . import from_timm, from_transformers, meta

LICENCE = "DINOv3 License (Meta), https://github.com/facebookresearch/dinov3/blob/main/LICENSE.md"
# timm's copies need no access request.
_ON_THE_HUB = "timm/vit_{}_patch16_dinov3.lvd1689m"

FAMILIES = (
    from_transformers.family("DINOv3", ["dinov3_vit"], licence=LICENCE),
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
