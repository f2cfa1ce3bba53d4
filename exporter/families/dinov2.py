"""DINOv2, with and without registers."""

import re
from functools import partial
from typing import Any

import torch
from torch import nn

from . import from_timm, from_transformers, meta

LICENCE = "Apache-2.0"

DINOV2 = from_transformers.family(
    "DINOv2",
    ["dinov2"],
    licence=LICENCE,
    short_names={
        "dinov2": "facebook/dinov2-small",
        **{f"dinov2-{size}": f"facebook/dinov2-{size}" for size in ("small", "base", "large")},
    },
)
FAMILIES = (
    DINOV2,
    from_transformers.family(
        "DINOv2",
        ["dinov2_with_registers"],
        licence=LICENCE,
        convert=partial(from_transformers.convert, antialias_positions=True),
    ),
    from_timm.family("DINOv2", re.compile("vit_.*dinov2").match, LICENCE),
    meta.family("DINOv2", rotary=False, licence=LICENCE),
)


def bare_dinov2(backbone: Any) -> nn.Module:
    """A Dinov2Model that shares the weights of a Dinov2Backbone."""
    import transformers

    with torch.device("meta"):
        model = transformers.Dinov2Model(backbone.config)
    model.load_state_dict(backbone.state_dict(), assign=True)
    return model
