"""Confidence-gated residual fusion, for depth.

At each pixel a small MLP sees how the phases' depths differ, their mean, and a short code of the features.
It gives each phase a confidence, and a residual in log depth with a gate. A learned scale and power then
calibrate the result. Training starts from the uniform mean.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...method.align import Align, AlignEach
from ...method.reference import align_each, at_stride
from ...method.variant import Variant
from ...vit.layers import Features
from ...vit.plan import Plan
from .graph import FusionStage, baked_linear
from .trained import Cached, Prediction, TrainedFusion, sample_aligned, zeroed

CODE_WIDTH = 16
HIDDEN_WIDTH = 32
NEAREST = 1e-3
# Phases differ by a few per cent, and this brings that to the scale of the other inputs.
DIFFERENCE_GAIN = 10.0
LARGEST_RESIDUAL = 0.5


class DepthGate(nn.Module):
    def __init__(self, width: int, k: int) -> None:
        super().__init__()
        self.code = nn.Linear(width, CODE_WIDTH)
        self.first = nn.Linear(k + 1 + CODE_WIDTH, HIDDEN_WIDTH)
        self.last: nn.Linear = zeroed(nn.Linear(HIDDEN_WIDTH, k + 2))
        self.calibration = nn.Parameter(torch.zeros(2))

    def codes(self, features: list[Features]) -> Tensor:
        """[B, CODE_WIDTH, h, w], from the last tap."""
        tokens = features[-1].patches
        return self.code(F.layer_norm(tokens, tokens.shape[-1:])).permute(0, 3, 1, 2)

    def forward(self, depths: Tensor, codes: Tensor) -> Tensor:
        """[..., K] depths and their mean [..., CODE_WIDTH] code, to [..., 1] depths."""
        depths = depths.clamp(min=NEAREST)
        mean = depths.mean(dim=-1, keepdim=True)
        inputs = torch.cat([DIFFERENCE_GAIN * (depths / mean - 1), mean.log(), codes], dim=-1)
        scores, gate, residual = self.last(F.gelu(self.first(inputs))).split([depths.shape[-1], 1, 1], dim=-1)
        fused = (scores.softmax(dim=-1) * depths).sum(dim=-1, keepdim=True)
        corrected = fused.log() + LARGEST_RESIDUAL * gate.sigmoid() * residual.tanh()
        return ((1 + self.calibration[0]) * corrected + self.calibration[1]).exp()


class GatedResidual(TrainedFusion[DepthGate]):
    fusion_name = "gated-residual"
    tasks = ("depth",)

    def add_weights(self) -> None:
        self.learned = DepthGate(self.backbone.width, len(self.phases))

    def fuse(self, images: Tensor, variant: Variant) -> Tensor:
        by_phase = list(self.features_by_phase(images, variant))
        depths = torch.cat(list(align_each(map(self.head_maps, by_phase), variant)), dim=1)
        codes = torch.stack(list(align_each(map(self.learned.codes, by_phase), variant))).mean(dim=0)
        fused = self.learned(*(at_stride(maps, variant).permute(0, 2, 3, 1) for maps in (depths, codes)))
        return fused.permute(0, 3, 1, 2)

    def bake_stage(self, variant: Variant, plan: Plan) -> FusionStage:
        return _BakedGatedResidual(self, variant, plan)

    def condense(self, streams: Cached, variant: Variant) -> Cached:
        features = self.features(streams, variant)
        return {"depths": self.head_maps(features), "patches": features[-1].patches}

    def at_pixels(self, cached: Cached, variant: Variant, pixels: Tensor) -> Prediction:
        depths, tokens = sample_aligned(cached["depths"], variant, pixels)[..., 0].T, cached["patches"]
        codes = sample_aligned(self.learned.codes([Features(tokens, tokens[:, 0, 0])]), variant, pixels)
        return Prediction(self.learned(depths, codes.mean(dim=0)))


class _BakedGatedResidual(FusionStage):
    """Always FP32 after the head: it works on small differences between depths, and costs little."""

    calibration: Tensor

    def __init__(self, fusion: GatedResidual, variant: Variant, plan: Plan) -> None:
        super().__init__()
        gate, self.head = fusion.learned, fusion.bake_head(plan)
        self.code, self.first, self.last = (
            baked_linear(x, torch.float32) for x in (gate.code, gate.first, gate.last)
        )
        self.align_depths = AlignEach(variant, fusion.map_size(variant.canvas), torch.float32)
        self.align_codes = Align(variant, variant.phases, variant.grid, torch.float32)
        self.register_buffer("calibration", gate.calibration.detach() + torch.tensor([1, 0]))

    def forward(self, features: list[Features]) -> Tensor:
        tokens = features[-1].patches
        normed = F.layer_norm(tokens.flatten(0, 2), tokens.shape[-1:])
        codes = self.code(normed).unflatten(0, tokens.shape[:3])
        depths = torch.cat(self.align_depths(self.head(features)), dim=1).clamp(min=NEAREST)
        (batch, k, height, width), mean = depths.shape, depths.mean(dim=1, keepdim=True)
        planes = [
            (depths - mean) * (DIFFERENCE_GAIN / mean),
            mean.log(),
            self.align_codes(codes.permute(0, 3, 1, 2)),
        ]
        rows = torch.cat(planes, dim=1).permute(0, 2, 3, 1).flatten(0, 2)
        heads = self.last(F.gelu(self.first(rows))).reshape(batch, height, width, -1).permute(0, 3, 1, 2)
        fused = (heads[:, :k].softmax(dim=1) * depths).sum(dim=1, keepdim=True)
        residual = heads[:, k : k + 1].sigmoid() * heads[:, k + 1 :].tanh() * LARGEST_RESIDUAL
        return ((fused.log() + residual) * self.calibration[0] + self.calibration[1]).exp()
