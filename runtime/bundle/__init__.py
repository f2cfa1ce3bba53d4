"""A bundle on disk: its manifest, its files and its engines."""

from .folder import DEFAULT_K as DEFAULT_K
from .folder import Bundle as Bundle
