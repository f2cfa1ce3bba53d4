"""Score a model on held-out images as `eval` would score its FP32 graph, but in PyTorch."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from phasebake.common.progress import Progress
from phasebake.evaluation.accuracy.scoring import PixelScorer
from phasebake.exporter.method.align import aligner
from phasebake.exporter.method.baked import compact_labels, outputs_of
from phasebake.exporter.method.reference import views
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.dense import DenseModel
from phasebake.exporter.model.fusions.trained import Cached, TrainedFusion, features_of
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle.precisions import FP32

from .cache import ActivationCache

# Past this a model is scored as its graph of labels alone would be, which never holds them all.
MOST_LOGITS = 1 << 27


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
    """From a uint8 image of the graph's size to its [1, C, H, W] map, or [1, H, W] labels."""

    def streams(image: np.ndarray, layers: Sequence[int]) -> Cached:
        return {layer: one.cpu() for layer, one in cache.streams(cache.fill(image, variant, layers)).items()}

    if not isinstance(model, TrainedFusion):
        align = aligner(variant, variant.phases, model.map_size(variant.canvas), torch.float32)

        def averaged(image: np.ndarray) -> Tensor:
            features = features_of(model, streams(image, model.head.taps.layers), variant)
            maps = model.head(features, torch.cat([*views(model, torch.tensor(image[None]), variant)]))
            if model.channels * math.prod(variant.size) > MOST_LOGITS:
                return compact_labels(align.labels(maps), model.channels)
            return align(maps)

        return averaged
    stage = model.bake_stage(variant, Plan(FP32))

    def fused(image: np.ndarray) -> Tensor:
        maps = stage(model.features(streams(image, model.cached_layers), variant))
        return outputs_of(maps, stage.resample, ["dense"], model.bounds)[0]

    return fused
