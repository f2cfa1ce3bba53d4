"""A candidate's weights and held-out scores, each made once and kept as a file, and its export."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from phasebake.common.lists import spread
from phasebake.common.progress import Progress
from phasebake.data.datasets import DepthData
from phasebake.evaluation.accuracy.keys import key_of
from phasebake.evaluation.accuracy.scoring import PixelScorer
from phasebake.exporter import export
from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.catalogue import apply_fusion, new_fusion
from phasebake.exporter.model.fusions.fusion_file import FusionSettings
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.reader import load_head
from phasebake.exporter.pipeline import CALIBRATION_PHOTOS
from phasebake.runtime.base.files import atomic_path, file_sha256, write_atomic
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import PRECISIONS

from ..cache import ActivationCache
from ..fusions.learner import recipe_for, train_fusion
from ..heads.decoder import train_decoder_head
from ..heads.linear import train_linear_head
from ..heads.options import HeadOptions
from ..held_out import held_out_statistics
from ..recipes import RecipeChanges
from ..split import HeldOutSplit
from .candidates import ExportCandidate


class Weights(NamedTuple):
    head: Path
    lattice: Path | None = None

    @property
    def digests(self) -> list[str]:
        return [file_sha256(path) for path in self if path]


@dataclass
class Workbench:
    backbone: Backbone
    given_head: Path | None
    head_options: HeadOptions
    changes: RecipeChanges
    size: Size
    scorer: PixelScorer
    split: HeldOutSplit
    cache: ActivationCache
    progress: Progress

    def path(self, name: str, *inputs: object) -> Path:
        """Where to keep what those inputs give, on this backbone, data and size. `name` has a {} for it."""
        source = self.backbone.source.weights_sha256, self.backbone.mean, self.backbone.std
        return self.cache.folder / name.format(key_of(source, self.scorer.key, self.size, *inputs))

    def head(self, final: bool = False) -> Path:
        """The final one trains on the held-out images too."""
        if self.given_head:
            return self.given_head
        data, given = self.scorer.data, (self.head_options, self.changes)
        first, last = (self.path("head-{}.safetensors", *given, self.split, is_last) for is_last in (0, 1))
        if (path := last if final else first).is_file():
            return path
        if isinstance(data, DepthData):
            indices = range(len(data)) if final else self.split.training
            write_atomic(
                path, train_linear_head(self.cache, data, indices, *given, self.progress).head.to_bytes()
            )
            return path
        trained = train_decoder_head(self.cache, data, *given, self.progress, self.split)
        assert trained.checked
        write_atomic(last, trained.head.to_bytes())
        write_atomic(first, trained.checked.to_bytes())
        return path

    def weights(self, candidate: ExportCandidate, final: bool = False) -> Weights:
        path = self.head(final)
        if not candidate.has_lattice:
            return Weights(path)
        variant, (training, held_out) = self._variant(candidate), self.split
        indices = sorted(training + held_out) if final else training
        lattice = self.path("lattice-{}.safetensors", self.changes, indices, file_sha256(path), variant)
        if not lattice.is_file():
            model = self.cache.model_with(self.model(path).head)
            fusion = new_fusion(model, candidate.fusion, candidate.k, FusionSettings(), self.changes.seed)
            recipe = recipe_for(fusion, self.changes)
            train_fusion(fusion, self.cache, self.scorer.data, indices, variant, recipe, self.progress)
            write_atomic(lattice, fusion.files()["fusion"])
        return Weights(path, lattice)

    def statistics(self, candidate: ExportCandidate, weights: Weights) -> np.ndarray:
        """They are those of FP32, whatever the candidate's precision."""
        variant, held_out = self._variant(candidate), self.split.held_out
        path = self.path("scores-{}.npy", weights.digests, variant, held_out)
        with suppress(OSError, ValueError, EOFError):
            return np.load(path)
        model = apply_fusion(self.model(weights.head), weights.lattice or candidate.fusion, [variant])
        statistics = held_out_statistics(model, variant, self.scorer, held_out, self.cache, self.progress)
        with atomic_path(path) as partial:
            np.save(partial, statistics)
        return statistics

    def export(
        self, candidate: ExportCandidate, weights: Weights, out: Path, final: bool = False, **options: Any
    ) -> Bundle:
        """One photo will do for a graph that is only timed, unless it is scored as well."""
        photos = CALIBRATION_PHOTOS if final or PRECISIONS[candidate.precision].quantized else 1
        exported = export(
            self.model(weights.head),
            fusion=weights.lattice,
            k=candidate.k,
            scale=candidate.scale,
            precision=candidate.precision,
            size=self.size,
            images=[self.scorer.data[index].image for index in spread(self.split.training, photos)],
            bit_depth=self.scorer.data.bit_depth,
            out=out,
            engines=False,
            progress=self.progress,
            **options,
        )
        return Bundle(exported)

    def _variant(self, candidate: ExportCandidate) -> Variant:
        return candidate.variant(self.size, self.backbone.patch)

    def model(self, head: Path) -> HeadedBackbone:
        return HeadedBackbone(self.backbone, load_head(head, self.backbone, self.head_options.depth_range))
