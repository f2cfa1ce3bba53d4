"""How tools and data sets lay out images and labels: one module for each, and their detection."""

from .detection import find_layout
from .layout import Layout, Pair, Split

__all__ = ["Layout", "Pair", "Split", "find_layout"]
