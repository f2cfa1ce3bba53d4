"""DINOv2, with and without registers."""

from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import nn

from . import from_timm, from_transformers
from .family import Family

LICENCE = "Apache-2.0"

DINOV2 = Family(
    name="DINOv2",
    library=from_transformers.TRANSFORMERS,
    recognises=from_transformers.of_type("dinov2"),
    convert=from_transformers.convert,
    blocks=from_transformers.blocks,
    final_norm=attrgetter("layernorm"),
    licence=LICENCE,
    short_names={
        "dinov2": "facebook/dinov2-small",
        **{f"dinov2-{size}": f"facebook/dinov2-{size}" for size in ("small", "base", "large")},
    },
)
FAMILIES = (
    DINOV2,
    replace(
        DINOV2,
        recognises=from_transformers.of_type("dinov2_with_registers"),
        convert=partial(from_transformers.convert, antialias_positions=True),
        short_names={},
    ),
    from_timm.family("DINOv2", "dinov2", LICENCE),
)


def bare_dinov2(backbone: Any) -> nn.Module:
    """A Dinov2Model that shares the weights of a Dinov2Backbone."""
    import transformers

    with torch.device("meta"):
        model = transformers.Dinov2Model(backbone.config)
    model.load_state_dict(backbone.state_dict(), assign=True)
    return model
