"""Released under this path. The code is in `model/fusions`."""

from .model.fusions.catalogue import apply_fusion, fusion_k

__all__ = ["apply_fusion", "fusion_k"]
