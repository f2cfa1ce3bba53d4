"""The heads and lattices that candidates need, each trained once and kept as a file."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch

from phasebake.common.progress import Progress
from phasebake.data.datasets import LabelledImages
from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.catalogue import new_fusion
from phasebake.exporter.model.fusions.fusion_file import Settings
from phasebake.exporter.model.fusions.lattice import Lattice
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.reader import load_head
from phasebake.runtime.base.files import digest_of, write_atomic
from phasebake.runtime.base.sizes import Size

from ..fusions.cache import StreamCache
from ..fusions.examples import TrainingSet
from ..fusions.loop import train
from ..fusions.recipes import Changes, recipe_for
from ..heads.fit_head import HeadRecipe, train_head
from .candidates import Candidate


class Weights(NamedTuple):
    head: Path
    lattice: Path | None = None


@dataclass
class Trainer:
    """`key` changes with the backbone, the data and `given_head`."""

    backbone: Backbone
    data: LabelledImages
    size: Size
    recipe: HeadRecipe
    given_head: Path | None
    device: torch.device
    folder: Path
    key: str
    progress: Progress

    def variant(self, candidate: Candidate) -> Variant:
        return candidate.variant(self.size, self.backbone.patch)

    def model(self, head: Path) -> HeadedBackbone:
        """On the CPU, where it is exported."""
        return HeadedBackbone(self.backbone, load_head(head, self.backbone, self.recipe.depth_range, None))

    def activations(self, model: HeadedBackbone) -> StreamCache:
        there = HeadedBackbone(self._backbone_on_device, copy.deepcopy(model.head)).to(self.device)
        return StreamCache(self.folder / "activations", there, model.head.taps.layers)

    def weights(self, candidate: Candidate, for_head: Sequence[int], for_lattice: Sequence[int]) -> Weights:
        """Trained on those images."""
        recipe = self.recipe
        if candidate.trained and candidate.refine:
            recipe = replace(recipe, refine=candidate.refine, scale=candidate.scale)
        head = self.given_head or self._kept(
            "head", (recipe, list(for_head)), lambda: self._head(recipe, for_head)
        )
        if not candidate.has_lattice:
            return Weights(head)
        variant = self.variant(candidate)
        inputs = (head.name, recipe, variant, list(for_lattice))
        return Weights(head, self._kept("lattice", inputs, lambda: self._lattice(head, variant, for_lattice)))

    @cached_property
    def _backbone_on_device(self) -> Backbone:
        return self.backbone if self.device.type == "cpu" else copy.deepcopy(self.backbone).to(self.device)

    def _kept(self, kind: str, inputs: object, make: Callable[[], bytes]) -> Path:
        path = self.folder / f"{kind}-{digest_of(self.key, inputs)[:32]}.safetensors"
        if not path.is_file():
            write_atomic(path, make())
        return path

    def _head(self, recipe: HeadRecipe, indices: Sequence[int]) -> bytes:
        trained = train_head(self._backbone_on_device, self.data, indices, recipe, self.device, self.progress)
        return trained.head.to_bytes()

    def _lattice(self, head: Path, variant: Variant, indices: Sequence[int]) -> bytes:
        model, seed = self.model(head), self.recipe.seed
        lattice = new_fusion(model, Lattice.fusion_name, variant.k, Settings(), seed)
        cache = self.activations(model)
        cache.check_room(len(indices), variant)
        examples = TrainingSet(lattice, variant, self.data, cache)
        examples.add(indices, self.progress)
        train(lattice, examples, recipe_for(lattice, Changes(self.recipe.steps)), seed, self.progress)
        return lattice.files()["fusion"]
