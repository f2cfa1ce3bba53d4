"""EVA-02, and timm's other models of its class."""

from . import from_timm

FAMILIES = (from_timm.family("EVA-02", from_timm.defined_in("eva")),)
