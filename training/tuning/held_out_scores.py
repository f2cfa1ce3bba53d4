"""Score a candidate on the held-out images in PyTorch, with no export."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from phasebake.evaluation.accuracy.scoring import PixelScorer
from phasebake.exporter.method.align import aligner
from phasebake.exporter.method.baked import outputs_of
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.base import Fusion
from phasebake.exporter.model.fusions.catalogue import apply_fusion
from phasebake.exporter.model.fusions.trained import features_of
from phasebake.exporter.vit.layers import Features
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.base.files import atomic_path, digest_of
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.geometry.framing import Framing
from phasebake.runtime.geometry.resampling import argmax_labels

from .candidates import Candidate
from .trainer import Trainer, Weights

Predict = Callable[[np.ndarray], Tensor]
"""A uint8 [H, W, 3] image of the graph's size, to its [1, C, H, W] map."""


@dataclass
class HeldOutScores:
    trainer: Trainer
    scorer: PixelScorer
    indices: Sequence[int]

    def statistics(self, candidate: Candidate, weights: Weights) -> np.ndarray:
        """A row for each image. They are those of FP32, whatever the candidate's precision."""
        variant = self.trainer.variant(candidate)
        files = [path and path.name for path in weights]
        path = (
            self.trainer.folder
            / f"scores-{digest_of(self.trainer.key, files, variant, self.indices)[:32]}.npy"
        )
        with suppress(OSError, ValueError, EOFError):
            return np.load(path)
        with torch.no_grad():
            predict = self._predictor(variant, weights)
            statistics = np.stack([self._measure(predict, index, variant) for index in self.indices])
        with atomic_path(path) as partial:
            np.save(partial, statistics)
        return statistics

    def _measure(self, predict: Predict, index: int, variant: Variant) -> np.ndarray:
        self.trainer.progress(f"held-out image {self.indices.index(index) + 1} of {len(self.indices)}")
        image, truth = self.scorer.data[index]
        framing = Framing((image.shape[0], image.shape[1]), variant.size, 1)
        maps = {"dense": predict(framing.apply(image))[0].cpu().numpy()}
        name = self.scorer.output(("dense", "labels"))
        if name == "labels":
            maps["labels"] = argmax_labels(maps["dense"], len(maps["dense"]))
        return self.scorer.measure(framing.restore(maps, [name])[name], truth)

    def _predictor(self, variant: Variant, weights: Weights) -> Predict:
        model, plan, device = self.trainer.model(weights.head), Plan(FP32), self.trainer.device
        if variant.refine:
            baked = model.bake(variant, plan).to(device)
            return lambda image: baked(torch.tensor(image[None], device=device))[0]
        # The backbone's passes are shared by the values of K, and by the mean and the lattice.
        cache = self.trainer.activations(model)

        def features(image: np.ndarray) -> list[Features]:
            return features_of(model, cache.read(cache.fill(image, variant), variant), variant)

        if not weights.lattice:
            align = aligner(variant, variant.phases, model.map_size(variant.canvas), torch.float32)
            return lambda image: align(model.head(features(image)))
        fused = apply_fusion(model, weights.lattice, [variant])
        assert isinstance(fused, Fusion)
        stage = fused.bake_stage(variant, plan)
        return lambda image: outputs_of(stage(features(image)), stage.resample, ["dense"], fused.bounds)[0]
