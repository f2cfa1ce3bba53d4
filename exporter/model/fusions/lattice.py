"""Lattice fusion: the uniform mean, plus a small convolution over the interleaved phases.

Sample `i` of the phase with offset `d` lies at `i * P + P / 2 - d`, so the phases of K=4 interleave,
shifted phase first, into a lattice of spacing P / 2. K=2 and K=1 leave zeros in it. The convolution starts
at zero, so training starts from the uniform mean exactly, at the borders too.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.errors import InputError

from ...method.align import Separable, centres, interpolation_matrix, to_output
from ...method.reference import align_each, at_stride
from ...method.variant import Variant
from ...vit.layers import Features
from ...vit.plan import Plan
from ..heads.segmentation import SegmentationHead
from .fusion_file import FusionSettings
from .graph import FusionStage
from .trained import Cached, Prediction, TrainedFusion, sample_aligned, zeroed


class LatticeFilter(nn.Module):
    """It works on standardised maps, so that one learning rate suits any head."""

    centre: Tensor
    scale: Tensor

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.conv: nn.Conv2d = zeroed(nn.Conv2d(channels, channels, kernel, padding=kernel // 2))
        self.register_buffer("centre", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, maps: Sequence[Tensor], variant: Variant, pixels: Tensor) -> Tensor:
        """[N, C, n]: the correction at [n, 2] pixels, from each phase's [N, C, h, w] map."""
        rows, columns = variant.grid
        lattice = maps[0].new_zeros(*maps[0].shape[:2], 2 * rows, 2 * columns)
        for one, (dx, dy) in zip(maps, variant.phases, strict=True):
            per_patch = F.avg_pool2d(one, one.shape[2] // rows)
            top, left = 0 if dy else 1, 0 if dx else 1
            lattice[:, :, top::2, left::2] = (per_patch - self.centre) / self.scale
        index = (pixels.to(lattice.dtype) + 0.5) / (variant.patch / 2)
        grid = 2 * index / lattice.new_tensor([2 * columns - 1, 2 * rows - 1]) - 1
        grid = grid.expand(len(lattice), 1, -1, -1)
        filtered = self.conv(lattice) * self.scale
        return F.grid_sample(filtered, grid, padding_mode="border", align_corners=True)[:, :, 0]


class Lattice(TrainedFusion[LatticeFilter]):
    fusion_name = "lattice"
    ks = (1, 2, 4)

    def add_weights(self) -> None:
        kernel = self.settings.kernel or 0
        if kernel % 2 == 0:
            raise InputError(f"--kernel must be odd; got {kernel}.")
        self.learned = LatticeFilter(self.channels, kernel)
        if self.settings.train_head:
            self.head = copy.deepcopy(self.head)
            self._tuned_paths = {name: name for name in ("head.weight", "head.bias")}

    @property
    def defaults(self) -> FusionSettings:
        """The best on held-out segmentation images: see docs/accuracy.md."""
        return FusionSettings(kernel=5, train_head=self.info.task == "segmentation")

    def fuse(self, images: Tensor, variant: Variant) -> Tensor:
        maps = [self.head_maps(features) for features in self.features_by_phase(images, variant)]
        mean = sum(align_each(maps, variant)) / variant.k
        pixels = torch.cartesian_prod(*map(torch.arange, variant.view_size)).flip(1).to(images.device)
        return at_stride(mean + self.learned(maps, variant, pixels).unflatten(2, variant.view_size), variant)

    def bake_stage(self, variant: Variant, plan: Plan) -> FusionStage:
        return _BakedLattice(self, variant, plan)

    def condense(self, streams: Cached, variant: Variant) -> Cached:
        if not self.settings.train_head:
            return {"maps": self._maps(streams, variant)}
        if isinstance(self.head, SegmentationHead):
            return {"tokens": torch.cat([tap.patches for tap in self.features(streams, variant)], dim=-1)}
        return streams

    def calibrate(self, examples: Sequence[Cached], variant: Variant) -> None:
        maps = torch.cat([self._maps(example, variant) for example in examples])
        self.learned.centre = maps.mean(dim=(0, 2, 3))[:, None, None]
        self.learned.scale = (maps - self.learned.centre).std().clamp(min=1e-3)

    def with_dropout(self, cached: Cached, share: float, random: np.random.Generator) -> Cached:
        tokens = cached["tokens"]
        return cached | {"kept": tokens.new_tensor(random.random(tokens.shape[-1]) >= share) / (1 - share)}

    def at_pixels(self, cached: Cached, variant: Variant, pixels: Tensor) -> Prediction:
        maps = self._maps(cached, variant)
        by_phase = sample_aligned(maps, variant, pixels)
        values = by_phase.mean(dim=0) + self.learned(maps.split(1), variant, pixels)[0].T
        return Prediction(values, values, by_phase, by_phase)

    def _maps(self, cached: Cached, variant: Variant) -> Tensor:
        if "tokens" in cached:  # with its BatchNorm folded in, the head is one small product
            assert isinstance(self.head, SegmentationHead)
            folded = self.head.folded(cached.get("kept", 1.0))
            return F.linear(cached["tokens"], folded.weight.float(), folded.bias.float()).permute(0, 3, 1, 2)
        return cached["maps"] if "maps" in cached else self.head_maps(self.features(cached, variant))


class _BakedLattice(FusionStage):
    """Mean and correction are both bilinear between knots, so they add there and are resampled once."""

    centre: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, fusion: Lattice, variant: Variant, plan: Plan) -> None:
        super().__init__()
        learned, dtype, map_size = fusion.learned, plan.align_dtype, fusion.map_size(variant.canvas)
        assert learned.conv.bias is not None
        self.head = fusion.bake_head(plan)
        self.samples_a_patch = map_size[0] // variant.grid[0]
        self.k, self.phase_in = variant.k, {(dx > 0, dy > 0): i for i, (dx, dy) in enumerate(variant.phases)}
        self.register_buffer("centre", learned.centre)
        self.register_buffer("scale", learned.scale)
        self.register_buffer("weight", (learned.conv.weight * learned.scale).detach().to(dtype))
        self.register_buffer("bias", (learned.conv.bias * learned.scale).detach().to(dtype))
        rows, columns = (_axis_matrices(variant, axis, map_size[axis]) for axis in (0, 1))
        self.mean = Separable(rows[0] / variant.k, columns[0], dtype)
        self.correction = Separable(rows[1], columns[1], dtype)
        self.resample = to_output(rows[2], columns[2], variant, dtype)

    def forward(self, features: list[Features]) -> Tensor:
        maps = self.head(features)
        per_patch = maps if self.samples_a_patch == 1 else F.avg_pool2d(maps, self.samples_a_patch)
        lattice = self._interleave((per_patch - self.centre) / self.scale)
        filtered = F.conv2d(lattice, self.weight, self.bias, padding=self.weight.shape[-1] // 2)
        return self.mean(self._interleave(maps)) + self.correction(filtered)

    def _interleave(self, maps: Tensor) -> Tensor:
        by_phase = maps.to(self.weight.dtype).chunk(self.k)
        cells = [self.phase_in.get((across, down)) for down in (True, False) for across in (True, False)]
        blocks = torch.stack([torch.zeros_like(by_phase[0]) if i is None else by_phase[i] for i in cells])
        batch, channels, rows, _ = by_phase[0].shape
        return blocks.unflatten(0, (2, 2)).permute(2, 3, 4, 0, 5, 1).reshape(batch, channels, 2 * rows, -1)


def _axis_matrices(variant: Variant, axis: int, samples: int) -> tuple[Tensor, Tensor, Tensor]:
    """From the interleaved maps to the knots, from the lattice to the knots, and from the knots to pixels."""
    canvas, patch = variant.canvas[axis], variant.patch
    by_offset = [centres(canvas, samples) - offset for offset in (patch // 2, 0)]
    lattice = torch.arange(2 * canvas // patch, dtype=torch.float64) * (patch / 2)
    knots = torch.cat([*by_offset, lattice]).round(decimals=6).unique()
    mean = torch.stack([interpolation_matrix(positions, knots) for positions in by_offset], dim=-1).flatten(1)
    pixels = centres(variant.view_size[axis], variant.view_size[axis])
    return mean, interpolation_matrix(lattice, knots), interpolation_matrix(knots, pixels)
