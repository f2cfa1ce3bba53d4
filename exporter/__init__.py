"""Turn a ViT and a head into a bundle that is proven to match PyTorch."""

from .pipeline import Exported, export

__all__ = ["Exported", "export"]
