"""`diagnose`: where one image's result depends on the phase of the patch grid."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from phasebake.common.progress import Progress, no_progress
from phasebake.exporter.calibration import as_seen
from phasebake.exporter.method.reference import aligned_maps, at_stride, labels_of
from phasebake.exporter.method.refinement import Refinement
from phasebake.exporter.method.variant import UNSHIFTED, ZOOM, Variant, phase_set
from phasebake.exporter.model.dense import DenseModel
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.sources import model_of
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle import DEFAULT_K, Bundle
from phasebake.runtime.bundle.manifest import ModelInfo, method_name
from phasebake.runtime.errors import InputError
from phasebake.runtime.geometry.framing import Framing, nearest_size, output_size
from phasebake.runtime.images.loading import ImageLike, load_image


@dataclass(frozen=True)
class Refined:
    name: str
    tokens: int
    dense: np.ndarray
    """C x h x w"""
    weights: np.ndarray
    """h x w: the weight of the zoomed token at each pixel, and NaN where there is none."""


@dataclass(frozen=True)
class Diagnosis:
    """The maps cover `image`, which is the input as the graph sees it, at the bundle's output stride."""

    model: ModelInfo
    k: int
    image: np.ndarray
    single: np.ndarray
    """C x h x w: the result at K=1."""
    mean: np.ndarray
    """C x h x w: the uniform mean of the K phases."""
    variance: np.ndarray
    """h x w: the paper's equation 3."""
    disagreement: np.ndarray
    """h x w: the share of phases with another label than the mean's; or their spread, relative to it."""
    refined: Refined | None = None


@torch.no_grad()
def diagnose(
    bundle: Bundle, image: ImageLike, k: int | None = None, progress: Progress = no_progress
) -> Diagnosis:
    """Runs the PyTorch model, since a graph gives only the mean of its phases."""
    info, stride = bundle.manifest.model, bundle.manifest.output_stride
    if k is None:
        k = bundle.default_k if bundle.default_k > 1 else DEFAULT_K
    if k < 2 or k not in (2, 4, 8, 16, *bundle.ks):
        raise InputError(f"--k must be 2, 4, 8 or 16, so that there are phases to compare; got {k}.")
    pixels = load_image(image, bundle.bit_depth)
    size = nearest_size(pixels.shape[:2], bundle.sizes)
    held = Variant.of_graph(bundle, bundle.exact_graph(k if k in bundle.ks else bundle.default_k, size))
    seen, shown = _as_the_vit_sees(pixels, held)
    variant = held.plain(phases=held.phases if k in bundle.ks else phase_set(k, info.patch_size), refine=None)

    progress("Loading the model")
    model, batch = model_of(bundle), torch.tensor(seen[None])
    progress(f"Running K=1 and {k} phases")
    single = model.reference(batch, variant.plain(phases=UNSHIFTED))["dense"][0]
    mean, variance, disagreement = _compare_phases(model, batch, variant)
    height, width = output_size(shown, stride)
    maps = (one[..., :height, :width].numpy() for one in (single, mean, variance, disagreement))
    refined = None
    if held.refine:
        progress("Refining")
        refined = _refine(model, batch, held.plain(), (height, width))
    return Diagnosis(info, k, seen[: shown[0], : shown[1]], *maps, refined=refined)


def _as_the_vit_sees(pixels: np.ndarray, variant: Variant) -> tuple[np.ndarray, Size]:
    """RGB of the variant's size, by way of the graph's own input, and how much of it is not padding."""
    inner = variant.framing
    outer = Framing(pixels.shape[:2], inner.image, 1)
    height, width = (max(1, round(outer.scaled[a] * inner.scaled[a] / inner.image[a])) for a in (0, 1))
    return as_seen(outer.apply(pixels, variant.form)[None], variant)[0], (height, width)


def _refine(model: DenseModel, image: Tensor, variant: Variant, shown: Size) -> Refined:
    assert isinstance(model, HeadedBackbone)
    refinement = Refinement(model, image, variant)
    chosen, weights = refinement.choose(refinement.doubts)
    by_candidate = torch.full_like(refinement.doubts, torch.nan).index_copy(0, chosen, weights)
    rows, columns = (
        ((torch.arange(length) + 0.5) * view / output * ZOOM / variant.patch).long()
        for length, view, output in zip(shown, variant.view_size, variant.output_size, strict=True)
    )
    return Refined(
        method_name(variant.k, variant.scale, variant.refine),
        len(chosen),
        refinement.dense()[0, :, : shown[0], : shown[1]].numpy(),
        by_candidate.reshape(variant.zoomed_grid)[rows[:, None], columns].numpy(),
    )


def _compare_phases(model: DenseModel, image: Tensor, variant: Variant) -> tuple[Tensor, Tensor, Tensor]:
    """Welford's running mean and variance, so that memory does not grow with K."""
    mean = squares = torch.zeros(())
    verdicts = []
    for count, aligned in enumerate(aligned_maps(model, image, variant), 1):
        aligned = at_stride(aligned, variant)
        deviation = aligned - mean
        mean = mean + deviation / count
        squares = squares + (deviation * (aligned - mean)).sum(dim=1)
        if model.info.task == "segmentation":
            verdicts.append(labels_of(aligned[0], 0))
        elif model.info.task == "depth":
            verdicts.append((model.finish(aligned) if model.finish else aligned)[0, 0])
    variance = (squares[0] / variant.k).clamp(min=0)
    result = (model.finish(mean) if model.finish else mean)[0]
    if model.info.task == "segmentation":
        return result, variance, (torch.stack(verdicts) != labels_of(result, 0)).float().mean(dim=0)
    if verdicts:
        depths = torch.stack(verdicts)
        spread = depths.amax(dim=0) - depths.amin(dim=0)
    else:
        spread = variance.sqrt()
    return result, variance, spread / result.norm(dim=0).clamp(min=1e-6)
