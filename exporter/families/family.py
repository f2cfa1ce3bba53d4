"""All that the exporter knows of a family of backbones. docs/architecture.md says how to add one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from phasebake.runtime.bundle.manifest import LibraryName

from ..checkpoints.hub import Repository
from ..checkpoints.preprocessing import Normalisation
from ..vit.weights import VitWeights

Config = Mapping[str, Any]
"""The fields of a checkpoint's config.json."""


@dataclass(frozen=True)
class Library:
    """How a library loads and runs a family's models."""

    name: LibraryName
    load: Callable[[Repository], Any]
    preprocessing: Callable[[Any, Repository | None], Normalisation]
    run: Callable[[Any, Tensor], Tensor]
    """A model and normalised [B, 3, H, W] views to the final norm's [B, tokens, D], prefix tokens first."""
    config_of: Callable[[nn.Module], Config] = lambda _: {}
    """As much of the config as recognises a model that is already loaded."""
    adopt: Callable[[Any], Any] = lambda model: model
    """From a copy of a model that is already loaded to the one that `load` would give."""
    packages: tuple[str, ...] = ()
    """A loaded model whose `forward` comes from none of these is the user's own module."""


@dataclass(frozen=True)
class Family:
    """One architecture, as one library holds it."""

    name: str
    library: Library
    recognises: Callable[[Config], bool]
    convert: Callable[[Any], VitWeights]
    blocks: Callable[[Any], nn.ModuleList | nn.Sequential]
    final_norm: Callable[[Any], nn.Module]
    licence: str | None = None
    """Of the original weights, where the family has one publisher."""
    short_names: Mapping[str, str] = field(default_factory=dict)
    """What `--backbone` takes in place of these hub ids."""
