"""How tools and data sets lay out images and labels: one module for each, and their detection."""

from .detection import find_layout
from .layout import Layout, NoLabels, Pair, Split

__all__ = ["Layout", "NoLabels", "Pair", "Split", "find_layout"]
