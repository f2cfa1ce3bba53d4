"""Score a model on held-out images as `eval` would score its FP32 graph, but in PyTorch."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from phasebake.common.progress import Progress
from phasebake.evaluation.accuracy.scoring import PixelScorer
from phasebake.exporter.method.align import aligner
from phasebake.exporter.method.baked import outputs_of
from phasebake.exporter.method.reference import views
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.dense import DenseModel
from phasebake.exporter.model.fusions.trained import Cached, TrainedFusion, features_of
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle.precisions import FP32

from .cache import ActivationCache


@torch.no_grad()
def held_out_statistics(
    model: DenseModel,
    variant: Variant,
    scorer: PixelScorer,
    indices: Sequence[int],
    cache: ActivationCache,
    progress: Progress,
) -> np.ndarray:
    """A row for each of those images. `model` is on the CPU."""
    assert isinstance(model, HeadedBackbone)
    predict, rows = _predictor(model, variant, cache), []
    for index in indices:
        progress(f"Held-out image {len(rows) + 1} of {len(indices)}")
        rows.append(scorer.measure_model(lambda image: predict(image)[0].cpu().numpy(), variant.size, index))
    return np.stack(rows)


def _predictor(
    model: HeadedBackbone, variant: Variant, cache: ActivationCache
) -> Callable[[np.ndarray], Tensor]:
    """From a uint8 image of the graph's size to its [1, C, H, W] map."""

    def streams(image: np.ndarray, layers: Sequence[int]) -> Cached:
        return {layer: one.cpu() for layer, one in cache.streams(cache.fill(image, variant, layers)).items()}

    if variant.refine:  # its second pass depends on the head, so the cache cannot serve it
        baked = model.bake(variant, Plan(FP32)).to(cache.device)
        return lambda image: baked(torch.tensor(image[None], device=cache.device))[0]
    if not isinstance(model, TrainedFusion):
        align = aligner(variant, variant.phases, model.map_size(variant.canvas), torch.float32)

        def averaged(image: np.ndarray) -> Tensor:
            features = features_of(model, streams(image, model.head.taps.layers), variant)
            return align(model.head(features, torch.cat([*views(model, torch.tensor(image[None]), variant)])))

        return averaged
    stage = model.bake_stage(variant, Plan(FP32))

    def fused(image: np.ndarray) -> Tensor:
        maps = stage(model.features(streams(image, model.cached_layers), variant))
        return outputs_of(maps, stage.resample, ["dense"], model.bounds)[0]

    return fused
