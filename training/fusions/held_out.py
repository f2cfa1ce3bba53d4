"""Score a fusion beside the uniform mean, on images kept out of its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from phasebake.common.progress import Progress
from phasebake.data.datasets import LabelledImages
from phasebake.evaluation import metrics
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.trained import TrainedFusion, features_of, sample_aligned
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.runtime.errors import InputError

from .cache import StreamCache
from .examples import resized_example

# One pixel is scored in each square of this side, since attention is costly at every pixel.
SPACING = 3
_SCORED = np.s_[SPACING // 2 :: SPACING, SPACING // 2 :: SPACING]


@dataclass(frozen=True)
class HeldOut:
    images: int
    metric: str
    uniform: float
    fused: float


def split(data: LabelledImages, variant: Variant, share: float) -> tuple[list[int], list[int]]:
    """Training and held-out indices. The latter are spread evenly, and are the same for every seed."""
    if not share:
        return list(range(len(data))), []
    targets = (resized_example(example, variant).target[_SCORED] for example in data)
    scorable = [index for index, target in enumerate(targets) if data.is_labelled(target).any()]
    count = len(scorable)
    if (wanted := max(1, round(count * share))) >= count:
        raise InputError(
            f"--hold-out {share:g} leaves none to train on: {count} of the {len(data)} images "
            "have labelled pixels to score."
        )
    held = [scorable[(2 * index + 1) * count // (2 * wanted)] for index in range(wanted)]
    return sorted(set(range(len(data))) - set(held)), held


@torch.no_grad()
def score_held_out(
    model: HeadedBackbone,
    fusion: TrainedFusion,
    variant: Variant,
    data: LabelledImages,
    indices: Sequence[int],
    folder: Path,
    progress: Progress,
) -> HeldOut:
    cache = StreamCache(folder, model, sorted({*fusion.cached_layers, *model.head.taps.layers}))
    device, is_depth = fusion.pixel_mean.device, model.info.task == "depth"
    axes = [torch.arange(SPACING // 2, side, SPACING, device=device) for side in variant.size]
    pixels = torch.cartesian_prod(*axes).flip(1)

    def statistics(values: Tensor, target: np.ndarray) -> np.ndarray:
        truth = target[_SCORED]
        said = (values[:, 0] if is_depth else values.argmax(dim=1)).reshape(truth.shape).cpu().numpy()
        if is_depth:
            return metrics.depth_statistics(said, truth)
        return metrics.segmentation_statistics(said, truth, model.channels)

    rows = []
    progress(f"Scoring {len(indices)} held-out images")
    for index in indices:
        image, target = resized_example(data[index], variant)
        streams = {
            layer: s.to(device) for layer, s in cache.read(cache.fill(image, variant), variant).items()
        }
        maps = model.head(features_of(model, streams, variant))
        uniform = sample_aligned(maps, variant, pixels).mean(dim=0)
        if model.finish:
            uniform = model.finish(uniform[:, :, None, None])[:, :, 0, 0]
        fused = fusion.at_pixels(fusion.condense(streams, variant), variant, pixels).values
        rows.append([statistics(values, target) for values in (uniform, fused)])
    summary, metric = (metrics.depth_scores, "rmse") if is_depth else (metrics.segmentation_scores, "miou")
    return HeldOut(len(indices), metric, *(summary(total)[metric] for total in np.sum(rows, axis=0)))
