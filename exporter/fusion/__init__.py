"""Ways to combine the phases other than the uniform mean. See docs/fusion.md."""

from .loading import apply_fusion, fusion_k

__all__ = ["apply_fusion", "fusion_k"]
