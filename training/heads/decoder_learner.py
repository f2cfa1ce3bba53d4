"""The decoder's learner. It trains on crops of the cached tokens, over a frozen linear head."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from phasebake.data.datasets import VOID
from phasebake.exporter.method.reference import views
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.fusions.trained import Cached, Prediction, sample_aligned
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.decoder import DecoderHead, decode
from phasebake.exporter.model.heads.decoder_layers import DecoderLayers
from phasebake.exporter.model.heads.linear import BATCH_NORM_EPS
from phasebake.exporter.model.heads.segmentation import SegmentationHead
from phasebake.runtime.base.sizes import Size

from ..learner import Learner, TrainingImage
from ..recipes import TrainingRecipe

CROP = 12  # patches
# BatchNorm follows these in training, and is folded into them afterwards.
_NORMED = ("tokens", "spread", "image", "near", "far")


class _Crop(NamedTuple):
    tokens: Tensor  # [rows, columns, D]
    view: Tensor  # [3, height, width]
    pixels: Tensor  # [n, 2], in the image
    within: Tensor  # the same, in the crop


class DecoderLearner(Learner):
    """The model's linear head must be trained first."""

    bytes_a_pixel = 6

    def __init__(self, model: HeadedBackbone, seed: int) -> None:
        assert isinstance(model.head, SegmentationHead)
        self._linear = model.head
        self._model, self.layers, self._device = model, model.head.taps.layers, model.pixel_mean.device
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.network = DecoderLayers(len(self.layers) * model.backbone.width, model.channels)
        for name in _NORMED:
            layer = getattr(self.network, name)
            setattr(self.network, name, nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels)))
        self.network.to(self._device, memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def extras(self, image: np.ndarray, variant: Variant) -> dict[str, Tensor]:
        (view,) = views(self._model, torch.tensor(image[None], device=self._device), variant)
        return {"view": view[0].half()}

    def condense(self, streams: Cached, variant: Variant) -> Cached:
        """Only a crop is ever normed."""
        prefix = self._model.backbone.prefix
        return {layer: streams[layer][0, prefix:].unflatten(0, variant.grid) for layer in self.layers}

    def start(self, images: Sequence[TrainingImage]) -> tuple[list[Tensor], list[Tensor]]:
        return list(self.network.parameters()), []

    def predict_step(
        self, images: Sequence[TrainingImage], recipe: TrainingRecipe, random: np.random.Generator
    ) -> list[tuple[Tensor, Prediction]]:
        rows, columns = (min(CROP, *(image.variant.grid[axis] for image in images)) for axis in (0, 1))
        crops = [self._crop(image, (rows, columns), recipe.pixels_an_image, random) for image in images]
        tokens, view = torch.stack([one.tokens for one in crops]), torch.stack([one.view for one in crops])
        linear, (mean, gain) = self._linear.folded(), self._standard()
        logits = F.linear(tokens, linear.weight.float(), linear.bias.float())
        kept = tokens.new_tensor(random.random((len(crops), 1, 1, len(mean))) >= recipe.dropout)
        tokens = (tokens - mean) * (gain * kept / (1 - recipe.dropout))
        view = view.float().contiguous(memory_format=torch.channels_last)
        maps = decode(self.network, tokens.permute(0, 3, 1, 2), logits.permute(0, 3, 1, 2), view)
        on_crop = Variant(UNSHIFTED, (view.shape[2], view.shape[3]), images[0].variant.patch)
        return [
            (crop.pixels, Prediction(sample_aligned(one, on_crop, crop.within)[0]))
            for crop, one in zip(crops, maps.split(1), strict=True)
        ]

    @torch.no_grad()
    def head(self) -> DecoderHead:
        """A copy as it now is, on the CPU, with every normalisation folded into its convolutions."""
        layers = copy.deepcopy(self.network).eval()
        for name in _NORMED:
            setattr(layers, name, fuse_conv_bn_eval(*getattr(layers, name)))
        mean, gain = self._standard()
        on_tokens = layers.tokens.weight[:, : len(mean), 0, 0].mul_(gain)
        assert layers.tokens.bias is not None
        layers.tokens.bias -= on_tokens @ mean
        return DecoderHead(copy.deepcopy(self._linear), layers).cpu()

    def _standard(self) -> tuple[Tensor, Tensor]:
        """Each feature's mean, and one over its deviation."""
        assert self._linear.batch_norm is not None
        mean, variance, *_ = self._linear.batch_norm
        return mean, (variance + BATCH_NORM_EPS).rsqrt()

    def _crop(self, image: TrainingImage, grid: Size, count: int, random: np.random.Generator) -> _Crop:
        """Around a labelled pixel, so that sparse labels will do."""
        variant, patch, ((dx, dy),) = image.variant, image.variant.patch, image.variant.phases
        y, x = divmod(int(image.labelled[random.integers(len(image.labelled))]), image.target.shape[1])
        top, left = (
            min(max(0, centre // patch - span // 2), side - span)
            for centre, span, side in zip((y + dy, x + dx), grid, variant.grid, strict=True)
        )
        patches = np.s_[top : top + grid[0], left : left + grid[1]]
        rows, columns = (slice(patch * span.start, patch * span.stop) for span in patches)
        on_canvas = F.pad(image.target, (dx, 0, dy, 0), value=VOID)
        labelled = (on_canvas[rows, columns] != VOID).nonzero()
        within = labelled[torch.from_numpy(random.integers(len(labelled), size=count))].flip(1)
        norm = self._model.backbone.final_norm
        tokens = torch.cat([norm(image.cached[layer][patches]) for layer in self.layers], dim=-1)
        pixels = within + within.new_tensor([columns.start - dx, rows.start - dy])
        return _Crop(tokens, image.cached["view"][:, rows, columns], pixels, within)
